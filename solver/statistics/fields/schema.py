"""What each field is, and how its values become small codes and standard numbers.

Every field has a *code* at each event. A category's is its value. A number's says whether it is
null, repeats the previous event's, is one of a few common values, or is *ordinary*. Codes are
counted, and ordinary numbers have a density.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import from_stored, retyped, stored_as, to_stored
from spectrail.solver.core.contracts import Packed

ORDINARY, MISSING, REPEAT, FIRST_SPIKE = range(4)  # the codes of a number
RANGE = 16.0  # standard numbers beyond this are left out of the sums
FARTHEST = 1e100  # a number beyond it counts as this one, so that no difference overflows
LEVEL_SHARES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)  # where a number is cut into levels
FIELD = "field"  # begins the name of each field's column
SYMBOL = 0  # the first column of `Schema.codes`


def field_column(number: int) -> str:
    """In `Episodes.events`: float64 with NaN for a null, or a category's uint8 with 255."""
    return f"{FIELD}{number}"


@stored_as("values")
@dataclass(frozen=True)
class Category:
    """Its codes are the known values, then any other value, then null."""

    values: int

    @property
    def n_codes(self) -> int:
        return self.values + 2


@stored_as("centre scale roots knee spikes holds per_unit is_positive highest typical levels")
@dataclass(frozen=True)
class Number:
    """A number x is modelled as the standard number y = (warp(x) - centre) / scale.

    The warp evens out amounts with a long tail: sign(x) ((1 + |x| / knee)^(1 / 2^roots) - 1).
    It takes only square roots, which every machine rounds alike, as the sums need.
    """

    centre: float = 0.0
    scale: float = 1.0
    roots: int = 0  # with none, there is no warp
    knee: float = 1.0
    spikes: tuple[float, ...] = ()  # rising; exact values so common that each has a probability
    holds: bool = False  # whether repeating the previous event's value has one too
    per_unit: int = 0  # steps to which the numbers are rounded: 100 for cents, 0 if they are not
    is_positive: bool = False  # the pilot had none below zero
    highest: float = RANGE  # the pilot's largest standard number within the range
    typical: float = 1.0  # the usual size of x
    levels: tuple[float, ...] = ()  # the standard numbers at `LEVEL_SHARES`

    @property
    def n_codes(self) -> int:
        return FIRST_SPIKE + len(self.spikes) if self.holds or self.spikes else REPEAT

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest number that the sums take."""
        low, high = self.logged(np.array([-RANGE, RANGE]))
        return float(low), float(high)

    def count_outside(self, numbers: np.ndarray) -> int:
        """Those beyond the limits, but for spikes such as a -9999 that stands for no reading."""
        low, high = self.limits
        if not (
            np.fmin.reduce(numbers, initial=low) < low
            or np.fmax.reduce(numbers, initial=high) > high
        ):
            return 0
        outside = numbers[(numbers < low) | (numbers > high)]
        return int(np.count_nonzero(~np.isin(outside, self.spikes)))

    def standard(self, numbers: np.ndarray) -> np.ndarray:
        warped = np.clip(numbers, -FARTHEST, FARTHEST)
        if self.roots:
            size = 1 + np.abs(warped) / self.knee
            for _ in range(self.roots):
                size = np.sqrt(size)
            warped = np.copysign(size - 1, warped)
        return np.clip((warped - self.centre) / self.scale, -FARTHEST, FARTHEST)

    def logged(self, standard: np.ndarray) -> np.ndarray:
        """The inverse of `standard`."""
        warped = standard * self.scale + self.centre
        if not self.roots:
            return warped
        return np.copysign(((1 + np.abs(warped)) ** 2**self.roots - 1) * self.knee, warped)

    def log_slope(self, numbers: np.ndarray) -> np.ndarray | float:
        """log dy/dx, which turns the log density of y into that of x."""
        if not self.roots:
            return -float(np.log(self.scale))
        power, size = 0.5**self.roots, np.minimum(np.abs(numbers), FARTHEST) / self.knee
        return np.log(power / (self.knee * self.scale)) + (power - 1) * np.log1p(size)

    def codes(self, numbers: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        """`previous` is needed only if it `holds`. A spike that comes twice is no repeat."""
        codes = np.isnan(numbers).view(np.uint8)
        if self.holds:
            codes[numbers == previous] = REPEAT
        for code, spike in enumerate(self.spikes, FIRST_SPIKE):
            codes[numbers == spike] = code
        return codes

    def level(self, numbers: np.ndarray) -> np.ndarray:
        """Which of a few ranges each lies in, with one more for null."""
        levels = np.searchsorted(self.levels, self.standard(numbers), "right")
        return np.where(np.isnan(numbers), len(self.levels) + 1, levels)


@dataclass(frozen=True, eq=False)
class Schema:
    fields: tuple[Number | Category, ...]
    symbols: np.ndarray  # the commonest, which fields may depend on singly; the rest count as one

    @cached_property
    def numbers(self) -> dict[int, Number]:
        """By their places among the fields."""
        return {place: each for place, each in enumerate(self.fields) if isinstance(each, Number)}

    @cached_property
    def categories(self) -> dict[int, Category]:
        return {p: each for p, each in enumerate(self.fields) if isinstance(each, Category)}

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(map(field_column, range(len(self.fields))))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many codes each column of `codes` has. That size itself stands for "no event"."""
        levels = [len(each.levels) + 2 for each in self.numbers.values()]
        return np.array([len(self.symbols) + 1, *(f.n_codes for f in self.fields), *levels])

    def ranks(self, symbols: np.ndarray) -> np.ndarray:
        return self._ranks.take(symbols, mode="clip")

    def codes(
        self,
        symbols: np.ndarray,
        events: Mapping[str, np.ndarray],
        previous: Mapping[int, np.ndarray],
        wanted: Sequence[int] | None = None,
    ) -> np.ndarray:
        """uint8 (columns, events): the symbol's rank, each field's code, each number's level.

        `previous` has the value before each event, for the numbers that hold. Columns that are not
        `wanted` are left zero.
        """
        codes = np.zeros((len(self.sizes), len(symbols)), np.uint8)
        places = [*range(len(self.fields)), *self.numbers]
        for column in range(len(codes)) if wanted is None else wanted:
            if column == SYMBOL:
                codes[column] = self.ranks(symbols)
                continue
            place = places[column - 1]
            field, values = self.fields[place], events[field_column(place)]
            if isinstance(field, Category):
                codes[column] = np.minimum(values, field.n_codes - 1)
            elif column <= len(self.fields):
                codes[column] = field.codes(values, previous.get(place))
            else:
                codes[column] = field.level(values)
        return codes

    def previous(
        self, events: Mapping[str, np.ndarray], offsets: np.ndarray
    ) -> dict[int, np.ndarray]:
        """What `codes` needs of episodes that have nothing before them."""
        held = (place for place, number in self.numbers.items() if number.holds)
        return {place: shifted(events[field_column(place)], offsets, np.nan) for place in held}

    def pack(self) -> Packed:
        listed = [retyped(to_stored(each), list) for each in self.fields]
        return Packed({"fields": listed}, {"field_symbols": self.symbols})

    @classmethod
    def unpack(cls, packed: Packed) -> "Schema":
        fields = (
            from_stored(Category if "values" in saved else Number, retyped(saved, tuple))
            for saved in packed.meta["fields"]
        )
        return cls(tuple(fields), packed.arrays["field_symbols"])  # type: ignore[arg-type]

    @cached_property
    def _ranks(self) -> np.ndarray:
        ranks = np.full(self.symbols.max(initial=0) + 2, len(self.symbols), np.uint8)
        ranks[self.symbols] = np.arange(len(self.symbols))
        return ranks


def shifted(values: np.ndarray, offsets: np.ndarray, before: np.ndarray | float) -> np.ndarray:
    """The value of the event before each. `before` has that for each episode's first."""
    moved, is_filled = np.roll(values, 1, axis=0), offsets[1:] > offsets[:-1]
    moved[offsets[:-1][is_filled]] = before if isinstance(before, float) else before[is_filled]
    return moved


def depths_of(offsets: np.ndarray) -> np.ndarray:
    """How many events of its episode come before each event."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
