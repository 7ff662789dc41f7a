"""The columns of `score` about what lies ahead of each episode, from its last state."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays
from spectrail.solver.forecast import times
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.families.sequence.symbols import Symbols
from spectrail.workers.scores.parts import Output

Columns = dict[str, pa.Array]


@dataclass
class Outlook:
    """Takes the last states of one stretch's episodes as they come, since states are large."""

    predictor: Predictor
    symbols: Symbols
    output: Output
    lists_end: bool  # among the likeliest
    is_over: np.ndarray  # by episode: known to have ended, so that nothing lies ahead
    _parts: list[Columns] = field(default_factory=list)

    @property
    def is_wanted(self) -> bool:
        output = self.output
        looks_ahead = output.target or output.steps_left or self.predictor.time_left
        return bool(output.top or output.states or looks_ahead) and not output.events

    def add(self, states: np.ndarray, numbers: np.ndarray) -> None:
        """For the episodes with these numbers."""
        for first in range(0, len(states), step := self.predictor.states_at_once):
            some = slice(first, first + step)
            ahead = self._far_future(states[some], ~self.is_over[numbers[some]])
            self._parts.append(self._next_and_state(states[some]) | ahead)

    def columns(self, rows: np.ndarray) -> Columns:
        """For these of the states that were added."""
        return {
            name: pa.concat_arrays([part[name] for part in self._parts]).take(
                arrays.from_numpy(rows)
            )
            for name in (self._parts[0] if self._parts else ())
        }

    def _next_and_state(self, states: np.ndarray) -> Columns:
        columns, output = {}, self.output
        if output.top:
            codes, chances = self.predictor.next(states).top(output.top, self.lists_end)
            columns["next"] = _lists(self.symbols.of(codes.ravel()), len(codes))
            columns["next_probability"] = _lists(arrays.from_numpy(chances.ravel()), len(codes))
        if output.states:
            vectors = self.predictor.symbols.vectors(states)
            vectors = vectors if output.alignment is None else vectors @ output.alignment
            columns["state"] = _lists(arrays.from_numpy(vectors.astype("f4").ravel()), len(vectors))
        return columns

    def _far_future(self, states: np.ndarray, is_open: np.ndarray) -> Columns:
        predictor, target = self.predictor, self.output.target
        questions = {"expected_steps": self.output.steps_left} if self.output.steps_left else {}
        if target:
            questions = dict(zip(("reach", "expected_steps"), target.questions(), strict=False))
        names = [*questions, *["time_left"] * bool(predictor.time_left)]
        values = {name: np.zeros(len(states)) for name in names}
        if names and is_open.any():
            situation = predictor.situation(states[is_open])
            silence = np.nan_to_num(self.output.now - predictor.now(situation.states)).clip(0)
            if questions:
                following = times.after_silence(situation, silence)
                for name, question in questions.items():
                    values[name][is_open] = question(situation, following)
            if predictor.time_left:
                values["time_left"][is_open] = times.time_left(situation, silence).mean()
        columns = {name: arrays.from_numpy(each) for name, each in values.items()}
        if target and not predictor.codes.has_end:
            columns["expected_steps"] = pa.nulls(len(states), pa.float64())
        return columns


def _lists(values: pa.Array, rows: int) -> pa.Array:
    offsets = np.arange(rows + 1, dtype=np.int32) * (len(values) // rows)
    return pa.ListArray.from_arrays(arrays.from_numpy(offsets), values)
