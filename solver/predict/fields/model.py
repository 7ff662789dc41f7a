"""The distribution of an event's fields, given the past, the event's symbol and its time.

It is a product. First comes each field's code, given its parents. Then comes each ordinary number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.columns import NULL, times_of
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.fields.memory import FieldMemory
from spectrail.solver.predict.fields.numbers import Chain, Leanings, Regressions, Shapes
from spectrail.solver.statistics.fields.parents import Forest
from spectrail.solver.statistics.fields.schema import (
    FIRST_SPIKE,
    MISSING,
    ORDINARY,
    RANGE,
    REPEAT,
    SYMBOL,
    Number,
    Schema,
    field_column,
)

_MOST_STRAIN = 100.0  # nats


class Surprise(NamedTuple):
    """Of the fields of each event."""

    nats: np.ndarray  # (events, fields): -log of the chance, or of the density in the log's units
    nonconformity: np.ndarray  # (events,): the strangest field's, in nats from 0
    worst: np.ndarray  # (events,): which field that is


class Drawn(NamedTuple):
    columns: dict[str, np.ndarray]  # as in `Episodes.events`
    chances: list[np.ndarray]  # for each field, the (events, codes) that its code was drawn from
    codes: np.ndarray  # as `FieldMemory.codes`, without the levels
    ordinary: np.ndarray  # (events, numbers): what each would have been, had it been ordinary


@dataclass(frozen=True, eq=False)
class FieldModel:
    memory: FieldMemory
    forest: Forest
    chances: np.ndarray  # of each code at each node, laid out as `Forest.cells` says
    regressions: Regressions
    shapes: Shapes
    leanings: Leanings

    @property
    def schema(self) -> Schema:
        return self.memory.schema

    def surprise(self, before: np.ndarray, episodes: Episodes) -> Surprise:
        """`before` is the memory before each event. A field that they all lack is not scored."""
        memory, rows = self.memory, np.arange(len(before))
        columns, previous = memory.columns(episodes), memory.part(before, "logged")
        codes = memory.codes(episodes.symbols, columns, previous)
        contexts, expected = self.contexts(codes, before), self._levels_if_needed(before)
        nats, nonconformity = np.empty((2, len(before), len(self.schema.fields)))
        for place, field in enumerate(self.schema.fields):
            nodes = self.forest.descend(place, contexts) - self.forest.roots[place]
            if isinstance(field, Number) and (field.holds or field.spikes):
                chances = self.code_chances(place, contexts, expected)[rows, codes[:, 1 + place]]
            else:
                chances = self._tables[place][nodes, codes[:, 1 + place]]
            nats[:, place] = -np.log(chances)
            # Among many values each is unlikely, and none is strange for that.
            nonconformity[:, place] = np.maximum(nats[:, place] - self._entropies[place][nodes], 0)
        is_lacking = [name not in episodes.events for name in columns]
        nats[:, is_lacking] = nonconformity[:, is_lacking] = 0
        of_codes = nonconformity.copy()
        if not self.schema.numbers:
            return Surprise(nats, nonconformity.max(axis=1), nonconformity.argmax(axis=1))

        logged = memory.numbers(columns, len(before))
        standard = memory.standard(logged)
        usable, chain = (
            memory.usable(standard, previous),
            self.chain(before, codes, times_of(episodes)),
        )
        unbelieved = np.zeros_like(standard)
        for number, (place, field) in enumerate(self.schema.numbers.items()):
            (location, scale), situations = chain.expect(number), chain.situations[:, number]
            is_ordinary = codes[:, 1 + place] == ORDINARY
            chain.observe(number, np.where(is_ordinary, usable[:, number] - location, np.nan))
            z = np.where(is_ordinary, (standard[:, number] - location) / scale, 0)
            of_z = self.shapes.log_density(number, situations, z)
            of_number = of_z - np.log(scale) + field.log_slope(logged[:, number])
            nats[:, place] -= np.where(is_ordinary, of_number, 0)
            # The heavy tail keeps a likelihood finite, but should not excuse a wild value; nor
            # should the wider scale that follows excuse a lasting one.
            strain = np.maximum(np.abs(z) - self.shapes.extremes[number, situations], 0)
            strain = np.minimum(strain + chain.unfamiliarity[:, number] / 2, _MOST_STRAIN)
            below_peak = np.maximum(self.shapes.peaks[number, situations] - of_z, 0)
            nonconformity[:, place] += is_ordinary * (below_peak + strain)
            unbelieved[:, number] = np.abs(z) * np.isnan(usable[:, number])
        worst, places = nonconformity.argmax(axis=1), np.array([*self.schema.numbers])
        greatest = nonconformity[rows, worst]
        blame = np.maximum(chain.blame(), np.sqrt(chain.unfamiliarity))
        blame *= codes[:, 1 + places] == ORDINARY
        blamed = places[np.where(unbelieved > 0, unbelieved, blame).argmax(axis=1)]
        is_for_its_value = greatest > 2 * of_codes[rows, worst]
        return Surprise(nats, greatest, np.where(is_for_its_value, blamed, worst))

    def draw(
        self,
        before: np.ndarray,
        symbols: np.ndarray,
        times: np.ndarray | None,
        random: np.random.Generator,
    ) -> Drawn:
        """The fields of an event after each row of the memory."""
        codes = np.zeros((len(before), len(self.schema.sizes)), np.uint8)
        codes[:, SYMBOL] = self.schema.ranks(symbols)
        contexts, expected = self.contexts(codes, before), self._levels_if_needed(before)
        drawn = Drawn({}, [], codes, np.empty((len(before), len(self.schema.numbers))))
        for place, field in enumerate(self.schema.fields):
            chances = self.code_chances(place, contexts, expected)
            passed = chances.cumsum(axis=1)
            own = (passed[:, :-1] <= random.random((len(codes), 1)) * passed[:, -1:]).sum(axis=1)
            codes[:, 1 + place] = contexts[:, 1 + place] = own
            drawn.chances.append(chances)
            if place in self.schema.categories:
                own = np.where(own == field.n_codes - 1, NULL, own)
                drawn.columns[field_column(place)] = own.astype(np.uint8)
        if not self.schema.numbers:
            return drawn
        times = np.full(len(before), np.nan) if times is None else times
        chain, part = self.chain(before, codes, times), self.memory.part
        for number, (place, field) in enumerate(self.schema.numbers.items()):
            (location, scale), own = chain.expect(number), codes[:, 1 + place]
            standard = location + scale * self.shapes.draw(
                number, chain.situations[:, number], random
            )
            chain.observe(number, np.where(own == ORDINARY, standard - location, np.nan))
            ordinary = _as_logged(field, standard, part(before, "last")[:, number])
            drawn.ordinary[:, number] = ordinary
            exact = np.append(np.full(FIRST_SPIKE, np.nan), field.spikes)[own]
            choices = (
                [own == ORDINARY, own == REPEAT],
                [ordinary, part(before, "logged")[:, number]],
            )
            drawn.columns[field_column(place)] = np.select(*choices, exact)
        return drawn

    def contexts(self, codes: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.hstack([codes, self.memory.part(before, "codes").astype(np.uint8)])

    def code_chances(
        self, place: int, contexts: np.ndarray, expected: np.ndarray | None
    ) -> np.ndarray:
        """(events, codes) of one field. Its leaning is applied if `expected_levels` are given."""
        field, nodes = self.schema.fields[place], self.forest.descend(place, contexts)
        chances = self._tables[place][nodes - self.forest.roots[place]]
        if not isinstance(field, Number):
            return chances
        if field.holds:  # only an ordinary value can be repeated
            previous = contexts[:, len(self.schema.sizes) + 1 + place]
            chances[(previous == MISSING) | (previous >= FIRST_SPIKE), REPEAT] = 0
            chances /= chances.sum(axis=1, keepdims=True)
        number = [*self.schema.numbers].index(place)
        if expected is None or number not in self.leanings.numbers:
            return chances
        return self.leanings.applied(number, expected, chances)

    def expected_levels(self, before: np.ndarray) -> np.ndarray:
        """(events, numbers): the regressions' means, before any of the event's codes is known."""
        memory, tiers = self.memory, self.regressions.tiers_of(before[:, self.memory.slots.steps])
        unknown = np.zeros((len(before), len(memory.constants.indicators)))
        return self.regressions.means(tiers, unknown, memory.part(before, "window"))

    def usual_chances(self, place: int) -> np.ndarray:
        """Of a field's codes over the whole log, whatever came before."""
        return self._tables[place][0]

    def chain(self, before: np.ndarray, codes: np.ndarray, times: np.ndarray) -> Chain:
        return Chain(self.memory, self.regressions, self.shapes, before, codes, times)

    def pack(self) -> Packed:
        packed = self.schema.pack()
        arrays = packed.arrays | self.memory.to_arrays() | {"field_chances": self.chances}
        arrays |= to_stored(self.forest, "field_tree_") | to_stored(self.shapes, "field_shape_")
        arrays |= to_stored(self.leanings, "field_leaning_")
        return Packed(packed.meta, arrays | to_stored(self.regressions, "field_linear_"))

    @classmethod
    def unpack(cls, packed: Packed) -> "FieldModel":
        arrays = packed.arrays
        return cls(
            FieldMemory.from_arrays(Schema.unpack(packed), arrays),
            from_stored(Forest, arrays, "field_tree_"),
            arrays["field_chances"],
            from_stored(Regressions, arrays, "field_linear_"),
            from_stored(Shapes, arrays, "field_shape_"),
            from_stored(Leanings, arrays, "field_leaning_"),
        )

    def _levels_if_needed(self, before: np.ndarray) -> np.ndarray | None:
        return self.expected_levels(before) if self.leanings.numbers else None

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        """For each field, (nodes, codes) chances."""
        ends = self.forest.cells(self.schema.sizes)[self.forest.roots[1:-1]]
        parts = zip(np.split(self.chances, ends), self.schema.fields, strict=True)
        return [part.reshape(-1, field.n_codes) for part, field in parts]

    @cached_property
    def _entropies(self) -> list[np.ndarray]:
        return [-(each * np.log(np.maximum(each, 1e-300))).sum(axis=1) for each in self._tables]


def _as_logged(field: Number, standard: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Drawn numbers, kept to what the log could hold: its signs, its rounding and its range."""
    # A warp turns a modest excess into a huge amount, and a few of those would sway a mean.
    highest = np.maximum(field.highest, last) + 1 if field.roots else np.maximum(last, 0) + RANGE
    numbers = field.logged(standard.clip(np.minimum(last, 0) - RANGE, highest))
    numbers = np.maximum(numbers, 0) if field.is_positive else numbers
    return np.round(numbers * field.per_unit) / field.per_unit if field.per_unit else numbers
