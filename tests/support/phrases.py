"""Logs whose episodes string phrases together, and come back to their own."""

import random
from dataclasses import replace

from spectrail.solver.core.effort import EFFORTS


def phrase_episodes(count, seed, symbols=90, phrases=60):
    book = random.Random(0)
    known = [[f"w{book.randrange(symbols)}" for _ in range(4)] for _ in range(phrases)]
    rng, episodes = random.Random(seed), []
    for _ in range(count):
        own = rng.sample(known, 2)
        episodes.append(list(rng.choice(own)))
        while rng.random() < 0.75:
            episodes[-1] += rng.choice(own)
    return episodes


def shrink_counts(patch, is_catalogue):
    """Several shards, and a catalogue that counts its common items' pairs in only some episodes."""
    for name in ("SOLVED_KEYS", "SUMMED_KEYS", "FEWEST_SUMMED_KEYS"):
        patch.setattr(f"spectrail.workers.sums.shards.{name}", 2_000 if is_catalogue else 400)
    patch.setattr("spectrail.workers.sums.shards.LANDMARK_ONE_IN", 8)
    patch.setattr("spectrail.workers.sums.counts.HELD_KEYS", 150)
    patch.setattr("spectrail.workers.sums.counts.CHUNK_KEYS", 64)
    patch.setattr("spectrail.update.layers.SMALL_LAYER_BYTES", 0)
    patch.setattr("spectrail.solver.statistics.basis.DENSE_ITEMS", 20)
    small = {"paired_events": 2_000, "kept_pairs": 10**5, "ranker_positions": 10**3}
    patch.setitem(EFFORTS, "quick", replace(EFFORTS["quick"], ranker_steps=10, **small))
    if is_catalogue:
        patch.setattr("spectrail.data.symbols.event_coder.DEFAULT_SYMBOLS", 50)


def rows_of_episodes(episodes, first=0):
    return [(first + n, step, s) for n, each in enumerate(episodes) for step, s in enumerate(each)]
