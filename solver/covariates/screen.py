"""Which attributes say anything that the history does not, and which of their values do.

Each candidate feature is tested against what the model without attributes got wrong, summed over
each episode. Only those that pass reach the networks, so a useless attribute changes nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from spectrail.solver.core.columns import NOT_GIVEN, NULL

FALSE_FINDS = 0.02  # the chance that a useless attribute passes
LAX = 0.2  # and that one of its features does, once the attribute has passed
MOST_FEATURES = 64  # of an attribute
_SHARES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)  # where numbers are cut in two


@dataclass(frozen=True)
class Errors:
    """Sparse (episodes, columns) sums, each of which has a mean of about zero."""

    sums: Any
    labels: list[dict[str, Any]]  # what each column is about


def screen(
    codes: np.ndarray, ordered: tuple[bool, ...], has_nulls: np.ndarray, errors: Errors
) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """The features' tables, their attributes, and what was found of each attribute.

    `codes` are (episodes, attributes). `has_nulls` says where a null may be taken as a value.
    """
    tables, owners, findings = [np.zeros((0, 256))], [], []
    squares = errors.sums.multiply(errors.sums).tocsr()
    is_live = np.asarray(squares.sum(axis=0)).ravel() > 0.25
    is_plain = np.array([len(label) == 1 for label in errors.labels], bool)
    peers = 2 * np.where(is_plain, (is_live & is_plain).sum(), (is_live & ~is_plain).sum()) + 1
    for number, own in enumerate(codes.T):
        counts = np.bincount(own, minlength=256).astype(float)
        candidates, names = _candidates(counts, ordered[number], bool(has_nulls[number]))
        finding: dict[str, Any] = {
            "null_share": float(counts[NULL] / max(len(own), 1)),
            "matters": False,
        }
        findings.append(finding)
        if not len(candidates) or not is_live.any():
            continue
        scores = _scores(candidates, own, counts, errors.sums, squares) * is_live
        # Each kind of test gets an equal share of the false finds, so the few plain ones are keen.
        kinds = [next(iter(name)) for name in names]
        tests = np.outer([kinds.count(kind) * len(set(kinds)) for kind in kinds], peers)
        margins = np.abs(scores) - _bar(FALSE_FINDS, tests)
        best, column = divmod(int(margins.argmax()), len(peers))
        finding["evidence"] = float(abs(scores[best, column]))
        if margins[best, column] < 0:
            continue
        finding |= {"matters": True, "rises": bool(scores[best, column] > 0)}
        finding |= names[best] | errors.labels[column]
        strengths = (np.abs(scores) - _bar(LAX, peers)).max(axis=1)
        chosen = np.argsort(-strengths, kind="stable")[:MOST_FEATURES]
        chosen = chosen[strengths[chosen] >= 0]
        is_given = np.arange(256) != NOT_GIVEN
        if not any(names[each].get("code") == NULL for each in chosen):
            is_given[NULL] = False
        is_given &= (counts > 0) | ordered[number]
        is_given[NULL] &= counts[NULL] > 0
        tables += [candidates[np.sort(chosen)], 0.3 * is_given[None]]
        owners += [number] * (len(chosen) + 1)
    return np.vstack(tables).astype(np.float32), np.array(owners, np.int64), findings


def _bar(chance: float, tests: np.ndarray) -> np.ndarray:
    return -ndtri(chance / 2 / tests)


def _candidates(
    counts: np.ndarray, is_ordered: bool, has_nulls: bool
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """(features, 256) tables with a mean of zero, in which what is not known is zero too."""
    places, known = np.arange(256), np.append(counts[:NOT_GIVEN], [0, 0])
    seen, shares = np.flatnonzero(known), known / max(known.sum(), 1)
    features: list[tuple[np.ndarray, dict[str, Any]]] = []
    if is_ordered and len(seen) > 2:
        passed = shares.cumsum()
        features.append((np.sqrt(3) * (passed - shares / 2), {"trend": True}))
        cuts = np.unique(passed.searchsorted(_SHARES) + 1)
        features += [(places >= cut, {"from": int(cut)}) for cut in cuts if cut <= seen[-1]]
    alone = seen if len(seen) > 2 else seen[1:]
    features += [(places == code, {"code": int(code)}) for code in alone if known[code] >= 5]
    is_known = places < NOT_GIVEN if is_ordered else known > 0
    tables = [(values - shares @ values) * is_known for values, _ in features]
    names = [name for _, name in features]
    if has_nulls and min(counts[NULL], known.sum()) >= 5:
        share = counts[NULL] / (counts[NULL] + known.sum())
        tables.append((places == NULL) * (1 - share) - is_known * share)
        names.append({"code": NULL})
    return np.array(tables).reshape(-1, 256), names


def _scores(
    candidates: np.ndarray, codes: np.ndarray, counts: np.ndarray, sums: Any, squares: Any
) -> np.ndarray:
    """(features, columns) z-scores, by the larger of two variances, since errors are skewed."""
    members = sparse.csr_array(
        (np.ones(len(codes)), (codes, np.arange(len(codes)))), (256, len(codes))
    )
    by_code, squared = (members @ sums).toarray(), (members @ squares).toarray()
    pooled = np.outer(candidates**2 @ counts, squared.sum(axis=0) / len(codes))
    return candidates @ by_code / np.sqrt(np.maximum(candidates**2 @ squared, pooled) + 1e-9)
