"""A blend: the weighted mean of its members' distributions, with fixed weights or a gate.

This is the one place that knows the kinds of member.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.network import Choices, Network
from spectrail.solver.core.pasts import WINDOW, Pasts
from spectrail.solver.predict.gate import Gate
from spectrail.solver.predict.members.cpsr import Cpsr
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import (
    NO_ANSWER,
    NOTHING,
    Answer,
    LinearMember,
    Member,
    Query,
    VectorMember,
    Walk,
    chances_alone,
)
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.paper import PaperFilter
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.members.window import Window
from spectrail.solver.predict.next import Dense, normalise
from spectrail.solver.predict.symbols import Chances, Linear

MEMBERS: dict[str, Any] = {"markov": Markov, "cpsr": Cpsr, "refined": Refined, "paper": PaperFilter}


class _Placed(NamedTuple):
    member: Any  # a `Member`, of one of the kinds above
    weight: float
    column: int  # the first of its own in a state

    def block(self, states: np.ndarray) -> np.ndarray:
        return states[:, self.column : self.column + self.member.size]

    @property
    def linear(self) -> Linear:
        return Linear(self.member, self.column, self.member.size)


@dataclass(frozen=True, eq=False)
class Blend:
    """A state is the members' states end to end, and with a gate the window of the last events.

    A member of no weight is carried for `shown` or `best_linear`.
    """

    codes: Codes
    members: tuple[Member, ...]
    weights: np.ndarray  # (members,), summing to one
    gate: Gate | None = None
    # Anomalies are judged by the Markov and the refined models apart, so that none can excuse a
    # step alone, and nor can the recency cache once a fault repeats. If this is set, the model's
    # anomaly scale was instead measured on the whole blend.
    judged_whole: bool = False

    ranks_candidates = has_long_memory = False
    item_counts = None

    @cached_property
    def size(self) -> int:
        return sum(member.size for member in self.members) + (WINDOW if self.gate else 0)

    @property
    def n_options(self) -> int:
        return self.codes.n_outcomes

    @cached_property
    def window(self) -> Window | None:
        return Window(self.codes, self.size - WINDOW, WINDOW) if self.gate else None

    @property
    def exact(self) -> Linear | None:
        only, *others = self._voting
        is_linear = not (others or self.gate) and isinstance(only.member, LinearMember)
        return only.linear if is_linear else None

    @cached_property
    def approximate(self) -> Linear | None:
        refined = [each for each in self._voting if isinstance(each.member, Refined)]
        return max(refined, key=lambda each: each.weight).linear if refined else None

    def start(self, started: bool = True) -> np.ndarray:
        window = [self.window.start(started)] if self.window else []
        return np.concatenate([*(member.start(started) for member in self.members), *window])

    def move(self, walk: Walk, shown: bool) -> None:
        for member, _, column in self._moving if shown else self._voting:
            member.scan(walk, column, NOTHING, NO_ANSWER)
        if self.window:
            self.window.move(walk)

    def scan(self, walk: Walk, query: Query, shown: bool) -> Chances:
        rows = len(query.asked)
        of_members, named = self._answers(rows, query)
        asked = np.zeros(query.asked.shape)
        shares = self._ask(walk, query, rows, of_members, asked, named)
        asked += np.einsum("mpa,mp->pa", of_members, shares[: len(of_members)])
        for member, weight, column in self._moving if shown else ():
            if not weight:
                member.scan(walk, column, NOTHING, NO_ANSWER)
        judges = [np.einsum("mpa,m->pa", of_members, each) for each in self._judges]
        return Chances(asked, named, judges or [asked])

    def next(self, states: np.ndarray) -> Dense:
        query = self._everything
        of_members, chances = self._answers(len(states), query)
        self._ask(Walk.standing(states), query, len(states), of_members, query.asked, chances)
        if not self.codes.has_end:
            chances[:, -1] = 0
        if self.gate or not self.codes.has_end:  # a gate's members work in single precision
            normalise(chances)
        return Dense(self.codes, chances)

    def for_nonconformity(self) -> "Blend":
        return replace(self, gate=None) if self._judges else self

    def last_codes(self, states: np.ndarray) -> np.ndarray:
        if self.window:
            return self.window.last_codes(states)
        for member, _, column in self._voting:
            if isinstance(member, Markov | Cpsr):
                return member.last_codes(states, column)
        return np.full(len(states), -1)

    def vectors(self, states: np.ndarray) -> np.ndarray:
        return self._shown.member.vectors(self._shown.block(states))

    @property
    def shown(self) -> VectorMember:
        return self._shown.member

    @property
    def best_linear(self) -> Refined | Markov | PaperFilter | None:
        for kind in (Refined, Markov, PaperFilter):
            if found := [each for each in self._placed if isinstance(each.member, kind)]:
                return max(found, key=lambda each: each.weight).member
        return None

    def gate_choices(self, episodes: Episodes) -> Choices:
        """What the gate is fitted to, at the scored positions."""
        assert self.gate
        joint, scored = Codes(self.codes.n_symbols), episodes.is_scored
        chances = [chances_alone(each.member, episodes, joint)[scored] for each in self._voting]
        pasts = Pasts.of(episodes, self.codes.n_symbols).take(scored)
        return self.gate.choices(pasts, np.column_stack(chances))

    def pack(self) -> Packed:
        kind_of = {kind: name for name, kind in MEMBERS.items()}
        kinds, arrays = [kind_of[type(each)] for each in self.members], {"weights": self.weights}
        for name, member in zip(_stored_names(kinds), self.members, strict=True):
            arrays |= to_stored(member, f"{name}_")
        meta = {"kind": "blend", "members": kinds, "judged_whole": self.judged_whole}
        if self.gate:
            meta["gate"] = {"counted": self.gate.counts is not None}
            arrays |= self.gate.network.to_arrays("gate") | {"end_rates": self.gate.end_rates}
        return Packed(meta, arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes, counts: NgramModel | None) -> "Blend":
        meta, arrays, gate = packed.meta, packed.arrays, None
        named = zip(meta["members"], _stored_names(meta["members"]), strict=True)
        members = tuple(from_stored(MEMBERS[kind], arrays, f"{name}_") for kind, name in named)
        if "gate" in meta:
            network, votes = Network.from_arrays(arrays, "gate"), arrays["weights"]
            counts = counts if meta["gate"]["counted"] else None
            gate = Gate(codes, network, votes[votes > 0], arrays["end_rates"], counts)
        return cls(codes, members, arrays["weights"], gate, meta["judged_whole"])

    def _answers(self, rows: int, query: Query) -> tuple[np.ndarray, np.ndarray]:
        of_members = np.empty((len(self._voting), rows, len(query.widths)))
        return of_members, np.zeros((rows, len(query.named)))

    def _ask(
        self,
        walk: Walk,
        query: Query,
        rows: int,
        of_members: np.ndarray,
        asked: np.ndarray,
        named: np.ndarray,
    ) -> np.ndarray:
        """Have every expert answer, and give their (experts, rows) shares.

        The members' chances of what is asked are left apart, and all else is added up.
        """
        is_live = rows == 1 and not (len(query.widths) or len(walk.symbols))
        if self.gate and self.window and is_live and not self.gate.counts:
            shares = self.gate.decide(walk.states, self.window.column, query, named)
        elif self.gate and self.window:
            pasts = self.window.follow(walk)
            first = query.asked[:, 0].copy() if len(query.widths) else np.zeros(rows, np.int32)
            weighed = self.gate.weigh(pasts, first)
            self.gate.add_experts(weighed, pasts, query, asked, named)
            shares = weighed.shares
        else:
            shares = self._votes.repeat(rows, axis=1)
        for number, (member, _, column) in enumerate(self._voting):
            member.scan(walk, column, query, Answer(of_members[number], named, shares[number]))
        return shares

    @cached_property
    def _placed(self) -> list[_Placed]:
        columns = np.cumsum([0, *(member.size for member in self.members)]).tolist()
        members = [each.in_single_precision() if self.gate else each for each in self.members]
        return list(map(_Placed, members, self.weights.tolist(), columns))

    @cached_property
    def _voting(self) -> list[_Placed]:
        return [each for each in self._placed if each.weight > 0]

    @cached_property
    def _moving(self) -> list[_Placed]:
        return [each for each in self._placed if each.weight > 0 or each is self._shown]

    @cached_property
    def _votes(self) -> np.ndarray:
        return np.array([[each.weight] for each in self._voting])

    @cached_property
    def _judges(self) -> list[np.ndarray]:
        """The weights of the refined members and of the Markov one, if it has both."""
        weights = [
            np.array([each.weight * isinstance(each.member, kind) for each in self._voting])
            for kind in (Refined, Markov)
        ]
        has_both = all(each.any() for each in weights) and not self.judged_whole
        return [each / each.sum() for each in weights] if has_both else []

    @cached_property
    def _shown(self) -> _Placed:
        found = [each for each in self._placed if isinstance(each.member, VectorMember)]
        return min(found, key=lambda each: isinstance(each.member, Refined))

    @cached_property
    def _everything(self) -> Query:
        return Query.naming(self.codes, np.arange(self.codes.end))


def _stored_names(kinds: list[str]) -> list[str]:
    """markov, refined, refined2 and so on."""
    repeats = [kinds[:index].count(kind) for index, kind in enumerate(kinds)]
    return [f"{kind}{n + 1 if n else ''}" for kind, n in zip(kinds, repeats, strict=True)]
