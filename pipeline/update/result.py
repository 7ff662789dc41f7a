"""What a build reports."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class BuildResult:
    """What a build did. Its attributes are the keys that `spectrail build --json` prints.

    `held_back` is None, or the reason why the new version is not served. Losses are held-out nats
    per event or per row. `to_json()` gives it all as a dict.
    """

    family: str
    served_version: int | None = None
    latest_version: int | None = None
    held_back: str | None = None  # the reason; the command then exits with 3
    files: int = 0
    events: int = 0
    episodes: int = 0
    nulls: int = 0
    unknown_share: float = 0.0
    skipped_files: Sequence[str] = ()
    digest: str | None = None
    sketch: str | None = None
    events_read: int = 0
    events_resumed: int = 0  # taken from the receipts of an interrupted build
    events_removed: int = 0
    seconds: dict[str, float] | None = None
    rebased: str | None = None  # the reason
    solved: bool = False  # this run made the latest version
    loss: float | None = None
    baseline_loss: float | None = None
    drift: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None  # of a dry run
    figures: dict[str, Any] | None = None  # beside `loss`: what pooling hides, and Kneser-Ney
    warnings: Sequence[str] = ()

    running: int = 0  # of the episodes, by --idle or --end-symbol
    idle: str | None = None  # as given, or as inferred if many were running
    warm_since: int | None = None  # the freshly solved version that this run's goes back to
    solved_afresh: str | None = None  # the reason, if it could otherwise have been warm
    store: str | None = field(default=None, compare=False, repr=False)  # for the picture alone

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "store"}

    def _repr_html_(self) -> str:
        from spectrail.reports.card import result_html

        return result_html(self)
