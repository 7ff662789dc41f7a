"""Questions about the far future, answered by linear algebra.

Each component is a linear system, but a blend is not, and nor is the guarded CPSR filter. So the
likeliest paths are followed exactly, and all mass that leaves them goes on in the linear systems.
Those forget the episode's own history, so a blend that looks back on it follows a draw of all its
paths, for as long as much mass is left.
"""

from typing import Protocol

import numpy as np

from spectrail.solver.predict.members.cpsr import Cpsr
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import Member
from spectrail.solver.predict.members.refined import Refined

EXACT_PATHS = 160
LARGE_CHAIN = 50_000  # contexts
MINOR_WEIGHT = 0.4
DRAWN_PATHS = 600
DRAWN_CHANCES = 1_500_000  # at one step; a large vocabulary gets fewer paths
DRAWN_STEPS = 400
LEAST_DRAWN_MASS = 2e-3


class Blend(Protocol):
    @property
    def n_symbols(self) -> int: ...

    @property
    def open_ends(self) -> bool: ...

    @property
    def looks_back(self) -> bool: ...

    @property
    def voting(self) -> list[Member]: ...

    def advance(self, state: np.ndarray, code: int) -> np.ndarray: ...

    def emissions(
        self, state: np.ndarray, allowed: np.ndarray, steps: int | None
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def advance_each(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray: ...

    def distributions(self, states: np.ndarray) -> np.ndarray: ...


def ahead(predictor: Blend, state: np.ndarray, steps: int) -> np.ndarray:
    allowed = np.ones(predictor.n_symbols + 1, bool)
    total, last = predictor.emissions(state, allowed, steps)
    last[-1] = total[-1]
    last = np.maximum(last, 1e-300)
    if predictor.open_ends:
        last[-1] = 0
    return last / last.sum()


def reach(predictor: Blend, state: np.ndarray, codes: np.ndarray, within: int | None) -> float:
    allowed = np.ones(predictor.n_symbols + 1, bool)
    allowed[codes] = False
    total, _ = predictor.emissions(state, allowed, within)
    return float(np.clip(total[:-1][~allowed].sum(), 0, 1))


def expected_steps(predictor: Blend, state: np.ndarray) -> float:
    total, _ = predictor.emissions(state, np.ones(predictor.n_symbols + 1, bool), None)
    return float(max(total[:-1].sum(), 0))


def carriers_of(members: list[Member]) -> list[Member]:
    """The components whose linear systems carry the mass that is not followed exactly."""
    refined = [member for member in members if isinstance(member.component, Refined)]
    markov = [member for member in members if isinstance(member.component, Markov)]
    nodes = sum(len(m.component.last) for m in members if isinstance(m.component, Markov))
    # A large Markov chain takes seconds to solve, so the refined models stand in for a minor one.
    if refined and nodes > LARGE_CHAIN and markov[0].weight < MINOR_WEIGHT:
        return refined
    return [*markov, *refined] or members


def follow_draws(
    predictor: Blend, state: np.ndarray, allowed: np.ndarray, steps: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int | None]:
    """The paths' states and weights, `emissions` so far, and the steps that are left."""
    states, weights = state[None], np.ones(1)
    total = last = np.zeros(len(allowed) + 1)
    most = min(max(DRAWN_CHANCES // len(total), 16), DRAWN_PATHS)
    for _ in range(DRAWN_STEPS):
        if steps == 0 or weights.sum() < LEAST_DRAWN_MASS:
            break
        flows = weights[:, None] * predictor.distributions(states)
        last = flows.sum(axis=0)
        total, steps = total + last, None if steps is None else steps - 1
        if steps != 0:
            # By symbol, so that an evenly spaced draw keeps each symbol's share.
            flows = (flows[:, :-1] * allowed).T.ravel()
            kept, weights = thin(flows, max(int(most * flows.sum() ** 0.5), 16), by_size=False)
            codes, paths = np.divmod(kept[weights > 0], len(states))
            states, weights = predictor.advance_each(states[paths], codes), weights[weights > 0]
    return states, weights, total, last, steps


def emissions(
    predictor: Blend, state: np.ndarray, allowed: np.ndarray, steps: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mass of each outcome over all the steps, and at the last, along allowed symbols."""
    states, weights = state[None], np.ones(1)
    total = last = np.zeros(len(allowed) + 1)
    if predictor.looks_back:
        states, weights, total, last, steps = follow_draws(predictor, state, allowed, steps)
        if steps == 0 or not len(states):
            return total, last * (steps == 0)
    members = predictor.voting
    carriers = carriers_of(members)
    shares = np.array([m.weight for m in carriers]) / sum(m.weight for m in carriers)
    chains = [m.component.chain(allowed) for m in carriers]
    is_linear = len(members) == 1 and not isinstance(members[0].component, Cpsr)
    budget = 0 if is_linear or predictor.looks_back else EXACT_PATHS

    masses: list[np.ndarray] = []
    while len(states) and steps != 0:
        flows = weights[:, None] * predictor.distributions(states)
        last = flows.sum(axis=0)
        for share, chain, mass in zip(shares, chains, masses, strict=False):
            last += share * chain.emitted(mass)
        total, steps = total + last, None if steps is None else steps - 1
        if steps == 0:
            break
        flows = flows[:, :-1] * allowed
        taken = min(budget // 2, int(np.count_nonzero(flows)))
        paths, codes = np.divmod(np.argsort(-flows.ravel(), kind="stable")[:taken], len(allowed))
        weights, budget = flows[paths, codes], budget - taken
        flows[paths, codes] = 0
        branched = [m.component.branch(states[:, m.span], flows) for m in carriers]
        for joining, chain, mass in zip(branched, chains, masses, strict=False):
            joining += chain.step(mass)
        masses = branched
        moves = zip(states[paths], codes.tolist(), strict=True)
        states = np.array([predictor.advance(*move) for move in moves])
    if steps == 0:
        return total, last.copy()

    last = np.zeros(len(total))
    for share, chain, mass in zip(shares, chains, masses, strict=True):
        if steps is None:
            total = total + share * chain.emitted(chain.visits(mass))
        else:
            before, mass = chain.walk(mass, steps - 1)
            total = total + share * chain.emitted(before + mass)
            last += share * chain.emitted(mass)
    return total, last


def thin(weights: np.ndarray, most: int, by_size: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Keep the heavy branches as they are, and an evenly spaced draw of the light ones."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    quantum = weights.sum() / most
    heavy, light = np.flatnonzero(weights >= quantum), np.flatnonzero(weights < quantum)
    if not weights[light].any():
        return heavy, weights[heavy]
    if by_size:
        light = light[np.argsort(weights[light], kind="stable")]
    cumulative = np.cumsum(weights[light])
    draws = max(1, int(cumulative[-1] / quantum))
    each = cumulative[-1] / draws
    drawn = light[np.searchsorted(cumulative, (np.arange(draws) + 0.5) * each)]
    return np.append(heavy, drawn), np.append(weights[heavy], np.full(draws, each))
