"""What a forecast is about: the first of some symbols, or the end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.core.codes import Codes


@dataclass(frozen=True)
class Goal:
    """The first event with any of these observations, whatever its action; with none, the end."""

    codes: Codes
    observations: tuple[int, ...] = ()

    @property
    def is_end(self) -> bool:
        return not self.observations

    @cached_property
    def outcomes(self) -> np.ndarray:
        """The sorted codes that meet it."""
        if self.is_end:
            return np.array([self.codes.end])
        return self.codes.with_any_action(np.array(self.observations))

    @property
    def gains(self) -> np.ndarray:
        """(V + 2,): one for each outcome that meets it."""
        return np.bincount(self.outcomes, minlength=self.codes.n_outcomes).astype(float)

    @property
    def allowed(self) -> np.ndarray:
        """bool (V + 1,): the symbols after which it is still open."""
        return self.gains[:-1] == 0
