"""The night's drift, and whether a new model may be served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.solver.core.calibration import Calibration
from spectrail.workers.fit.alarms import FALSE_ALARM_RATE, Alarms, Limit, Night
from spectrail.workers.fit.stored import StoredVersion, Trial
from spectrail.workers.task.family import Losses, Measure, Scorer
from spectrail.workers.task.job import Job
from spectrail.workers.task.receipts import Counts

FEWEST_TO_JUDGE = 200  # events or rows
FEWEST_FOR_A_SHARE = 10  # held-out items; a scale of fewer flags many ordinary ones
MOST_COMPARED = 50_000  # which show the differences that hold a version back many times over
# The rules of docs/reference/builds.md. A hold stops a nightly job, so each margin is wide enough
# that only a broken night should pass it.
BROKEN_SHARE, BROKEN_RISE = 0.5, 0.3  # null or unknown: most of the night, and far above the usual
DRIFT_TIMES, DRIFT_NATS = 1.5, 0.2  # over the usual loss; the nats protect a log of very low loss
# Of the events, and over the usual share. A forecast soon follows a sensor's new level, so even a
# change of unit makes only a quarter of them strange.
STRANGE_SHARE, STRANGE_TIMES = 0.1, 5
STUCK_SHARE = 0.95  # of the night that is one value
WORSE_SHARE, WORSE_NATS = 0.05, 0.035  # over the served model's loss; the second is 0.05 bits


@dataclass(frozen=True)
class Incumbent:
    """The served version, and the data that has come since the last solve."""

    version: int
    loss: float | None
    usual: Counts  # of the log that it was built from
    night: Counts
    days: Sequence[Counts]  # parts of the night, which are judged singly
    watched: Sequence[Night]  # tonight, and then any earlier nights that caused a hold
    most_flagged: Limit


def broken_by_counts(days: Sequence[Counts], usual: Counts) -> str | None:
    for day in (d for d in days if min(d.events + d.nulls, usual.events) >= FEWEST_TO_JUDGE):
        for what, share, usual_share in (
            ("is null", day.null_share, usual.null_share),
            ("has values that the model does not know", day.unknown_share, usual.unknown_share),
        ):
            if share > max(BROKEN_SHARE, usual_share + BROKEN_RISE):
                return (
                    f"{share:.0%} of a night's new data {what}, against {usual_share:.0%} as a rule"
                )
    return None


class Judge:
    def __init__(
        self,
        job: Job,
        coder: Any,
        incumbent: Incumbent,
        version: StoredVersion,
        fresh: Any,
        items_of: Callable[[frozenset[str]], Any],
    ) -> None:
        """`fresh` holds the sampled items that draw on the night's files, in the new `coder`."""
        self._new_coder = coder
        self._job, self._incumbent, self._fresh = job, incumbent, fresh
        self._measure = measure = job.family.measure
        (served, self._coder), self._trial = version.model, version.trial
        recoded = measure.translated(fresh, coder, self._coder)
        unknown = measure.unknown(recoded, self._coder)
        # The night was counted under the newest basis, which may know more than the served model.
        still, learnt_since = measure.unknown(fresh, coder), 0.0
        if unknown.shape == still.shape:  # a rebase may change a table's columns
            learnt_since = (unknown & ~still).sum() / max(unknown.size, 1)
        self._unknown_share = min(incumbent.night.unknown_share + float(learnt_since), 1.0)
        self._novelty = max(self._unknown_share - incumbent.usual.unknown_share, 0)
        self._strange = measure.strange_share(served, recoded)
        losses = measure.scorer(served, self._coder, recoded)
        self._loss, self._known = losses(None).mean, losses(unknown)
        scale = Calibration.from_json(version.group.meta["info"]["calibration"])

        def evidence_of(items: Any) -> Any:
            items = measure.translated(items, coder, self._coder)
            return measure.as_scored(served, self._coder, items)

        self._alarms = [
            Alarms.of(n, items_of(n.files), evidence_of, scale) for n in incumbent.watched
        ]

    @property
    def suspect(self) -> list[list[int]]:
        nights, most = self._incumbent.watched, self._incumbent.most_flagged
        pairs = zip(nights, self._alarms, strict=True)
        return [each for night, seen in pairs if seen.exceeds(most) for each in night.generations]

    @property
    def drift(self) -> dict[str, Any] | None:
        if not self._incumbent.night.events:
            return None
        tonight = self._alarms[0]
        return {
            "events": self._incumbent.night.events,
            "loss": self._loss,
            "usual_loss": self._incumbent.loss,
            "unknown_share": self._unknown_share,
            "flagged_share": tonight.share if tonight.held_out >= FEWEST_FOR_A_SHARE else None,
        }

    def reason_to_hold_back(self, new: Trial) -> str | None:
        night, usual = self._incumbent.night, self._incumbent.usual
        as_served = Counts(night.events, self._unknown_share * night.events, night.nulls)
        reason = broken_by_counts(self._incumbent.days, usual) or broken_by_counts(
            [as_served], usual
        )
        # A small night may be one bot, and can do the model little harm.
        if night.events >= min(5 * FEWEST_TO_JUDGE, usual.events // 10):
            reason = reason or self._blank() or self._unlike_usual() or self._stuck()
        reason = reason or self._too_many_flags() or self._strange_fields()
        return reason or self._clearly_worse(new)

    def _strange_fields(self) -> str | None:
        """A long series has too few stretches in a night for its flags to show a broken sensor."""
        events = min(self._incumbent.night.events, self._fresh.scored)
        if events < FEWEST_TO_JUDGE:
            return None
        # Stretches that grew also have old events, which are seldom strange.
        now = min(self._strange * self._fresh.scored / events, 1)
        if now <= STRANGE_SHARE:
            return None
        usual = self._measure.strange_share(self._trial.predictor, self._trial.held_out)
        if now <= STRANGE_TIMES * usual * self._fresh.scored / events:
            return None
        return (
            f"{now:.0%} of the new events have a field far from what the served model expects, "
            f"against {usual:.0%} as a rule; `score` names it"
        )

    def _too_many_flags(self) -> str | None:
        most = self._incumbent.most_flagged
        for alarms, what in zip(self._alarms, ("the new", "an earlier night's"), strict=False):
            if alarms.exceeds(most):
                return (
                    f"the served model flags {alarms.share:.1%} of {what} data at a false-alarm "
                    f"rate of {FALSE_ALARM_RATE:g}, and --max-flagged is {most.share:.2g}; "
                    "--exclude can leave flagged episodes out"
                )
        return None

    @cached_property
    def _usual(self) -> float | None:
        """The held-out loss on the scale of `_known`, which a version's own density is not."""
        if self._incumbent.loss is None:
            return None
        return self._tried.losses(np.zeros_like(self._tried.unknown)).mean

    @cached_property
    def _tried(self) -> "_Tried":
        return _Tried(self._measure, self._trial, self._coder)

    def _scores_over(self, times: float, plus: float) -> bool:
        """Whether the served model does surely that much worse than usual on the new data."""
        known, usual = self._known, self._usual
        if usual is None or known.mean is None:
            return False
        return known.mean - 4 * known.standard_error > times * usual + plus

    def _unlike_usual(self) -> str | None:
        is_enough = (
            min(self._known.scored.sum(), self._incumbent.usual.events // 10) >= FEWEST_TO_JUDGE
        )
        # After a symbol that it does not know, any model is lost for a while.
        if not is_enough or self._novelty > 0.02 or not self._scores_over(DRIFT_TIMES, DRIFT_NATS):
            return None
        return (
            f"the served model scores {self._shown(self._known.mean)} on the new data, against "
            f"{self._shown(self._usual)} as a rule"
        )

    def _blank(self) -> str | None:
        if len(self._fresh) < FEWEST_TO_JUDGE or not len(self._trial.held_out):
            return None
        now, usual = map(self._measure.blank_share, (self._fresh, self._trial.held_out))
        if now <= max(BROKEN_SHARE, usual + BROKEN_RISE):
            return None
        return f"{now:.0%} of the new data's cells are null, against {usual:.0%} as a rule"

    def _stuck(self) -> str | None:
        if min(self._fresh.scored, self._trial.held_out.scored) < FEWEST_TO_JUDGE:
            return None
        now, usual = map(self._measure.sameness, (self._fresh, self._trial.held_out))
        if now < STUCK_SHARE or 1 - now > (1 - usual) / 8 or usual > 0.97:
            return None
        return f"{now:.0%} of the new data repeats one value, against {usual:.0%} as a rule"

    def _clearly_worse(self, new: Trial) -> str | None:
        """Compare on the served version's held-out items, which neither trial was fitted on."""
        compared = self._tried.against(new.predictor, self._new_coder)
        if compared is None:
            return None
        before, after, error = compared
        excused = 3 * self._novelty  # new symbols rightly take probability from the old ones
        if after - before - excused <= max(WORSE_SHARE * before, WORSE_NATS, 3 * error):
            return None
        # If the new data is as usual, the earlier data may be the bad part, since removed.
        today = _Tried(self._measure, new, self._new_coder).against(
            self._trial.predictor, self._coder
        )
        if today and today[0] <= today[1] and not self._scores_over(1 + WORSE_SHARE, 0):
            return None
        return (
            f"it scores {self._shown(after)} on earlier held-out data, where version "
            f"{self._incumbent.version} scores {self._shown(before)}"
        )

    def _shown(self, nats: Any) -> str:
        return self._job.family.terms.loss(nats)


class _Tried:
    """A trial, on some of its held-out items."""

    def __init__(self, measure: Measure, trial: Trial, coder: Any) -> None:
        self._measure, self._predictor, self._coder = measure, trial.predictor, coder
        items = measure.bounded(trial.held_out)
        self._items = items.take(np.arange(len(items)) * items.scored < MOST_COMPARED * len(items))
        self.unknown = measure.unknown(self._items, coder)

    @cached_property
    def losses(self) -> Scorer:
        return self._measure.scorer(self._predictor, self._coder, self._items)

    def against(self, other: Any, its_coder: Any) -> tuple[float, float, float] | None:
        """Its loss, another predictor's, and the difference's error."""
        recoded = self._measure.translated(self._items, self._coder, its_coder)
        unknown = self._measure.unknown(recoded, its_coder)
        if self._items.scored < FEWEST_TO_JUDGE or unknown.shape != self.unknown.shape:
            return None
        unknown = unknown | self.unknown
        ours, theirs = (
            self.losses(unknown),
            self._measure.scorer(other, its_coder, recoded)(unknown),
        )
        if ours.mean is None or theirs.mean is None:
            return None
        error = Losses(theirs.nats - ours.nats, ours.scored).standard_error
        return ours.mean, theirs.mean, error
