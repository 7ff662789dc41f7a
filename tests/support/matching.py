"""Comparing an answer with the one that a release gave."""

import pytest


def assert_matches(found, pinned, where="result", rel=1e-5):
    """Later versions may add keys, and other processors round differently."""
    if isinstance(pinned, dict):
        assert pinned.keys() <= found.keys(), where
        for key in pinned:
            assert_matches(found[key], pinned[key], f"{where}.{key}", rel)
    elif isinstance(pinned, list):
        assert len(found) == len(pinned), where
        for number, pair in enumerate(zip(found, pinned, strict=True)):
            assert_matches(*pair, f"{where}[{number}]", rel)
    elif isinstance(pinned, float):
        assert found == pytest.approx(pinned, rel=rel, abs=rel / 10), where
    else:
        assert found == pinned, where


def without(pinned, *keys):
    """Less these keys, at any depth."""
    if isinstance(pinned, dict):
        return {key: without(each, *keys) for key, each in pinned.items() if key not in keys}
    return [without(each, *keys) for each in pinned] if isinstance(pinned, list) else pinned
