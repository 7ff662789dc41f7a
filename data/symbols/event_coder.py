"""Events to the solver's codes: an observation, with its action if the log has any."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.symbols.attributes import choose_alphabet
from spectrail.data.symbols.fields import Fields, choose_fields
from spectrail.data.values.canonical import loosely
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.errors import InputError

if TYPE_CHECKING:
    from spectrail.data.read.batches import EventBatch
    from spectrail.data.symbols.tally import ValueTally
    from spectrail.data.values.flags import ReadSettings

log = logging.getLogger("spectrail")

# A model's size and each step's cost grow with them; more make a catalogue.
DEFAULT_SYMBOLS = 10_000
MAX_SYMBOLS = 65_000  # with actions, (action, observation) pairs
MAX_ITEMS = 2_000_000  # in a catalogue
# A long tail makes a catalogue of fewer than DEFAULT_SYMBOLS. Its commonest symbols take a smaller
# share than a language's do, and so many came once that more must be on their way.
_FEWEST_ITEMS, _HEAD, _HEAD_SHARE, _ONCE = 1_000, 100, 0.7, 0.05
NEW_CODES = 1 << 30  # for the hashes of new items: as many as an int32 has room for above the known
MAX_ACTIONS = 1000  # more suggest a wrong column, and would leave each action few observations
_EVENTS_TO_JUDGE_UNIQUENESS = 50  # in fewer, an honest column may well not repeat
_NEARLY_UNIQUE = 0.8  # distinct values over values
_SYMBOLS_TO_PROOFREAD = 1000  # each is looked at in Python, which is slow for more


class Census(NamedTuple):
    """The values of the whole log."""

    observations: "ValueTally"
    actions: "ValueTally"


@dataclass(frozen=True)
class EventCoder:
    """A code is action * stride + observation. The last action code means other, or none."""

    observations: Alphabet
    actions: Alphabet | None = None
    timing: str = "before"  # when a row's action was taken, against its observation
    catalogue: bool = False  # of a basis only; see `takes_new`
    attributes: dict[str, Alphabet] = field(default_factory=dict)  # by column
    fields: Fields = field(default_factory=dict)

    @classmethod
    def from_pilot(
        cls,
        batches: Sequence["EventBatch"],
        max_symbols: int | None,
        bins: int | None,
        timing: str,
        census: Census | None = None,
        may_rank: bool = False,
        settings: "ReadSettings | None" = None,
    ) -> "EventCoder":
        """The symbols are the census's, if there is one. `may_rank` allows a catalogue."""
        if timing not in ("before", "after"):
            raise InputError(f"--action-timing must be before or after, not {timing!r}.")
        if max_symbols is not None and not 1 <= max_symbols <= MAX_ITEMS:
            raise InputError(f"--max-symbols must be from 1 to {MAX_ITEMS:,}, not {max_symbols:,}.")
        taken = [(batch.action,) for batch in batches if batch.action is not None]
        actions = _choose_actions(*_counted(taken, census and census.actions))
        may_rank &= not (actions or bins)
        if not may_rank and (max_symbols or 0) > MAX_SYMBOLS:
            raise InputError(
                f"--max-symbols must be from 1 to {MAX_SYMBOLS:,} with --action, --bins or a "
                f"--method other than best, not {max_symbols:,}."
            )
        room = (MAX_SYMBOLS + 1) // (actions.size + 1 if actions else 1) - 1
        is_catalogue, events = False, 0

        def most(counts: np.ndarray) -> int:
            nonlocal is_catalogue, events
            is_free, events = max_symbols is None or max_symbols > MAX_SYMBOLS, int(counts.sum())
            is_catalogue = may_rank and is_free and _is_catalogue(counts, max_symbols)
            return (
                (max_symbols or MAX_ITEMS)
                if is_catalogue
                else min(max_symbols or DEFAULT_SYMBOLS, room)
            )

        seen, weights = _counted([b.observation for b in batches], census and census.observations)
        observations = Alphabet.from_pilot(seen, most, bins, weights)
        if census and census.observations.forgotten:
            observations.pooled = max(observations.pooled, 1)
        accepted = [*(settings.accept if settings else ()), *["unique-symbols"] * bool(max_symbols)]
        _advise(observations, events, bins, accepted)
        date_format = settings.date_format if settings else None
        attributes = {n: choose_alphabet(n, batches, date_format) for n in batches[0].attributes}
        fields = choose_fields(batches, date_format)
        for name, values in (*attributes.items(), *fields.items()):
            if values is not None and not values.is_binned:
                report([near_twins(values, f"In column {name!r}, the values")], accepted)
        return cls(observations, actions, timing, is_catalogue, attributes, fields)

    def to_json(self) -> dict[str, Any]:
        attributes = [[name, alphabet.to_json()] for name, alphabet in self.attributes.items()]
        fields = [[name, each and each.to_json()] for name, each in self.fields.items()]
        later = {"catalogue": self.catalogue, "attributes": attributes, "fields": fields}
        return {
            "observations": self.observations.to_json(),
            "actions": self.actions.to_json() if self.actions else None,
            "timing": self.timing,
        } | {name: value for name, value in later.items() if value}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "EventCoder":
        actions = Alphabet.from_json(saved["actions"]) if saved["actions"] else None
        return cls(
            Alphabet.from_json(saved["observations"]),
            actions,
            saved["timing"],
            "catalogue" in saved,
            {name: Alphabet.from_json(each) for name, each in saved.get("attributes", ())},
            {name: each and Alphabet.from_json(each) for name, each in saved.get("fields", ())},
        )

    @property
    def takes_new(self) -> bool:
        """Whether an unknown symbol is coded by a hash of its name, past other.

        Its counts are then its own, and the next solve can name it with no new basis.
        """
        return self.catalogue and not self.observations.pooled

    def code_of_hash(self, hashes: np.ndarray) -> np.ndarray:
        return (self.stride + hashes % NEW_CODES).astype(np.int32)

    @property
    def stride(self) -> int:
        return self.observations.size + 1

    @property
    def n_symbols(self) -> int:
        return (self._no_action + 1) * self.stride - 1

    @property
    def _no_action(self) -> int:
        return self.actions.size if self.actions else 0

    def encode(self, batch: "EventBatch") -> np.ndarray:
        """Each event's int32 code, with the action of its own row."""
        codes = self.observations.encode(batch.observation)
        if self.takes_new and (is_new := codes == self.observations.size).any():
            from spectrail.data.symbols.naming import hash_symbols
            from spectrail.data.values.arrays import from_numpy

            names = [part.filter(from_numpy(is_new)) for part in batch.observation]
            codes[is_new] = self.code_of_hash(hash_symbols(names))
        if self.actions is None:
            return codes
        if batch.action is None:
            return codes + self._no_action * self.stride
        actions = self.actions.encode((batch.action,))
        actions[actions < 0] = self._no_action
        return codes + actions * self.stride

    def pair(self, codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Give each observation of ordered episodes the action that came before it."""
        if self.actions is None or self.timing == "before":
            return codes
        actions, observations = np.divmod(codes, self.stride)
        actions = np.roll(actions, 1)
        actions[offsets[offsets < len(codes)]] = self._no_action
        return actions * self.stride + observations

    def unknown(self, codes: np.ndarray) -> np.ndarray:
        return (codes % self.stride if self.actions else codes) == self.observations.size

    def lacks_action(self, codes: np.ndarray) -> np.ndarray:
        """Where a log with actions has a null one, or one that is unknown."""
        return (
            codes >= self._no_action * self.stride if self.actions else np.zeros(len(codes), bool)
        )

    def count_unknown(self, batch: "EventBatch", codes: np.ndarray) -> int:
        """The events with an unknown observation or action."""
        if self.actions is None and codes.max(initial=0) < self.observations.size:
            return 0
        unknown = self.unknown(codes)
        if batch.action is not None:
            from spectrail.data.values.arrays import is_valid

            unknown |= self.lacks_action(codes) & is_valid(batch.action)
        return int(np.count_nonzero(unknown))

    def translation(self, source: "EventCoder") -> np.ndarray:
        """This coder's code for each of the codes 0 to source.n_symbols."""
        if self.actions and source.actions:
            actions = self.actions.translation(source.actions)
        else:
            actions = np.full(source._no_action + 1, self._no_action, np.int32)
        observations = self.observations.translation(source.observations)
        return np.add.outer(actions * self.stride, observations).ravel()


def _counted(pilot: list[Any], tally: "ValueTally | None") -> tuple[list[Any], np.ndarray | None]:
    """Batches of values, and how often each row occurs."""
    if not (tally and (parts := tally.parts())):
        return pilot, None
    return [values for values, _ in parts], np.concatenate([counts for _, counts in parts])


def _is_catalogue(counts: np.ndarray, max_symbols: int | None) -> bool:
    """Too many symbols for the dense sketch, or a long tail that is still being discovered."""
    if len(counts) > _NEARLY_UNIQUE * counts.sum() and max_symbols is None:
        return False  # nothing repeats, so there is nothing to rank
    is_spread = counts[:_HEAD].sum() < _HEAD_SHARE * counts.sum() and (counts == 1).mean() > _ONCE
    return len(counts) > DEFAULT_SYMBOLS or (len(counts) > _FEWEST_ITEMS and bool(is_spread))


def _choose_actions(columns: list[Any], weights: np.ndarray | None) -> Alphabet | None:
    if not columns:
        return None
    actions = Alphabet.from_pilot(columns, MAX_ACTIONS, None, weights)
    if actions.pooled:
        raise InputError(
            f"The action column has {actions.size + actions.pooled:,} distinct values, and the "
            f"limit is {MAX_ACTIONS:,}. Check --action, or group the actions into fewer kinds."
        )
    return actions


def _advise(
    observations: Alphabet, events: int, bins: int | None, accepted: Collection[str]
) -> None:
    if bins and not observations.is_binned:
        log.warning(
            "--bins has no effect: no observation column holds only numbers, with more than %d "
            "distinct ones.",
            bins,
        )
    if observations.distinct_share > _NEARLY_UNIQUE and events >= _EVENTS_TO_JUDGE_UNIQUENESS:
        said = (
            f"The observations are nearly unique ({observations.distinct_share:.0%} are distinct), "
            "so this is probably the wrong column."
        )
        remedy = Remedy("Choose another with --observation, or group numbers with --bins")
        report([Finding("unique-symbols", said, (remedy,))], accepted)
    report([near_twins(observations, "The symbols")], accepted)
    if observations.pooled:
        log.info(
            "Keeping the %s commonest symbols, and pooling at least %s rarer ones as other "
            "(--max-symbols).",
            f"{observations.size:,}",
            f"{observations.pooled:,}",
        )


def near_twins(observations: Alphabet, subject: str) -> Finding | None:
    """Two words that look like slips of typing. Among many symbols such pairs are normal."""
    seen: dict[str, str] = {}
    for code in range(observations.size if observations.size <= _SYMBOLS_TO_PROOFREAD else 0):
        if isinstance(value := observations.value_of(code), str):
            folded = loosely(value)
            if len(folded) > 1 and seen.setdefault(folded, value) != value:
                said = (
                    f"{subject} {seen[folded]!r} and {value!r} differ only in case, spacing or "
                    "punctuation, and are kept apart."
                )
                remedy = Remedy("If they mean the same, spell them alike")
                return Finding("near-twins", said, (remedy,), is_small=True)
    return None
