"""All that a loaded model consists of. Reports, scores and the server read it; users need not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from spectrail.data.values.layout import Layout
from spectrail.solver.core.calibration import Calibration
from spectrail.solver.core.contracts import Packable, Packed
from spectrail.storage.permissions import OPEN

Fitted = TypeVar("Fitted", bound=Packable, covariant=True)
Coder = TypeVar("Coder", covariant=True)


@dataclass(frozen=True, eq=False)
class Contents(Generic[Fitted, Coder]):
    predictor: Fitted
    coder: Coder  # the log's values to the predictor's codes
    layout: Layout  # of the log that it was built from
    stored: Packed  # as `export` writes it
    source: str | None = None  # the store or file that it was loaded from
    mode: int = OPEN  # the most that a saved copy may allow
    result: Any = None  # the `BuildResult`, for a model from `fit`

    @property
    def family(self) -> str:
        return self.stored.meta["family"]

    @property
    def version(self) -> int:
        return self.stored.meta["version"]

    @property
    def info(self) -> dict[str, Any]:
        """What the solve noted, as JSON."""
        return self.stored.meta["info"]

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.from_json(self.info["calibration"])

    @property
    def alignment(self) -> np.ndarray | None:
        """From the model's own state vectors to the coordinates of the version before."""
        return self.stored.arrays.get("alignment")

    @property
    def control(self) -> Packed | None:
        """With rewards, what a policy is made from."""
        if "control" not in self.stored.meta:
            return None
        arrays = self.stored.arrays.items()
        own = {n.removeprefix("control_"): a for n, a in arrays if n.startswith("control_")}
        return Packed(self.stored.meta["control"], own)
