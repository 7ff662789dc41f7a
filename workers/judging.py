"""The night's drift, and whether a new model may be served."""

import math
from dataclasses import dataclass
from typing import Any

from spectrail.storage.groups import Ref
from spectrail.workers import measuring
from spectrail.workers.job import Job
from spectrail.workers.models import Trial, read_model, read_trial

FEWEST_TO_JUDGE = 200  # events or rows
BROKEN_SHARE = 0.5


@dataclass(frozen=True)
class Counts:
    events: int
    unknown: float
    nulls: int

    @property
    def unknown_share(self) -> float:
        return self.unknown / max(self.events, 1)

    @property
    def null_share(self) -> float:
        return self.nulls / max(self.events + self.nulls, 1)


@dataclass(frozen=True)
class Incumbent:
    """The served version, and the data that has come since the last solve."""

    version: int
    model: Ref
    trial: Ref
    loss: float | None
    usual: Counts  # of the log that it was built from
    night: Counts


def broken_by_counts(night: Counts, usual: Counts) -> str | None:
    if min(night.events + night.nulls, usual.events) < FEWEST_TO_JUDGE:
        return None
    for what, share, usual_share in (
        ("is null", night.null_share, usual.null_share),
        ("has values that the model does not know", night.unknown_share, usual.unknown_share),
    ):
        if share > max(BROKEN_SHARE, usual_share + 0.3):
            return f"{share:.0%} of the new data {what}, against {usual_share:.0%} as a rule"
    return None


def judge(
    job: Job, incumbent: Incumbent, new: Any, fresh: Any
) -> tuple[dict[str, Any] | None, str | None]:
    """The drift on the `fresh` items, and any reason to hold back the `new` trial predictor."""
    served, coder = read_model(job.open(incumbent.model))
    trial = read_trial(job.open(incumbent.trial))
    drift: dict[str, Any] | None = None
    reason = broken_by_counts(incumbent.night, incumbent.usual)
    if incumbent.night.events:
        fresh = measuring.bounded(fresh)
        recoded = measuring.translated(fresh, job.coder, coder)
        unknown = measuring.unknown(recoded, coder)
        # The counts were made under the new basis, which may know more than the served model.
        learnt_since = (unknown & ~measuring.unknown(fresh, job.coder)).sum() / max(unknown.size, 1)
        drift = {
            "events": incumbent.night.events,
            "loss": measuring.losses(served, coder, recoded).mean,
            "usual_loss": incumbent.loss,
            "unknown_share": min(incumbent.night.unknown_share + float(learnt_since), 1.0),
        }
        if learnt_since + incumbent.night.unknown_share < incumbent.usual.unknown_share + 0.02:
            # Only then: after a symbol that it does not know, any model is lost for a while.
            known = measuring.losses(served, coder, recoded, unknown)
            reason = reason or _unlike_usual(job, known, incumbent)
        reason = reason or _stuck(fresh, trial)
    # New symbols rightly take probability from the old ones.
    excused = 3 * max(drift["unknown_share"] - incumbent.usual.unknown_share, 0) if drift else 0
    return drift, reason or _clearly_worse(job, new, trial, coder, incumbent.version, excused)


def _unlike_usual(job: Job, known: measuring.Losses, incumbent: Incumbent) -> str | None:
    if incumbent.loss is None or known.mean is None:
        return None
    if min(known.scored.sum(), incumbent.usual.events // 10) < FEWEST_TO_JUDGE:
        return None
    if known.mean - 4 * known.standard_error < 1.5 * incumbent.loss + 0.2:
        return None
    return (
        f"the served model scores {_shown(job, known.mean)} on the new data, against "
        f"{_shown(job, incumbent.loss)} as a rule"
    )


def _stuck(fresh: Any, trial: Trial) -> str | None:
    if min(fresh.scored, trial.held_out.scored) < FEWEST_TO_JUDGE:
        return None
    now, usual = measuring.sameness(fresh), measuring.sameness(trial.held_out)
    if now < 0.95 or 1 - now > (1 - usual) / 8 or usual > 0.97:
        return None
    return f"{now:.0%} of the new data repeats one value, against {usual:.0%} as a rule"


def _clearly_worse(
    job: Job, new: Any, trial: Trial, coder: Any, version: int, excused: float
) -> str | None:
    """Compare on the served version's held-out items, which neither predictor was fitted on."""
    earlier = measuring.bounded(trial.held_out)
    recoded = measuring.translated(earlier, coder, job.coder)
    skipped, skipped_now = measuring.unknown(earlier, coder), measuring.unknown(recoded, job.coder)
    if earlier.scored < FEWEST_TO_JUDGE or skipped.shape != skipped_now.shape:
        return None
    before = measuring.losses(trial.predictor, coder, earlier, skipped | skipped_now)
    after = measuring.losses(new, job.coder, recoded, skipped | skipped_now)
    if before.mean is None or after.mean is None:
        return None
    error = measuring.Losses(after.nats - before.nats, before.scored).standard_error
    if after.mean - before.mean - excused <= max(0.05 * before.mean, 0.035, 3 * error):
        return None
    return (
        f"it scores {_shown(job, after.mean)} on earlier held-out data, where version {version} "
        f"scores {_shown(job, before.mean)}"
    )


def _shown(job: Job, nats: float) -> str:
    is_tree = job.family.name == "tree"
    return f"{nats:.3f} nats per row" if is_tree else f"{nats / math.log(2):.3f} bits per event"
