"""What the sample adds to the regressions: shifts, scales and the shape of the errors."""

import numpy as np

from spectrail.solver.predict.fields.numbers import SITUATIONS, Chain, Shapes

COMPONENTS = 5  # of a mixture, at most
FEWEST_EVENTS = 50  # in a situation, for anything to be fitted to it
_RIDGE = 25.0  # of a scale's weights: each is taken to be within about 0.2 of zero
_POINTS = 1_000  # quantiles of the errors that stand for them all
_NARROWEST = 0.05  # component, as a share of the mean size of z
_EM_STEPS = 60  # a fixed budget, which is cheap on _POINTS points and needs no stopping rule
_UNFAMILIAR = 0.002  # of the sample's levels, at each end


def fit_shapes(chain: Chain, shapes: Shapes, standard: np.ndarray, steps: np.ndarray) -> None:
    """Fill in `shapes`, which the chain reads, one number after another.

    `standard` is (events, numbers), with NaN but for ordinary and usable ones. `steps` has the
    distance between neighbouring values of each rounded number, in the same units.
    """
    if len(standard) >= FEWEST_EVENTS:
        shapes.familiar[:] = _familiar(chain.levels, np.median(chain.deviations, axis=0))
    for number, values in enumerate(standard.T):
        masks = [~np.isnan(values) & (chain.situations[:, number] == each) for each in SITUATIONS]
        fitted = {each: rows for each, rows in enumerate(masks) if rows.sum() >= FEWEST_EVENTS}
        deviations = chain.deviations[:, number]

        inputs = np.column_stack(chain.shift_inputs(number)) / deviations[:, None]
        errors = (values - chain.linear(number)) / deviations
        for situation, rows in fitted.items():
            shapes.shifts[number, situation] = _shift(inputs[rows], errors[rows])

        inputs = np.column_stack(chain.spread_inputs(number))
        errors = values - chain.location(number)
        sizes = np.hypot(errors, steps[number] / 4) / deviations
        for situation, rows in fitted.items():
            shapes.spreads[number, situation] = _spread(inputs[rows], sizes[rows])

        scales = chain.expect(number)[1]
        for situation, rows in fitted.items():
            z = errors[rows] / scales[rows]
            narrowest = max(_NARROWEST, 0.3 * steps[number] / np.median(scales[rows]))
            shapes.mixtures[number, situation] = _mixture(z, narrowest)
            shapes.extremes[number, situation] = max(np.quantile(np.abs(z), 0.999), 4)
        chain.observe(number, errors)


def _familiar(levels: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """An excess is measured against the levels' own spread, and counts by the share of noise.

    So a steady reading that moves to a new level raises doubt, and a trend that goes on does not.
    """
    low, high = np.quantile(levels, [_UNFAMILIAR, 1 - _UNFAMILIAR], axis=0)
    variances, noise = levels.var(axis=0), deviations**2
    return np.array([low, high, noise / (variances + noise) / (variances + noise / 10)])


def _shift(inputs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Least squares, if it pays Schwarz's price for its weights. Else nothing."""
    limit = 3 * np.quantile(np.abs(errors), 0.995)
    errors = errors.clip(-limit, limit)
    weights, _, rank, _ = np.linalg.lstsq(inputs, errors, rcond=1e-6)
    before, after = (np.square(each).sum() + 1e-12 for each in (errors, errors - inputs @ weights))
    saved = len(errors) * np.log(before / after)
    return weights * (saved > max(rank * np.log(len(errors)), 0.004 * len(errors)))


def _spread(inputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The w for which exp(inputs w) is the mean size: it minimises the sum of s + size exp(-s).

    That is Laplace's likelihood, on which a few large errors weigh less than on Gauss's.
    """
    sizes = np.minimum(sizes, 3 * np.quantile(sizes, 0.995))
    penalty = np.diag(np.append(1e-6, np.full(inputs.shape[1] - 1, _RIDGE)))
    weights = np.append(np.log(sizes.mean() + 1e-9), np.zeros(inputs.shape[1] - 1))
    information = np.linalg.inv(inputs.T @ inputs + penalty)
    for _ in range(12):  # Fisher's scoring, with a bound on the pull of any one event
        ratios = np.minimum(sizes * np.exp(-(inputs @ weights).clip(-30, 30)), 20)
        weights += 0.8 * information @ (inputs.T @ (ratios - 1) - penalty @ weights)
    return weights


def _mixture(z: np.ndarray, narrowest: float) -> np.ndarray:
    """(3, COMPONENTS) shares, means and deviations, by EM; as many as Schwarz's rule allows."""
    count = min(len(z), _POINTS)
    points = np.quantile(z, (np.arange(count) + 0.5) / count)
    size, best, least = np.abs(points).mean(), np.zeros(0), np.inf
    for components in (1, 2, 3, COMPONENTS):
        ladder = np.linspace(-1, 1, components) * (components > 1)
        starts = [(0 * ladder, size * 2.5**ladder)]  # of one centre, as for heavy tails
        starts += [(np.quantile(points, 0.5 + 0.4 * ladder), size / components + 0 * ladder)]
        for means, deviations in starts[: min(components, 2)]:
            mixture, nats = _em(points, means, np.maximum(deviations, narrowest), narrowest)
            priced = nats * min(len(z), 10 * _POINTS) + 1.5 * components * np.log(len(z))
            if priced < least:
                best, least = mixture, priced
    unused = np.tile([[0.0], [0.0], [1.0]], COMPONENTS - len(best.T))
    return np.hstack([best, unused])


def _em(
    points: np.ndarray, means: np.ndarray, deviations: np.ndarray, narrowest: float
) -> tuple[np.ndarray, float]:
    """The mixture, and its mean nats but for a constant."""
    shares, nats = np.full(len(means), 1 / len(means)), np.inf
    for _ in range(_EM_STEPS):
        squares = np.minimum(((points - means[:, None]) / deviations[:, None]) ** 2, 200)
        votes = (shares / deviations)[:, None] * np.exp(-squares / 2)
        density = votes.sum(axis=0) + 1e-6  # a far point belongs to the heavy tail
        before, nats = nats, float(-np.log(density).mean())
        if before - nats < 2e-5:
            break
        votes /= density
        weights = votes.sum(axis=1) + 1e-9
        shares, means = weights / weights.sum(), votes @ points / weights
        variances = (votes * (points - means[:, None]) ** 2).sum(axis=1) / weights
        deviations = np.sqrt(np.maximum(variances, narrowest**2))
    return np.array([shares, means, deviations]), nats
