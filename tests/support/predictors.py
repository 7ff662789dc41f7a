"""A small predictor of each kind, all over the same five symbols."""

from dataclasses import replace
from functools import cache

import numpy as np
from support.solving import drawn, solved

from spectrail.data.simulate.machines import random_machine
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.topology import topology_of

SYMBOLS = 5  # with "other", two actions of three observations
LINEAR = ("markov", "refined", "cloned")
KINDS = (*LINEAR, "cpsr", "best", "actions", "shop", "timed shop")
CART, BUY = 3, 4


def shop(count, seed, timed=False):
    """Visits that browse 0, 1 and 2. One that has ever had a cart may buy, however long ago.

    With `timed`, members buy twice as often, and every gap is about ten seconds.
    """
    random, lists, members = np.random.default_rng(seed), [], []
    for _ in range(count):
        visit, is_member = [0], timed and random.random() < 0.5
        while True:
            buys = 0.04 * (1 + is_member) * (CART in visit)
            chances = np.array([0.29, 0.29, 0.29 - buys, 0.03, buys, 0.1])
            if (code := random.choice(6, p=chances)) == 5:
                break
            visit.append(code)
        lists.append(visit)
        members += [is_member] * len(visit)
    episodes = Episodes.from_lists(lists)
    times = random.exponential(10, len(members)).cumsum()
    events = {"time": times, "attribute0": np.array(members, np.uint8)}
    return replace(episodes, events=events) if timed else episodes


@cache
def predictor_for(name):
    if name.endswith("shop"):
        return solved(shop(5_000, 1, name == "timed shop"), SYMBOLS).predictor
    log = drawn(random_machine("general", 6, SYMBOLS, seed=3), 400, seed=1)
    if name == "actions":
        return solved(log, SYMBOLS, actions=2).predictor
    if name != "cloned":
        return solved(log, SYMBOLS, name).predictor
    rng, topology = np.random.default_rng(0), topology_of("cloned", 20, np.arange(1, 8) / 28, 10**6)
    shapes = [(2, topology.widths[0]), (7, topology.states), (topology.states, topology.states)]
    arrays = [rng.exponential(size=shape).astype(np.float32) for shape in shapes]
    cloned = Refined(*arrays, topology.group, topology.target, topology.blocks)
    refined = predictor_for("refined")
    return replace(refined, symbols=Blend(refined.codes, (cloned,), np.ones(1)))
