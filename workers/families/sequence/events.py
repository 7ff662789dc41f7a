"""A row for each event: how surprising it was, and what was expected in its place."""

import numpy as np
import pyarrow as pa

from spectrail.data.values import arrays
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.workers.episodes.columns import as_arrow
from spectrail.workers.families.sequence.ranking import likeliest_along
from spectrail.workers.families.sequence.symbols import Symbols


def event_rows(
    predictor: Predictor,
    symbols: Symbols,
    episodes: Episodes,
    carry: np.ndarray | None,
    nats: np.ndarray,
    earlier: int,
    raw_names: list[str],
) -> dict[str, pa.Array]:
    """`nats` is at each position, and the first episode had `earlier` events before these."""
    owners = np.repeat(np.arange(len(episodes)), episodes.lengths)
    events, stride = np.arange(len(owners)), predictor.codes.stride
    expected, chances = likeliest_along(predictor, episodes, carry, 1)
    raw = [as_arrow(episodes.events[name]) for name in raw_names]
    return {
        "step": arrays.from_numpy(events - episodes.offsets[owners] + earlier * (owners == 0)),
        "symbol": symbols.of(episodes.symbols % stride, raw),
        "surprise": arrays.from_numpy(nats[events + owners]),
        "expected": symbols.of(expected.ravel()),
        "expected_probability": arrays.from_numpy(chances.ravel()),
    }
