"""What a sequence model shares with all its trackers."""

import hashlib
import json
from functools import cached_property

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.models.codebook import Codebook
from spectrail.models.contents import Contents
from spectrail.solver.forecast.forecaster import Forecaster
from spectrail.solver.predict.predictor import Predictor

_NOT_THE_PREDICTORS = "coder_", "control_", "alignment"  # arrays


class Shared:
    """The two layers of a question: `book` speaks the log's values, and `forecaster` computes."""

    def __init__(self, contents: Contents[Predictor, EventCoder]) -> None:
        self.contents, self.predictor = contents, contents.predictor
        self.book = Codebook(contents.coder, contents.layout, contents.predictor.codes)
        self.forecaster = Forecaster(contents.predictor)

    @cached_property
    def fingerprint(self) -> str:
        """By which a saved tracker knows its model. It is part of the format."""
        names = json.dumps([self.book.symbols, self.book.actions], default=str)
        digest = hashlib.sha256(names.encode())
        for name, array in sorted(self.contents.stored.arrays.items()):
            if not name.startswith(_NOT_THE_PREDICTORS):
                digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:16]
