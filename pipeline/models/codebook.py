"""A sequence model's codes for the events, actions and targets that users give, and back."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.patterns import matching_codes
from spectrail.data.values.canonical import canonical, is_null
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError, some
from spectrail.models import covariates
from spectrail.models.arguments import check_count, listed
from spectrail.models.records import History, Records
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.columns import TIME, attribute_column
from spectrail.solver.core.episodes import Episodes

logger = logging.getLogger("spectrail")

HARDLY_TRIED = 0.02  # an action's share of a situation; less where there are many actions
_NO_SYMBOLS = list | tuple | dict | np.ndarray
_FEWEST_TO_PARTITION = 500  # chances, below which a whole sort is quicker


class Codebook:
    def __init__(self, coder: EventCoder, layout: Layout, codes: Codes) -> None:
        self._coder, self._layout, self._codes = coder, layout, codes
        self.other = coder.observations.size  # the observation
        self.records = Records(coder, layout)

    @cached_property
    def outcomes(self) -> list[Any]:
        """What each entry of a distribution over observations stands for."""
        known = self._coder.observations
        return [*known.values, OTHER, None]

    @property
    def symbols(self) -> list[Any]:
        return self.outcomes[:-2]

    @property
    def actions(self) -> list[Any]:
        known = self._coder.actions
        return [] if known is None else [known.value_of(code) for code in range(known.size)]

    def episode(
        self,
        history: History,
        end: bool,
        times: Any,
        attributes: Any = None,
        after: float | None = None,
    ) -> Episodes:
        """From its start, or `after` an event at that time. With `end`, it is over."""
        events, when = history.events, None
        if (times := history.times if times is None else times) is not None:
            before = math.nan if after is None else after
            when = self.time_values(self._listed_times(times, len(events)), before)
        codes = [self.code(event, after is None and not step) for step, event in enumerate(events)]
        episode = self.coded_episode(np.array(codes, np.int32), end, when)
        given = self.attribute_codes(attributes).items()
        columns = {attribute_column(n): np.full(len(events), code, np.uint8) for n, code in given}
        return replace(episode, events={**episode.events, **history.columns, **columns})

    def coded_episode(self, symbols: np.ndarray, end: bool, times: np.ndarray | None) -> Episodes:
        episode = Episodes.whole(symbols, np.array([0, len(symbols)]), end and self._codes.has_end)
        return episode if times is None else replace(episode, events={TIME: times})

    def time_values(self, times: list[Any], before: float = math.nan) -> np.ndarray:
        """In the unit of the gaps. If they are the order, none may come before the one before."""
        values = []
        for time in times:
            values.append(covariates.time_value(time, self._layout))
            if values[-1] < before and self._layout.time == self._layout.order:
                raise InputError(
                    f"The time {time!r:.60} is earlier than that of the event before. Give the "
                    "events in order."
                )
            before = values[-1]
        return np.array(values, float)

    def attribute_codes(self, attributes: Any) -> dict[int, int]:
        return {} if attributes is None else covariates.attribute_codes(attributes, self._coder)

    def new_events(self, events: list[Any], codes: np.ndarray) -> np.ndarray:
        """The places of the symbols that the log never had, not even as rare ones."""
        unknown = np.flatnonzero(self._coder.unknown(codes)).tolist()
        return np.array(
            [at for at in unknown if self._is_new(self.observation(events[at]))], np.int64
        )

    def observation(self, event: Any) -> Any:
        return event if self._coder.actions is None else event[1]

    def named(self, chances: np.ndarray, top: int | None = None) -> dict[Any, float]:
        """A distribution over the outcomes, by observation and likeliest first."""
        if self._codes.has_actions:
            chances = np.append(
                chances[:-1].reshape(-1, self._codes.stride).sum(axis=0), chances[-1]
            )
        chances = chances if self._codes.has_end else chances[:-1]
        if top is not None:
            check_count("top", top)
        if top is None or _FEWEST_TO_PARTITION + 4 * top > len(chances):
            order = (-chances).argsort(kind="stable")[:top]
        else:
            places = np.flatnonzero(chances >= np.partition(chances, -top)[-top])
            order = places[(-chances[places]).argsort(kind="stable")[:top]]
        names, values = self._names.take(order).tolist(), chances.take(order).tolist()
        return dict(zip(names, values, strict=True))

    @cached_property
    def _names(self) -> np.ndarray:
        return np.fromiter(self.outcomes, object)

    def chance_of_other(self, chances: np.ndarray) -> float:
        return float(chances[self.other : -1 : self._codes.stride].sum())

    def check_within(self, within: int | None) -> None:
        if within is None:
            self.need_ends("Say how far to look with `within` (--within)")
        else:
            check_count("within", within, least=0)

    def need_ends(self, fix: str) -> None:
        if not self._codes.has_end:
            raise InputError(f"This model was built with --ends open, so it knows no end. {fix}.")

    def warn_if_untried(self, action: int, share: float, step: int = 1) -> None:
        known = self._coder.actions
        assert known is not None
        # Code `size` is no action at all, or one that was warned of when it was coded.
        if action < known.size and share < min(HARDLY_TRIED, 0.1 / known.size):
            logger.warning(
                "The log hardly ever tried the action %r in this situation (%s%.2g%% of the time), "
                "so what follows it is a guess.",
                known.value_of(action),
                f"step {step}: " if step > 1 else "",
                100 * share,
            )

    def _is_new(self, symbol: Any) -> bool:
        from spectrail.data.values import arrays

        known = self._coder.observations
        if symbol is OTHER:
            return False
        parts = [symbol] if known.width == 1 else symbol
        return bool(
            known.is_new(
                [arrays.from_texts([None if is_null(p) else canonical(p)]) for p in parts]
            )[0]
        )

    def _listed_times(self, times: Iterable[Any], count: int) -> list[Any]:
        covariates.need_time(self._layout, "`times` (--times)")
        # NumPy would list its nanoseconds as bare integers.
        given = (
            list(times) if isinstance(times, np.ndarray) and times.ndim else listed(times, "times")
        )
        if len(given) != count:
            raise InputError(
                f"`times` must have a time for each of the history's {count:,} events, not "
                f"{len(given):,}. Give None for one that is not known."
            )
        return given

    def codes(self, history: Iterable[Any], starts: bool = True) -> list[int]:
        events = self.records.read(history).events
        return [self.code(event, first=starts and not step) for step, event in enumerate(events)]

    def code(self, event: Any, first: bool) -> int:
        coder = self._coder
        if coder.actions is None:
            return self.observation_code(event)
        if not isinstance(event, tuple | list) or len(event) != 2:
            raise InputError(
                f"This model has actions, so each event is an (action, observation) pair, "
                f"not {event!r}."
            )
        action, observation = event
        if first and coder.timing == "after" and action is not None:
            logger.warning(
                "The first pair's action is ignored. A pair holds the action taken before its "
                "observation, and with --action-timing after there is none at first: pass None."
            )
            action = None
        chosen = coder.actions.size if action is None else coder.actions.code_of(action)
        return chosen * coder.stride + self.observation_code(observation)

    def observation_code(self, symbol: Any) -> int:
        known = self._coder.observations
        if known.width == 1 and isinstance(symbol, _NO_SYMBOLS):
            raise InputError(
                f"A history is one episode's symbols, and {symbol!r:.60} is no symbol. Ask about "
                "one episode at a time, or use `spectrail.score` for many."
            )
        if symbol is None:
            raise InputError("None stands for the end of an episode, and is not a symbol.")
        if symbol is OTHER:
            return known.size
        return known.code_of(tuple(symbol) if isinstance(symbol, list) else symbol)

    def event(self, code: int) -> Any:
        action, observation = divmod(code, self._coder.stride)
        known = self._coder.actions
        if known is None:
            return self.outcomes[code]
        return known.value_of(action) if action < known.size else None, self.outcomes[observation]

    def action_codes(self, actions: list[Any], first: bool) -> list[int]:
        known = self._coder.actions
        if known is None:
            raise InputError("This model has no actions. Build it with --action COLUMN.")
        plan = [known.size if action is None else known.code_of(action) for action in actions]
        for action in {
            a: None for a, code in zip(actions, plan, strict=True) if code == known.size
        }:
            if action is not None:
                logger.warning(
                    "The log never or hardly ever tried the action %r, so what follows it is a "
                    "guess. Its actions are %s.",
                    action,
                    some(self.actions),
                )
        if plan and first and self._coder.timing == "after":
            if plan[0] != known.size:
                logger.warning("The first observation comes before any action, and ignores it.")
            plan[0] = known.size
        return plan

    def targets(self, symbol: Any) -> tuple[int, ...]:
        """The sorted observations that a symbol, a pattern, or a list of them stands for."""
        targets: set[int] = set()
        for target in symbol if isinstance(symbol, list | set | frozenset) else [symbol]:
            if (fitting := matching_codes(target, self._coder.observations)) is not None:
                if not fitting:
                    raise InputError(
                        f"No symbol that the model knows fits {target!r}. They are like "
                        f"{self.outcomes[0]!r}."
                    )
                targets.update(fitting)
                continue
            if (code := self.observation_code(target)) == self.other and target is not OTHER:
                raise InputError(
                    f"The model does not know the symbol {target!r}, which was rare or absent in "
                    f"the log. It knows {some(self.symbols)}."
                )
            targets.add(code)
        return tuple(sorted(targets))
