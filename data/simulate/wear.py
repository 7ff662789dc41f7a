"""Machines that wear out, watched by noisy sensors, with known truth.

At each step a machine runs in one of three regimes, which is the symbol. Its wear grows by a
random amount, more in a harder regime and at a rate of its own. The step at which the wear reaches
1 is logged as `failure`, and ends the episode. Wear and rate are never logged.

A sensor reads its regime's level, plus its share of wear^3, plus an offset of that machine, plus
noise that lingers. `voltage` and `humidity` say nothing of wear. `oil` is sometimes not read.
"""

from typing import NamedTuple

import numpy as np

SYMBOLS = ("idle", "normal", "heavy", "failure")
SENSORS = ("temperature", "vibration", "pressure", "current", "flow", "oil", "voltage", "humidity")
FAILURE = SYMBOLS.index("failure")
MOVES = np.array([[0.7, 0.3, 0.0], [0.06, 0.86, 0.08], [0.0, 0.2, 0.8]])  # between the regimes
STRAIN = np.array([0.2, 1.0, 2.5]) / 130  # mean wear a step in each: a life of about 110 steps
RATE_SPREAD = 0.25  # of the log of a machine's own rate
ROUGHNESS = 2.0  # the shape of the gamma distribution of a step's wear
LEVELS = np.array(  # (regimes, sensors)
    [
        [45.0, 0.8, 2.0, 4.0, 12.0, 80.0, 231.0, 40.0],
        [62.0, 2.0, 4.5, 11.0, 30.0, 78.0, 230.0, 40.0],
        [78.0, 3.1, 6.0, 17.0, 41.0, 77.0, 228.0, 40.0],
    ]
)
NOISE = np.array([2.0, 0.3, 0.2, 0.6, 1.5, 2.0, 1.5, 5.0])  # each sensor's deviation
AT_FAILURE = NOISE * [5, 7, -4, 3, -4, -5, 0, 0]  # what wear has added by then
OFFSET = 0.5  # the deviation of a machine's offsets, in units of the noise
LINGERING = np.array([0.8, 0.2, 0.5, 0.3, 0.5, 0.6, 0.0, 0.98])  # of the noise, from step to step
UNREAD_OIL = 0.05  # the share of its readings that are null, so that the log has gaps to cope with
_RECORD = [("observation", "i4"), *((name, "f8") for name in SENSORS)]


class Lives(NamedTuple):
    records: np.ndarray
    offsets: np.ndarray
    wear: np.ndarray  # the truth, at each record


def lives(count: int, rng: np.random.Generator) -> Lives:
    rate, regime = np.exp(RATE_SPREAD * rng.normal(size=count)), np.ones(count, int)
    offset, noise = OFFSET * rng.normal(size=(count, 8)), rng.normal(size=(count, 8))
    machine, wear, drawn = np.arange(count), np.zeros(count), []
    while len(machine):
        regime = (MOVES[regime].cumsum(axis=1)[:, :-1] <= rng.random((len(regime), 1))).sum(axis=1)
        wear = wear + rate[machine] * STRAIN[regime] * rng.gamma(
            ROUGHNESS, 1 / ROUGHNESS, len(wear)
        )
        noise = LINGERING * noise + np.sqrt(1 - LINGERING**2) * rng.normal(size=noise.shape)
        read = LEVELS[regime] + AT_FAILURE * wear[:, None] ** 3 + NOISE * (offset[machine] + noise)
        drawn.append((machine, np.where(wear < 1, regime, FAILURE), wear, read))
        machine, regime, noise, wear = (each[wear < 1] for each in (machine, regime, noise, wear))
    machine, symbols, wear, read = map(np.concatenate, zip(*drawn, strict=True))
    records = np.empty(len(machine), _RECORD)
    records["observation"] = symbols
    for name, values in zip(SENSORS, read.T, strict=True):
        records[name] = values.round(3)
    records["oil"][rng.random(len(records)) < UNREAD_OIL] = np.nan
    order = np.argsort(machine, kind="stable")
    return Lives(records[order], np.append(0, np.bincount(machine).cumsum()), wear[order])


def sample(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return lives(count, rng)[:2]
