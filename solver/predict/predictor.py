"""The predictor: one state for an episode so far, and from it the next event's distribution.

    event (symbol, time, attributes, fields) -> state = the symbol model's columns + the summary's

The symbol model, a blend or a catalogue, gives a distribution of the next symbol. The adjustment
bends that by the summary, and the gap's head says when the symbol comes. The fields come last,
given both. Every method takes a batch of states as the rows of a float64 matrix. `scan.py` scores
whole episodes, and `solver/forecast` looks further ahead than one event.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.columns import NOT_GIVEN
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.catalogue.model import Catalogue
from spectrail.solver.predict.durations import DurationModel, Start
from spectrail.solver.predict.fields.lifts import Lifts
from spectrail.solver.predict.fields.model import FieldModel
from spectrail.solver.predict.heads import Adjustment, Outcomes
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.member import NO_TRAIL, Query, Walk, chances_alone
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.paper import PaperFilter
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.paths import Paths
from spectrail.solver.predict.summary import NOW, STEPS, Summary
from spectrail.solver.predict.symbols import SymbolModel

SYMBOL_MODELS: dict[str, Any] = {"blend": Blend, "catalogue": Catalogue}

CHANCES_AT_ONCE = 1_000_000  # 8 MB
MOST_STATES_AT_ONCE = 1_024  # of about 5 kB each
LEAST_CHANCE = 1e-300  # so that a surprisal is finite
_NO_REPEAT = np.full(1, -1)


class Events(NamedTuple):
    """One event for each of some states."""

    symbols: np.ndarray  # int32
    times: np.ndarray | None = None  # float64; NaN where it is not known
    attributes: np.ndarray | None = None  # uint8 (events, attributes)
    fields: Mapping[str, np.ndarray] | None = None  # as in `Episodes.events`; null if left out


@dataclass(frozen=True, eq=False)
class Predictor:
    method: str
    symbols: SymbolModel
    bigram: Markov  # the baseline that every model is shown beside
    singular_values: np.ndarray  # of the CPSR's regression
    kneser_ney: NgramModel | None = None  # a stronger baseline, which `best` carries
    summary: Summary | None = None  # the heads below all need it
    adjustment: Adjustment | None = None
    outcomes: Outcomes | None = None
    gaps: DurationModel | None = None  # before an event, given its symbol
    time_left: DurationModel | None = None  # until the last event, given that there is another
    durations_see_masses: bool = False  # their inputs include the symbol model's chance by class
    findings: Any = None  # what each attribute was seen to do, as JSON
    linear_loss: float | None = None  # the held-out nats an event of `linear_model`
    paths: Paths | None = None  # that real episodes took
    fields: FieldModel | None = None  # whose memory is part of the summary
    lifts: Lifts | None = None  # by which a field tells among many symbols

    @property
    def codes(self) -> Codes:
        return self.symbols.codes

    @cached_property
    def states_at_once(self) -> int:
        """How many may be given to `next` without taking much memory."""
        return min(max(CHANCES_AT_ONCE // self.symbols.n_options, 1), MOST_STATES_AT_ONCE)

    # States.

    def start(self, count: int = 1) -> np.ndarray:
        return self._starts[1:].repeat(count, axis=0)

    def starts(self, episodes: Episodes, carry: np.ndarray | None = None) -> np.ndarray:
        """Their first states: a copy of `carry`, or else those of a start or of an unknown past."""
        if carry is None:
            return self._starts[episodes.started.astype(int)]
        return np.array(carry, float, order="C")

    def advance(self, states: np.ndarray, events: Events, shown: bool = True) -> None:
        """Move each state on by its event, in place. Without `shown`, `vectors` may be stale."""
        walk = Walk.one_step(states, events.symbols)
        self.symbols.move(walk, shown)
        if self.summary:
            times, attributes = events.times, events.attributes
            if times is None or attributes is None:
                unknown = self._unknown if len(states) == 1 else self._unknown_of(len(states))
                times = unknown[0] if times is None else times
                attributes = unknown[1] if attributes is None else attributes
            self.summary.move(walk, self.symbols.size, times, attributes, events.fields)

    def follow(
        self,
        episodes: Episodes,
        states: np.ndarray,
        trail: np.ndarray = NO_TRAIL,
        shown: bool = True,
    ) -> None:
        """Move each state through its whole episode, in place, and leave each on the `trail`."""
        walk = Walk.along(episodes, states, trail)
        self.symbols.move(walk, shown)
        if self.summary:
            self.summary.move(walk, self.symbols.size, *self.summary.columns_of(episodes))

    def last_states(self, episodes: Episodes, carry: np.ndarray | None = None) -> np.ndarray:
        self.follow(episodes, states := self.starts(episodes, carry))
        return states

    def states_along(
        self, episodes: Episodes, carry: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of positions, few enough for `next`, and the state at each. `vectors` are stale."""
        step, firsts = self.states_at_once, episodes.position_offsets
        width = self.symbols.size + (self.summary.visible if self.summary else 0)
        for rows, part in episodes.parts(MOST_STATES_AT_ONCE):
            trail = np.zeros((part.position_offsets[-1], width))
            states = self.starts(part, None if carry is None else carry[rows])
            self.follow(part, states, trail, shown=False)
            for first in range(0, len(trail), step):
                some, at = trail[first : first + step], int(firsts[rows.start]) + first
                yield slice(at, at + len(some)), some

    def set_attributes(self, states: np.ndarray, codes: dict[int, int]) -> None:
        assert self.summary
        known = self.summaries(states)[:, self.summary.attribute_columns]
        known[:, list(codes)] = list(codes.values())

    def summaries(self, states: np.ndarray) -> np.ndarray:
        """A view of their columns."""
        return states[:, self.symbols.size :]

    def features(self, states: np.ndarray) -> np.ndarray:
        """What the heads read."""
        if self.summary is None:
            return np.zeros((len(states), 0), np.float32)
        return self.summary.features(states, self.symbols.size)

    def now(self, states: np.ndarray) -> np.ndarray:
        """The time of each one's last event; NaN if it is not known."""
        return self.summaries(states)[:, NOW] if self.summary else np.full(len(states), np.nan)

    # The next event.

    def next(self, states: np.ndarray) -> Next:
        """The distribution of the next symbol."""
        if self.lifts:
            return self.situation(states).next
        plain = self.symbols.next(states)
        return self._adjusted(plain, states, self.features(states)) if self.adjustment else plain

    def situation(self, states: np.ndarray) -> "Situation":
        """`next`, with all else that the heads need to know."""
        plain, features = self.symbols.next(states), self.features(states)
        following = self._adjusted(plain, states, features)
        if self.lifts and self.summary and self.fields:
            blocks = self.summary.field_blocks(self.summaries(states))
            last = self.repeatable(self.symbols.last_codes(states))
            following = self.lifts.applied(
                following, last, self.fields.memory.part(blocks, "codes")
            )
        return Situation(self, states, plain, following, features)

    def with_drawn_fields(
        self, states: np.ndarray, events: Events, random: np.random.Generator
    ) -> Events:
        """These next events of the states, with random fields if the model has any."""
        if not (self.fields and self.summary and len(states)):
            return events
        blocks = self.summary.field_blocks(self.summaries(states))
        drawn = self.fields.draw(blocks, events.symbols, events.times, random)
        return events._replace(fields=drawn.columns)

    @property
    def sees_fields(self) -> bool:
        """Whether any head reads them."""
        return bool(self.lifts or (self.summary and self.summary.of_fields))

    def gap_start(self, summaries: np.ndarray, inputs: np.ndarray, symbols: np.ndarray) -> Start:
        """For the gap before each of these symbols. `inputs` are from `duration_inputs`."""
        assert self.summary
        ranks = self.summary.ranks.of(symbols)
        inputs = np.hstack([inputs, self.summary.features_of_next(summaries, ranks)])
        return Start(self.summary.last_ranks(summaries), ranks, summaries[:, NOW], inputs)

    def time_left_start(self, summaries: np.ndarray, inputs: np.ndarray) -> Start:
        assert self.summary
        ranks = self.summary.last_ranks(summaries, 1), self.summary.last_ranks(summaries)
        return Start(*ranks, summaries[:, NOW], inputs)

    def duration_inputs(self, features: np.ndarray, masses: np.ndarray | None) -> np.ndarray:
        """The masses' square roots spread the small ones out; doubled, they are like the rest."""
        if not self.durations_see_masses or masses is None:
            return features
        return np.hstack([features, 2 * np.sqrt(masses)])

    @cached_property
    def classes(self) -> np.ndarray:
        """The summary's class of each outcome."""
        assert self.summary
        return self.summary.outcome_classes(self.codes)

    @cached_property
    def naming(self) -> Query:
        assert self.summary
        return self.summary.naming(self.codes)

    def repeatable(self, last_codes: np.ndarray) -> np.ndarray:
        """Those that are known symbols, and -1 for the others."""
        return np.where(last_codes < self.codes.other, last_codes, -1).astype(np.int64)

    # Baselines, and the model as users take it away.

    def bigram_surprisal(self, episodes: Episodes) -> np.ndarray:
        return surprisal_of(chances_alone(self.bigram, episodes, self.codes), episodes.is_scored)

    def kneser_ney_surprisal(self, episodes: Episodes) -> np.ndarray:
        assert self.kneser_ney
        return surprisal_of(self.kneser_ney.chances_of(episodes, self.codes), episodes.is_scored)

    @property
    def linear_model(self) -> Refined | Markov | PaperFilter:
        """Its best part that is both linear and a true distribution, or the paper's raw filter."""
        return self.symbols.best_linear or self.bigram

    def raw_parameters(self) -> dict[str, Any]:
        """The spectral CPSR. A catalogue's has only the commonest items, and then other."""
        found = self.symbols.shown.parameters()
        is_other = found["codes"] == self.symbols.shown.n_symbols
        return found | {"codes": np.where(is_other, self.codes.other, found["codes"])}

    def pack(self) -> Packed:
        symbols = self.symbols.pack()
        meta = {"method": self.method, "has_end": self.codes.has_end, "symbols": symbols.meta}
        meta |= {"durations_see_masses": self.durations_see_masses, "findings": self.findings}
        meta["linear_loss"] = self.linear_loss
        arrays = symbols.arrays | {"singular_values": self.singular_values}
        records = {"baseline_": self.bigram, "ngram_": self.kneser_ney, "summary_": self.summary}
        for prefix, record in [*records.items(), ("paths_", self.paths), ("lift_", self.lifts)]:
            arrays |= to_stored(record, prefix) if record else {}
        heads = {"adjustment": self.adjustment, "outcomes": self.outcomes, "fields": self.fields}
        for name, head in heads.items():
            if head:
                meta[name], arrays = (packed := head.pack()).meta, arrays | packed.arrays
        for name, model in (("gaps", self.gaps), ("left", self.time_left)):
            arrays |= model.to_arrays(name) if model else {}
        return Packed(meta, arrays)

    @classmethod
    def unpack(cls, packed: Packed, n_actions: int = 1) -> "Predictor":
        meta, arrays = packed.meta, packed.arrays
        bigram = from_stored(Markov, arrays, "baseline_")
        counts = from_stored(NgramModel, arrays, "ngram_") if "ngram_share" in arrays else None
        codes, kind = Codes(bigram.n_symbols, n_actions, meta["has_end"]), meta["symbols"]["kind"]
        summary = from_stored(Summary, arrays, "summary_") if "summary_classes" in arrays else None
        fields = FieldModel.unpack(Packed(meta["fields"], arrays)) if "fields" in meta else None
        return cls(
            meta["method"],
            SYMBOL_MODELS[kind].unpack(Packed(meta["symbols"], arrays), codes, counts),
            bigram,
            arrays["singular_values"],
            counts,
            replace(summary, fields=fields.memory) if summary and fields else summary,
            Adjustment.unpack(Packed(meta["adjustment"], arrays)) if "adjustment" in meta else None,
            Outcomes.unpack(Packed(meta["outcomes"], arrays)) if "outcomes" in meta else None,
            DurationModel.from_arrays(arrays, "gaps"),
            DurationModel.from_arrays(arrays, "left"),
            meta["durations_see_masses"],
            meta["findings"],
            meta["linear_loss"],
            from_stored(Paths, arrays, "paths_") if "paths_named" in arrays else None,
            fields,
            from_stored(Lifts, arrays, "lift_") if "lift_column" in arrays else None,
        )

    def _adjusted(self, plain: Next, states: np.ndarray, features: np.ndarray) -> Next:
        if self.adjustment is None:
            return plain
        if self.adjustment.splits_repeats:
            repeated = self.repeatable(self.symbols.last_codes(states))
        else:
            repeated = _NO_REPEAT if len(states) == 1 else np.full(len(states), -1)
        return plain.scaled(self.classes, self.adjustment.factors(features), repeated)

    @cached_property
    def _starts(self) -> np.ndarray:
        """With an unknown past, and at an episode's start."""
        blocks: list[SymbolModel | Summary] = [
            self.symbols,
            *([self.summary] if self.summary else []),
        ]
        return np.array([np.concatenate([b.start(s) for b in blocks]) for s in (False, True)])

    def _unknown_of(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The times and attributes of events that have none."""
        assert self.summary
        shape = count, int(self.summary.attributes[0])
        return np.full(count, np.nan), np.full(shape, NOT_GIVEN, np.uint8)

    @cached_property
    def _unknown(self) -> tuple[np.ndarray, np.ndarray]:
        return self._unknown_of(1)


@dataclass(eq=False)
class Situation:
    """Some states, about to take a step: which symbol comes, and when."""

    predictor: Predictor
    states: np.ndarray
    plain: Next  # the symbol model's own distribution
    next: Next
    features: np.ndarray

    def gap_chances(self, rows: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """(rows, bins), for the gap before each of these symbols, after these of the states."""
        predictor, summaries = self.predictor, self.predictor.summaries(self.states)[rows]
        assert predictor.gaps
        start = predictor.gap_start(summaries, self._duration_inputs[rows], symbols)
        chances = predictor.gaps.chances(start)
        chances[summaries[:, STEPS] == 0] = np.arange(chances.shape[1]) == 0  # no gap comes first
        return chances

    def time_left_chances(self) -> np.ndarray:
        predictor, summaries = self.predictor, self.predictor.summaries(self.states)
        assert predictor.time_left
        start = predictor.time_left_start(summaries, self._duration_inputs)
        return predictor.time_left.chances(start)

    @cached_property
    def _duration_inputs(self) -> np.ndarray:
        predictor, masses = self.predictor, None
        if predictor.summary and predictor.durations_see_masses:
            named = self.plain.prob(predictor.naming.named)
            masses = predictor.summary.masses(predictor.naming, named)
        return predictor.duration_inputs(self.features, masses)


def surprisal_of(chances: np.ndarray, is_scored: np.ndarray) -> np.ndarray:
    """Nats; zero at an end that was not seen."""
    return np.where(is_scored, 0.0 - np.log(np.clip(chances, LEAST_CHANCE, 1)), 0.0)
