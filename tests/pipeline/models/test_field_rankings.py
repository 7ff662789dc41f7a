"""An event's type informs which of many items comes next."""

import numpy as np
import pyarrow as pa
import pytest

import spectrail


def sessions(count, items, seed):
    """A view leads to the next item, and a purchase to an accessory, unless the visitor roams."""
    random = np.random.default_rng(seed)
    popularity = 1 / np.arange(5, items + 5)
    roamed = random.choice(items, (count, 8), p=popularity / popularity.sum())
    buys, item = random.random((count, 8)) < 0.4, roamed.copy()
    for step in range(1, 8):
        led = (item[:, step - 1] + np.where(buys[:, step - 1], 17, 1)) % items
        item[:, step] = np.where(random.random(count) < 0.7, led, roamed[:, step])
    columns = {"episode": np.arange(8 * count) // 8, "step": np.arange(8 * count) % 8}
    columns |= {"item": item.ravel(), "type": np.where(buys.ravel(), "buy", "view")}
    return pa.table(
        columns | {"aisle": item.ravel() % 5, "coin": random.integers(2, size=8 * count)}
    )


@pytest.mark.parametrize(("items", "is_catalogue"), [(120, False), (3_000, True)])
def test_the_type_tells_the_next_item(items, is_catalogue):
    flags = {"observation": "item", "field": ["aisle", "coin", "type"], "effort": "quick"}
    model = spectrail.fit(sessions(4_000, items, 0), **flags)
    assert model.contents.predictor.symbols.ranks_candidates == is_catalogue
    view, buy = ([{"item": 60, "type": kind, "aisle": 0, "coin": 1}] for kind in ("view", "buy"))
    assert [model.recommend(history)[0][0] for history in (view, buy)] == [61, 77]
    chances = model.predict(buy)
    assert sum(chances.values()) == pytest.approx(1)
    later = [*buy, {"item": 77, "type": "view", "aisle": 2, "coin": 0}]
    gain = model.log_prob(later, end=False) - model.log_prob(buy, end=False)
    assert np.log(chances[77]) - 2 < gain < np.log(chances[77])  # the fields cost two coins

    fresh = sessions(300, items, 1)
    told, untold = (
        spectrail.evaluate(model, each, top=1) for each in (fresh, fresh.drop_columns("type"))
    )
    assert told["accuracy"] > untold["accuracy"] + 0.15
    assert told["bits_per_event"] < untold["bits_per_event"] - 0.3
