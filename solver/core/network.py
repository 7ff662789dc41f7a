"""The small network behind the gate, the ranker and every head, and the one trainer that fits it.

A network is a perceptron with rectified hidden units. What its outputs mean, and so its loss, is
up to the `Examples` that it is fitted to. The last layer starts at zero, so the fit starts from
whatever prior the examples carry, and early stopping returns that prior if nothing beats it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from spectrail.jit import REORDER, Arrays, kernel
from spectrail.solver.core.contracts import Mapper

UNAVAILABLE = -1e4  # the prior logit of an option that has nothing to offer
LOWEST_LOGIT = -40.0  # below the best; the floor keeps denormal numbers, which are slow, out

# Adam (Kingma and Ba, 2015) with decoupled weight decay. The rate was the quickest of those tried
# on the gate that never diverged. Its second moment forgets fast, as runs are short.
RATE = 6e-3
DECAY = 0.02  # of the weights, for each unit of the rate
WARM_UP_STEPS = 20  # of a rising rate, while Adam's estimates of the moments are still poor
_FIRST_MOMENT, _SECOND_MOMENT = 0.9, 0.99  # Adam's betas; a run is too short for the usual 0.999
STOPS = 8  # times in a run at which the network is judged
LEAST_SPREAD = 0.3  # of an input when it is standardised, so that a rare flag is not blown up
_ROWS_FOR_SPREAD = 20_000  # which give an input's deviation to about a per cent
_ROWS_AT_ONCE = 8_192  # their hidden units stay in the cache

# Ensembles.
FOLDS = 5
BATCH = 256  # examples a step: a usual size, whose activations stay in the cache
PASSES = 8  # over the examples by each network, if the budget allows
FEWEST_STEPS = 200  # that Adam needs to get anywhere
FEWEST_EXAMPLES = 300  # about one batch, from which a network would learn only noise
DECAY_EXAMPLES = 40_000  # at which the weights decay as fast as they are learnt; less with more


@dataclass(frozen=True, eq=False)
class Network:
    layers: tuple[np.ndarray, ...]  # float32 (inputs + 1, outputs); the last row is the bias

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """float32 (rows, inputs) to float32 (rows, outputs)."""
        if len(inputs) == 1:  # a live step, where each call costs more than its arithmetic
            return forward(np.ascontiguousarray(inputs, np.float32), self.for_kernels)
        for weights, bias, least in self._split:
            inputs = inputs.dot(weights)
            _activate(inputs, bias, least)
        return inputs

    @classmethod
    def sum_of(cls, networks: "Sequence[Network]") -> "Network":
        """One wider network whose outputs are the sum of these, which have one hidden layer."""
        firsts, seconds = zip(*(each.layers for each in networks), strict=True)
        second = np.vstack([*(each[:-1] for each in seconds), sum(each[-1] for each in seconds)])
        return cls((np.hstack(firsts), second))

    @classmethod
    def mean_of(cls, networks: "Sequence[Network]") -> "Network":
        total = cls.sum_of(networks)
        return total.with_last_layer(total.layers[-1] / np.float32(len(networks)))

    @classmethod
    def side_by_side(cls, networks: "Sequence[Network]") -> "Network":
        """One network whose outputs are those of these in turn, which have one hidden layer."""
        ends = np.cumsum([0, *(each.layers[-1].shape[1] for each in networks)])
        widened = [
            each.with_last_layer(np.pad(each.layers[-1], [(0, 0), (first, ends[-1] - stop)]))
            for each, (first, stop) in zip(networks, pairwise(ends), strict=True)
        ]
        return cls.sum_of(widened)

    @classmethod
    def silent(cls, inputs: int, outputs: int) -> "Network":
        """Its outputs are all zero."""
        return cls((np.zeros((inputs + 1, 1), np.float32), np.zeros((2, outputs), np.float32)))

    def pruned(self) -> "Network":
        """Without the units of its one hidden layer that no output uses."""
        first, second = self.layers
        is_used = second[:-1].any(axis=1)
        return Network((np.ascontiguousarray(first[:, is_used]), second[np.append(is_used, True)]))

    def with_last_layer(self, layer: np.ndarray) -> "Network":
        return Network((*self.layers[:-1], np.ascontiguousarray(layer, np.float32)))

    def to_arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}_layer{number}": layer for number, layer in enumerate(self.layers)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], name: str) -> "Network":
        count = sum(key.startswith(f"{name}_layer") for key in arrays)
        return cls(tuple(np.array(arrays[f"{name}_layer{number}"]) for number in range(count)))

    @cached_property
    def for_kernels(self) -> Arrays:
        return tuple(np.array(layer, np.float32, order="C") for layer in self.layers)

    @cached_property
    def _split(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Each layer's weights, its bias, and its least output: zero, but for the last layer."""
        floors = [0.0] * (len(self.layers) - 1) + [-np.inf]
        return [(w[:-1], w[-1], least) for w, least in zip(self.layers, floors, strict=True)]


class Examples(Protocol):
    """Inputs, and a loss on the outputs that a network gives for them."""

    @property
    def inputs(self) -> np.ndarray:
        """float32 (examples, features), or (examples, options, features) to score each option."""

    @property
    def n_outputs(self) -> int: ...

    def losses(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The nats of these examples. Overwrites (rows, outputs) with the nats' gradient."""


@dataclass(frozen=True)
class Choices:
    """Examples in which a softmax shares the probability among options, such as a blend's members.

    loss = -ln Σ_k softmax(outputs + priors)_k chances_k
    """

    inputs: np.ndarray
    priors: np.ndarray  # float32 (examples, options), added to the outputs
    chances: np.ndarray  # float32 (examples, options): each option's, of what happened

    @property
    def n_outputs(self) -> int:
        return self.priors.shape[1] if self.inputs.ndim == 2 else 1

    def losses(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # `take` waits for many rows' memory at once, where a kernel would wait for each in turn.
        _add_priors(outputs, self.priors.take(rows, axis=0))
        return _choice_losses(np.exp(outputs, out=outputs), self.chances.take(rows, axis=0))

    @classmethod
    def concatenate(cls, parts: "Sequence[Choices]") -> "Choices":
        columns = zip(*((each.inputs, each.priors, each.chances) for each in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def losses_of(network: Network | None, examples: Examples, rows: np.ndarray) -> np.ndarray:
    """The nats of these examples; with no network, those of their priors."""
    options = math.prod(examples.inputs.shape[1:-1])
    found = [np.zeros(0)]
    for first in range(0, len(rows), step := max(_ROWS_AT_ONCE // options, 1)):
        some = rows[first : first + step]
        outputs = np.zeros((len(some) * options, examples.n_outputs), np.float32)
        if network:
            outputs = network(examples.inputs[some].reshape(len(outputs), -1))
        found.append(examples.losses(outputs.reshape(len(some), -1), some))
    return np.concatenate(found)


def fit_network(
    examples: Examples,
    train: np.ndarray,
    check: np.ndarray | None,
    hidden: tuple[int, ...],
    steps: int,
    batch: int,
    seed: int,
    decay: float = DECAY,
    each: Mapper = map,
) -> Network:
    """Adam on the rows `train`, stopped where the rows `check` were predicted best, if any.

    With a pool's `map`, the stops are judged while the descent goes on.
    """
    stops = _descend(examples, train, hidden, steps, batch, seed, decay)
    if check is None:
        return list(stops)[-1]
    judged = each(lambda network: (losses_of(network, examples, check).sum(), network), stops)
    return min(judged, key=lambda pair: pair[0])[1]


def steps_for(examples: int, most: int) -> int:
    return min(max(PASSES * examples // BATCH, FEWEST_STEPS), most)


def fit_ensemble(
    examples: Examples,
    rows: np.ndarray,
    owners: np.ndarray,
    hidden: int,
    budget: int,
    seed: int,
    each: Mapper = map,
) -> list[Network]:
    """Networks that are each stopped on their own fold of the episodes, in `budget` steps in all.

    A small sample gets five, which together use all of it; a large one gets two, which can run side
    by side. If they would see each row only about once, they cannot overfit, so they are not
    stopped, and take larger batches. `owners` are the episodes of the rows. Too few rows get
    no network.
    """
    if len(rows) < FEWEST_EXAMPLES:
        return []
    steps = steps_for(len(rows), budget // 2)
    count = min(budget // steps, FOLDS)
    folds = owners % (FOLDS if count == FOLDS else 2 * FOLDS)
    decay = min(DECAY_EXAMPLES / len(rows), 1.5)

    def fitted(fold: int) -> Network:
        if steps * BATCH < 1.5 * len(rows):
            return fit_network(
                examples, rows, None, (hidden,), steps, 2 * BATCH, seed + fold, decay
            )
        train, check = rows[folds != fold], rows[folds == fold]
        return fit_network(examples, train, check, (hidden,), steps, BATCH, seed + fold, decay)

    return list(each(fitted, [n for n in range(count) if 0 < (folds == n).sum() < len(rows)]))


def _descend(
    examples: Examples,
    train: np.ndarray,
    hidden: tuple[int, ...],
    steps: int,
    batch: int,
    seed: int,
    decay: float,
) -> Iterator[Network]:
    """The network before the first step, and then at each stop."""
    random, features = np.random.default_rng(seed % 2**64), examples.inputs.shape[-1]
    sizes = [features, *hidden, examples.n_outputs]
    layers = [random.normal(0, a**-0.5, (a + 1, b)).astype(np.float32) for a, b in pairwise(sizes)]
    layers[-1][:] = 0
    options = math.prod(examples.inputs.shape[1:-1])
    inputs = examples.inputs.reshape(len(examples.inputs), options, features)
    some = inputs[train[:: len(train) * options // _ROWS_FOR_SPREAD + 1]].reshape(-1, features)
    mean, spread = some.mean(axis=0), np.maximum(some.std(axis=0), np.float32(LEAST_SPREAD))

    def for_raw_inputs() -> Network:
        weights = layers[0][:-1] / spread[:, None]
        first = np.vstack([weights, layers[0][-1] - mean @ weights])
        return Network((first, *(layer.copy() for layer in layers[1:])))

    yield for_raw_inputs()
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
    standard = np.empty((batch * options, features), np.float32)
    for step in range(1, steps + 1):
        rows = train[random.integers(len(train), size=batch)]
        _standardise(inputs, rows, mean, 1 / spread, standard)
        values = [standard]
        for layer in layers[:-1]:
            values.append(values[-1] @ layer[:-1])
            _activate(values[-1], layer[-1], 0.0)
        error = values[-1] @ layers[-1][:-1] + layers[-1][-1]
        examples.losses(error.reshape(batch, -1), rows)
        # The rate rises, stays, and falls to nearly nothing over the second half.
        rate = RATE * min(step / WARM_UP_STEPS, 1, 2 * (1 - step / steps) + 0.01)
        for layer, below, moment in zip(layers[::-1], values[::-1], moments[::-1], strict=True):
            gradient, above = below.T @ error, error
            if layer is not layers[0]:
                error = error @ layer[:-1].T
                _mask(error, below)
            _adam_step(layer, gradient, above, batch, moment, rate, decay, step)
        if step % max(steps // STOPS, 1) == 0 or step == steps:
            yield for_raw_inputs()


@kernel()
def softmax(logits: np.ndarray) -> np.ndarray:
    """float64 (rows, options), each row summing to one."""
    shares = np.empty(logits.shape)
    for row in range(len(logits)):
        softmax_into(logits[row], shares[row])
    return shares


@kernel(forceinline=True)
def softmax_into(logits: np.ndarray, shares: np.ndarray) -> None:
    best, total = logits[0], 0.0
    for option in range(len(logits)):
        best = max(best, logits[option])
    for option in range(len(logits)):
        below = np.float32(logits[option] - best)
        is_offered = below > UNAVAILABLE / 2
        shares[option] = math.exp(max(below, np.float32(LOWEST_LOGIT))) if is_offered else 0
        total += shares[option]
    for option in range(len(logits)):
        shares[option] *= 1 / total


@kernel(forceinline=True)
def below_best(logit: np.float32, best: np.float32) -> np.float32:
    """What a softmax takes the exponential of. NumPy does that, on whole vectors at a time."""
    is_offered = logit - best > np.float32(UNAVAILABLE / 2)
    return max(logit - best, np.float32(LOWEST_LOGIT)) if is_offered else np.float32(-np.inf)


@kernel(fastmath=REORDER)
def _add_priors(outputs: np.ndarray, priors: np.ndarray) -> None:
    options = np.uint64(outputs.shape[1])
    for row in range(len(outputs)):
        best = np.float32(-np.inf)
        for option in range(options):
            outputs[row, option] += priors[row, option]
            best = outputs[row, option] if outputs[row, option] > best else best
        for option in range(options):
            outputs[row, option] = below_best(outputs[row, option], best)


@kernel(fastmath=REORDER)
def _choice_losses(odds: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The gradient is each option's share, less its posterior share given what happened."""
    losses, options = np.empty(len(odds)), np.uint64(odds.shape[1])
    for row in range(len(odds)):
        total, chance = 0.0, 0.0
        for option in range(options):
            total += odds[row, option]
            chance += odds[row, option] * (chances[row, option] + 1e-30)
        of_total, of_chance = 1 / total, 1 / chance
        for option in range(options):
            odds[row, option] *= of_total - (chances[row, option] + 1e-30) * of_chance
        losses[row] = math.log(total * of_chance)
    return losses


@kernel()
def _standardise(
    inputs: np.ndarray, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    options = inputs.shape[1]
    for at in range(len(out)):
        given, into = inputs[rows[at // options], at % options], out[at]
        for feature in range(np.uint64(len(mean))):
            into[feature] = (given[feature] - mean[feature]) * scale[feature]


@kernel(fastmath=REORDER)
def forward(inputs: np.ndarray, layers: Arrays) -> np.ndarray:
    """Of one row. Most inputs and half of the hidden units are zero, and are passed over."""
    values = inputs[0]
    for depth, layer in enumerate(layers):
        sums = layer[-1].copy()
        for below, value in enumerate(values):
            if value != 0 and not (depth and value < 0):
                for unit in range(np.uint64(len(sums))):
                    sums[unit] += value * layer[below, unit]
        values = sums
    return values.reshape(1, -1)


@kernel()
def _activate(values: np.ndarray, bias: np.ndarray, least: float) -> None:
    for row in range(len(values)):
        for unit in range(np.uint64(len(bias))):
            values[row, unit] = max(values[row, unit] + bias[unit], np.float32(least))


@kernel()
def _mask(error: np.ndarray, values: np.ndarray) -> None:
    """No error passes back through a unit that was off."""
    for row in range(len(values)):
        for unit in range(np.uint64(values.shape[1])):
            error[row, unit] = error[row, unit] if values[row, unit] > 0 else np.float32(0)


@kernel(fastmath=REORDER)
def _adam_step(
    layer: np.ndarray,
    gradient: np.ndarray,
    error: np.ndarray,
    batch: int,
    moments: np.ndarray,
    rate: float,
    decay: float,
    step: int,
) -> None:
    """`gradient` is the weights', summed over the batch. The bias's is the sum of `error`."""
    of_bias, width = np.zeros(layer.shape[1], np.float32), np.uint64(layer.shape[1])
    for row in range(len(error)):
        for unit in range(width):
            of_bias[unit] += error[row, unit]
    unbiased = np.float32(1 / (1 - _SECOND_MOMENT**step))
    for row in range(len(layer)):
        is_bias = row == len(gradient)
        summed, kept = of_bias if is_bias else gradient[row], 1.0 if is_bias else 1 - rate * decay
        weights, first, second = layer[row], moments[0, row], moments[1, row]
        for unit in range(width):
            # The small constants keep the moments of an unused weight from going denormal.
            slope = summed[unit] * np.float32(1 / batch) + np.float32(1e-15)
            first[unit] += np.float32(1 - _FIRST_MOMENT) * (slope - first[unit])
            second[unit] += np.float32(1 - _SECOND_MOMENT) * (slope * slope - second[unit])
            move = first[unit] / (np.sqrt(second[unit] * unbiased) + np.float32(1e-8))
            weights[unit] = np.float32(kept) * weights[unit] - np.float32(rate) * move
