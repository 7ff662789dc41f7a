"""Point-based value iteration (Pineau, Gordon and Thrun, 2003), with evaluation between backups.

Each *point* is a belief that episodes reach. It holds an action, and for each observation the point
whose plan to follow next. So the points are a policy, and a plan's value is linear in the belief.
A backup gives each point b and action a the vector

    alpha[s] = reward[a, s] + discount * sum over o, t of  move[a, s, t] arrive[(a, o), t] best[t]

where `best` is the alpha of the plan that is worth most at the belief after (a, o).
"""

from collections import Counter
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres

from spectrail.solver.control.dynamics import Dynamics, Plans

# These bound a plan to a few seconds, since any discount but the default is planned on demand.
ROUNDS = 3  # of finding points and improving their plans: at random, then twice along the policy
SWEEPS = 15  # in a round, at most; with exact evaluation between them, few are needed
NEW_POINTS = 400  # in a round, at most; a backup costs the square of the points
MOST_CELLS = 2_000_000  # numbers in the plans, which are stored: 8 MB
MOST_WORK = 3e9  # multiplications in a backup
WALK = 6_000  # steps in a round, at most
LONGEST_WALK = 80  # steps from one start; at the default discount, later ones weigh under 2%
GRID = 16  # beliefs whose square roots round alike, to one part in so many, are one point
EXPLORE = 0.1  # the share of a walk's steps that leave the plans, so that mistakes are covered too
UNLIKELY = 1e-4  # an observation this rare is not worth choosing a plan for
SETTLED = 1e-3  # the share of the value that a sweep must gain; the model's own error is larger
NEARNESS = 1e-3  # of a typical reward: just enough to settle ties between plans

Point = tuple[int, np.ndarray]  # a situation and a belief


def make_plans(dynamics: Dynamics, discount: float) -> Plans:
    planner, rng, plans = _Planner(dynamics, discount), np.random.default_rng(0), None
    is_certain = dynamics.show.shape[1] == 1  # of the state, so each stage's mean is all there is
    for _ in range(0 if is_certain else ROUNDS):
        planner.add(planner.explore(plans, rng))
        plans = planner.solve()
    return plans or planner.solve()


class _Outcomes:
    """What one action can lead to: a column for each of its pairs and each state that shows it."""

    def __init__(self, model: Dynamics, action: int) -> None:
        self.pairs = range(*model.pairs[:, 0].searchsorted([action, action + 1]))
        rows, places = np.nonzero(model.show[self.pairs])
        self.pair = rows + self.pairs.start
        self.state = model.blocks[model.block_of[model.pairs[self.pair, 1]]] + places
        self.chance = model.arrive[self.pair, places]
        cells, shape = (self.state, np.arange(len(rows))), (len(model.going_on), len(rows))
        self.to_states = sparse.csr_array((self.chance, cells), shape)


class _Planner:
    """Points are rows over all the states, sorted by stage. Each stage's first is its mean."""

    def __init__(self, model: Dynamics, discount: float) -> None:
        self._model, self._discount, actions = model, discount, len(model.move)
        examples, self._stage_of = model.stage_examples, model.stage_of
        self._states_of = [model.states_of[situation] for situation in examples]
        self._outcomes = [_Outcomes(model, action) for action in range(actions)]
        discounts = model.discounts(discount)[:, None]
        # What the log does not show in a state is as bad as the worst that it does show there.
        logged = model.reward + discounts * (
            model.move @ (model.logged_values(discount) * model.going_on)
        )
        self._rewards = np.where(
            model.known, model.reward, np.where(model.known, logged, np.inf).min(axis=0)
        )
        self._moves = model.move * (discounts * model.known)[:, :, None]
        self._seen: set[tuple[int, bytes]] = set()
        means = [(situation, model.typical(situation)) for situation in examples.tolist()]
        self._stages, self._points, self._allowed = self._as_rows(means)
        self._alphas = np.full_like(self._points, min(model.worst[0], 0) / (1 - discount))

    def explore(self, plans: Plans | None, rng: np.random.Generator) -> list[Point]:
        """Beliefs met in the model, mostly by following the plans; without any, at random."""
        model, met = self._model, [self._model.first()]
        for step in range(1, min(WALK, 500 * len(model.going_on))):
            situation, belief = met[-1]
            allowed = model.allowed(situation, belief)
            if plans is None or rng.random() < EXPLORE:
                scores = rng.random(len(allowed))
            else:
                scores = plans.values(situation, belief)
            action = int(np.where(allowed, scores, -np.inf).argmax())
            outcomes, moved = (
                self._outcomes[action],
                belief @ model.move[action, model.states_of[situation]],
            )
            column = (moved[outcomes.state] * outcomes.chance).cumsum().searchsorted(rng.random())
            if column == len(outcomes.pair) or step % LONGEST_WALK == 0:
                met.append(met[0])
            else:
                observation = int(model.pairs[outcomes.pair[column], 1])
                met.append(model.advance(situation, belief, action, observation))
        return met

    def add(self, met: list[Point]) -> None:
        """Take in the beliefs that were met most often, and are not near a point yet."""
        keys = [
            (
                int(self._stage_of[situation]),
                np.rint(np.sqrt(belief) * GRID).astype(np.int8).tobytes(),
            )
            for situation, belief in met
        ]
        columns = sum(len(outcomes.pair) for outcomes in self._outcomes)
        by_work = int((MOST_WORK * (len(self._model.blocks) - 1) / columns) ** 0.5)
        room = min(by_work, MOST_CELLS // (len(self._moves) * self._model.show.shape[1])) // ROUNDS
        counts = Counter(key for key in keys if key not in self._seen)
        new = [key for key, _ in counts.most_common(min(room, NEW_POINTS))]
        self._seen.update(new)
        examples = dict(zip(keys, met, strict=True))
        stages, points, allowed = self._as_rows([met[0], *map(examples.__getitem__, new)])
        alphas = self._alphas[self._stages.searchsorted(stages)]  # each begins as its stage's mean
        order = np.argsort(np.append(self._stages, stages), kind="stable")
        old = self._stages, self._points, self._allowed, self._alphas
        self._stages, self._points, self._allowed, self._alphas = (
            np.concatenate(both)[order]
            for both in zip(old, (stages, points, allowed, alphas), strict=True)
        )

    def solve(self) -> Plans:
        """Improve and evaluate in turn. Each point keeps the best plan that it has had."""
        everyone, stalls = np.arange(len(self._points)), 0
        for _ in range(SWEEPS):
            vectors, choices = self._backed_up()
            scores = np.where(
                self._allowed, np.einsum("ans,ns->na", vectors, self._points), -np.inf
            )
            actions = scores.argmax(axis=1)
            backed_up = vectors[actions, everyone]
            rivals = np.stack(
                [self._alphas, backed_up, self._evaluated(actions, choices, backed_up)]
            )
            values = np.einsum("rns,ns->rn", rivals, self._points)
            self._alphas = rivals[values.argmax(axis=0), everyone]
            gain = (values.max(axis=0) - values[0]).mean()
            stalls = 0 if gain > SETTLED * np.abs(values[0]).mean() else stalls + 1
            if stalls == 2:
                break
        wide = self._backed_up()[0].transpose(1, 0, 2)
        vectors = np.zeros((*wide.shape[:2], self._model.show.shape[1]), np.float32)
        for rows, states in self._runs(everyone):
            vectors[rows, :, : states.stop - states.start] = wide[rows, :, states]
        return Plans(self._stage_of, self._firsts, vectors)

    @property
    def _firsts(self) -> np.ndarray:
        return self._stages.searchsorted(np.arange(len(self._states_of) + 1))

    def _as_rows(self, points: list[Point]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their stages, their beliefs, and the actions that they may take."""
        model = self._model
        beliefs = np.zeros((len(points), len(model.going_on)))
        for row, (situation, belief) in zip(beliefs, points, strict=True):
            row[model.states_of[situation]] = np.maximum(belief, 1e-30)
        stages = self._stage_of[[situation for situation, _ in points]]
        return stages, beliefs, np.array([model.allowed(*point) for point in points])

    def _runs(self, rows: np.ndarray) -> list[tuple[slice, slice]]:
        """The runs of these points that share a block, each with the block's states."""
        blocks = [self._states_of[stage] for stage in self._stages[rows].tolist()]
        cuts = np.flatnonzero(np.diff([states.start for states in blocks], prepend=-1, append=-1))
        return [(slice(first, stop), blocks[first]) for first, stop in pairwise(cuts.tolist())]

    def _backed_up(self) -> tuple[np.ndarray, np.ndarray]:
        """For each action and point the best plan that begins so, and its choice for each pair."""
        model, firsts, everyone = self._model, self._firsts, np.arange(len(self._points))
        following = self._stage_of[model.situation_of]
        choices = np.tile(firsts[following].astype(np.int32), (len(everyone), 1))
        vectors, runs = np.zeros((len(self._moves), *self._points.shape)), self._runs(everyone)
        # Of plans that are about as good, that of the nearest point will stay so when it changes.
        directions = self._points / np.linalg.norm(self._points, axis=1, keepdims=True)
        scores = (
            self._alphas + NEARNESS * np.abs(self._rewards[self._model.known]).mean() * directions
        )
        for action, outcomes in enumerate(self._outcomes):
            moved = np.concatenate(
                [self._points[rows, states] @ self._moves[action, states] for rows, states in runs]
            )
            for pair in outcomes.pairs:
                stage, states = following[pair], self._states_of[following[pair]]
                joint = moved[:, states] * model.arrive[pair, : states.stop - states.start]
                likely = np.flatnonzero(joint.sum(axis=1) > UNLIKELY)
                plans = scores[firsts[stage] : firsts[stage + 1], states]
                choices[likely, pair] += (joint[likely] @ plans.T).argmax(axis=1)
            cells = self._cells(action, choices)
            vectors[action] = self._rewards[action] + self._later(self._alphas, action, cells, runs)
        return vectors, choices

    def _cells(self, action: int, choices: np.ndarray) -> np.ndarray:
        """(columns, points): where in the alphas each point's plan goes on."""
        outcomes = self._outcomes[action]
        return choices.T[outcomes.pair] * np.int64(self._points.shape[1]) + outcomes.state[:, None]

    def _later(
        self, alphas: np.ndarray, action: int, cells: np.ndarray, runs: list[tuple[slice, slice]]
    ) -> np.ndarray:
        """The discounted value of going on, for some points that take this action."""
        arrived = (self._outcomes[action].to_states @ alphas.take(cells)).T
        later = np.zeros(arrived.shape)
        for rows, states in runs:
            later[rows, states] = arrived[rows] @ self._moves[action, states].T
        return later

    def _evaluated(self, actions: np.ndarray, choices: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The plans' true values, which solve a linear system. Repeated backups would crawl."""
        taking = {
            action: np.flatnonzero(actions == action) for action in np.unique(actions).tolist()
        }
        parts = [
            (a, rows, self._cells(a, choices[rows]), self._runs(rows)) for a, rows in taking.items()
        ]
        own = np.flatnonzero(self._points)  # a belief is positive throughout its block
        alphas, later = np.zeros((2, *guess.shape))

        def residual(values: np.ndarray) -> np.ndarray:
            alphas.put(own, values)
            for action, rows, cells, runs in parts:
                later[rows] = self._later(alphas, action, cells, runs)
            return values - later.take(own)

        system, rewards = (
            LinearOperator((len(own),) * 2, residual, dtype=float),
            self._rewards[actions].take(own),
        )
        solved, _ = gmres(
            system,
            rewards,
            guess.take(own),
            rtol=SETTLED * (1 - self._discount),
            restart=40,
            maxiter=4,
        )
        alphas.put(own, solved)
        return alphas
