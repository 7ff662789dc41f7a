"""What may be asked, within which limits, and the answers in the shapes that `--json` prints."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from spectrail.data.symbols.alphabet import OTHER
from spectrail.errors import InputError
from spectrail.models.answers import (
    LEVELS,
    cells_json,
    duration_json,
    episode_json,
    forecast_json,
    next_json,
)

MOST_BYTES = 1 << 20  # of a body
MOST_EVENTS = 10_000  # in a history, and symbols in `exclude` or `only`
MOST_TOP = 1_000  # symbols in an answer, which then stays under about 100 kB
MOST_AHEAD = 100  # steps; each is work that one request can make the server do
MOST_FORECAST_AHEAD = 1_000  # a week of ten-minute readings, in a few seconds
MOST_WITHIN = 10_000  # steps, as many as a history may have
MOST_TARGETS = 1_000  # symbols in one goal, as many as an answer may list
PLAIN_EVENTS = 100  # a longer history would hold up the event loop, so it goes to a thread
PLAIN_SYMBOLS = 1_000  # and so does a larger model, whose cost grows with them

Whole = Annotated[StrictInt, Field(gt=-(2**128), lt=2**128)]  # any id, and no float overflows
Scalar = StrictStr | Whole | StrictBool | Annotated[StrictFloat, Field(allow_inf_nan=False)]
Symbol = Scalar | Annotated[list[Scalar | None], Field(max_length=16)]
Record = Annotated[dict[str, Scalar | None], Field(max_length=1_000)]
Event = Scalar | Annotated[list[Symbol | None], Field(max_length=16)] | Record
Symbols = Annotated[list[Symbol], Field(max_length=MOST_EVENTS)]
Top = Annotated[StrictInt, Field(ge=1, le=MOST_TOP)]
Cells = Annotated[dict[str, Scalar | None], Field(max_length=MOST_EVENTS)]
Now = Annotated[Scalar | None, Field(description="The episode has been silent until then.")]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")
    for_trees: ClassVar[frozenset[str]] = frozenset()  # the keys that a tree model takes

    history: Annotated[list[Event], Field(max_length=MOST_EVENTS)] = []

    def answer(self, model: Any) -> dict[str, Any]:
        is_tree = model.family == "tree"
        if is_tree and not self.for_trees:
            raise InputError("This is a tree model. Ask /predict or /score, with `given`.")
        given = self.model_fields_set
        if wrong := (given - self.for_trees if is_tree else given & {"given", "targets"}):
            raise InputError(f"This is a {model.family} model, which takes no `{min(wrong)}`.")
        return self._of_row(model) if is_tree else self._of_episode(model)

    def _of_episode(self, model: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _of_row(self, model: Any) -> dict[str, Any]:
        raise NotImplementedError


class TimedQuestion(Question):
    times: Annotated[list[Scalar | None], Field(max_length=MOST_EVENTS)] | None = None
    attributes: Cells | None = None

    @property
    def known(self) -> dict[str, Any]:
        given = {"times": self.times, "attributes": self.attributes}
        return {name: value for name, value in given.items() if value is not None}

    def tracker(self, model: Any) -> Any:
        return model.track(self.history, **self.known)


class PredictQuestion(TimedQuestion):
    """What comes next. For a tree model, what the other cells of a row hold."""

    for_trees = frozenset({"given", "targets", "top"})

    top: Top | None = None
    ahead: Annotated[StrictInt, Field(ge=1, le=MOST_AHEAD)] = 1
    action: Scalar | None = None
    now: Now = None
    given: Cells | None = None
    targets: Annotated[list[str], Field(max_length=MOST_EVENTS)] | None = None

    def _of_episode(self, model: Any) -> dict[str, Any]:
        tracker, top = self.tracker(model), self.top or MOST_TOP
        is_next = self.ahead == 1 and self.action is None
        duration = duration_json(model, tracker, "time_to_next", self.now) if is_next else {}
        chances = tracker.chances(self.ahead, self.action, self.now)
        listed = model.shared.book.named(chances, top + 1)  # of which one may be other
        return (
            next_json(listed | {OTHER: model.shared.book.chance_of_other(chances)}, top) | duration
        )

    def is_plain(self, model: Any) -> bool:
        """Whether it is so little work that it may join a batch on the event loop."""
        return (
            model.family == "sequence"
            and self.model_fields_set <= {"history", "top"}
            and len(self.history) <= PLAIN_EVENTS
            and model.contents.coder.n_symbols <= PLAIN_SYMBOLS
            and not any(isinstance(event, dict) for event in self.history)
            and not model.contents.predictor.symbols.ranks_candidates
            and not model.contents.layout.time
        )

    def _of_row(self, model: Any) -> dict[str, Any]:
        columns, quantiles = model.predict_with_quantiles(self.given, self.targets, LEVELS)
        return cells_json(columns, quantiles, self.top)


class ForecastQuestion(TimedQuestion):
    """Each field of an event to come, given that the episode goes on."""

    ahead: Annotated[StrictInt, Field(ge=1, le=MOST_FORECAST_AHEAD)] = 1
    top: Top | None = None

    def _of_episode(self, model: Any) -> dict[str, Any]:
        return forecast_json(self.tracker(model).forecast(self.ahead), self.top)


class RecommendQuestion(TimedQuestion):
    """The likeliest next symbols, without the end or other."""

    top: Top = 20
    exclude: Symbols = []
    only: Symbols | None = None

    def _of_episode(self, model: Any) -> dict[str, Any]:
        listed = self.tracker(model).recommend(self.top, self.exclude, self.only)
        return {"next": [{"symbol": symbol, "probability": p} for symbol, p in listed]}


class ReachQuestion(TimedQuestion):
    """The chance of a symbol, or of any in a list, and the events left."""

    symbol: Scalar | Annotated[list[Symbol], Field(max_length=MOST_TARGETS)] | None = None
    within: (
        Annotated[StrictInt, Field(ge=0, le=MOST_WITHIN)]
        | Annotated[str, Field(max_length=40, pattern=r"[A-Za-z]$")]
        | None
    ) = None
    action: Scalar | None = None
    precise: StrictBool = False
    now: Now = None
    expected_steps: Annotated[StrictBool, Field(description="False leaves it out.")] = True

    def _of_episode(self, model: Any) -> dict[str, Any]:
        if self.symbol is None and (self.within is not None or self.action is not None):
            raise InputError("`within` and `action` need a `symbol` to reach.")
        tracker, chance, steps = self.tracker(model), None, None
        if self.symbol is not None:
            how = {"action": self.action, "precise": self.precise, "now": self.now}
            chance = tracker.reach(self.symbol, self.within, **how)
        if self.expected_steps and (chance is None or model.contents.predictor.codes.has_end):
            steps = tracker.expected_steps(now=self.now)
        duration = duration_json(model, tracker, "time_left", self.now)
        return {"probability": chance, "within": self.within, "expected_steps": steps} | duration


class ScoreQuestion(TimedQuestion):
    """How likely and how strange an episode is, or a table's row. `end` is false if it goes on."""

    for_trees = frozenset({"given"})

    end: StrictBool = True
    given: Cells | None = None

    def _of_episode(self, model: Any) -> dict[str, Any]:
        return episode_json(model, self.history, self.end, **self.known)

    def _of_row(self, model: Any) -> dict[str, Any]:
        return model.score_row(self.given or {})


class ActQuestion(Question):
    """The best action after a history of (action, observation) pairs."""

    discount: Annotated[float, Field(ge=0, le=0.999, strict=True)] = 0.95

    def _of_episode(self, model: Any) -> dict[str, Any]:
        return model.plan(self.discount).describe(self.history)


QUESTIONS: dict[str, type[Question]] = {
    "predict": PredictQuestion,
    "forecast": ForecastQuestion,
    "recommend": RecommendQuestion,
    "reach": ReachQuestion,
    "score": ScoreQuestion,
    "act": ActQuestion,
}
