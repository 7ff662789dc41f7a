"""Which attributes say anything that the history does not, and which of their values do.

Each candidate feature gets a score test (Rao, 1948) against what the model without attributes got
wrong. The errors are summed over each *run*: the steps of an episode during which its attributes
stay the same. Only the features that pass reach the heads, so a useless attribute changes nothing.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from spectrail.solver.core.columns import NOT_GIVEN, NULL
from spectrail.solver.fit.examples import Positions
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.summary import STEPS

FALSE_FINDS = 0.02  # the chance that a useless attribute passes
LAX = 0.2  # and that one of its features does, once the attribute has passed
MOST_FEATURES = 64  # of an attribute, which keeps the heads narrow
FEWEST_RUNS = 5  # with a value, for it to be tested alone
LEAST_SQUARES = 0.25  # of a column's errors; below one surprise in all, there is nothing to test
GIVEN = 0.3  # the feature that says that an attribute is known; about as large as the others
_GAPS_AT_ONCE = 8_192  # each has a chance for every bin, so this bounds the memory
_SHARES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)  # where numbers are cut in two


@dataclass(frozen=True)
class Errors:
    """Sparse (runs, columns) sums, each of which has a mean of about zero."""

    sums: Any
    labels: list[dict[str, Any]]  # what each column is about


def screened(predictor: Predictor, ordered: tuple[bool, ...], positions: Positions) -> Predictor:
    """With the features that pass in its summary, and with what was found of each attribute."""
    summary = predictor.summary
    assert summary

    def work(rows: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
        codes = rows[:, summary.attribute_columns].astype(np.uint8)
        return codes, summary.last_ranks(rows), rows[:, STEPS] == 0

    codes, ranks, is_first = positions.gathered(
        summary, np.ones(len(positions.sources), bool), work
    )
    begins = np.append(
        True, (np.diff(positions.owners) > 0) | (codes[1:] != codes[:-1]).any(axis=1)
    )
    last = np.where(is_first, summary.n_classes, summary.classes[ranks])
    errors = _errors(predictor, positions, begins.cumsum() - 1, ranks, last)
    levels, owners, findings = screen(codes[begins], ordered, errors)
    return replace(
        predictor, summary=replace(summary, levels=levels, owners=owners), findings=findings
    )


def _errors(
    predictor: Predictor,
    positions: Positions,
    runs: np.ndarray,
    ranks: np.ndarray,
    last: np.ndarray,
) -> Errors:
    """What a predictor without attributes gets wrong: overall, and after each class of symbol."""
    assert predictor.summary
    came, classes = predictor.classes[positions.outcomes], range(predictor.summary.n_classes + 1)
    blocks: list[sparse.csr_array] = []
    labels: list[dict[str, Any]] = []

    def add(
        rows: np.ndarray, errors: np.ndarray, about: list[dict[str, Any]], chosen: np.ndarray
    ) -> None:
        if len(picked := np.flatnonzero(chosen)):
            cells = np.ones(len(picked), np.float32), (runs[rows[picked]], picked)
            blocks.append(
                sparse.csr_array(sparse.csr_array(cells, (runs[-1] + 1, len(rows))) @ errors)
            )
            labels.extend(about)

    if predictor.method != "paper":
        rows = np.flatnonzero(positions.is_scored)
        errors = (came[rows, None] == np.array(classes)) - positions.masses[rows]
        add(rows, errors, [{"symbol": each} for each in classes], rows >= 0)
        for after in classes:
            add(
                rows,
                errors,
                [{"symbol": each, "after": after} for each in classes],
                last[rows] == after,
            )
    if gaps := predictor.gaps:
        rows = np.flatnonzero(~np.isnan(positions.gaps))
        places = np.empty((len(rows), 1))  # of each gap in its distribution, from -0.5 to 0.5
        for first in range(0, len(rows), _GAPS_AT_ONCE):
            at = rows[first : first + _GAPS_AT_ONCE]
            chances = gaps.histograms.chances(
                ranks[at], predictor.summary.ranks.of(positions.outcomes[at])
            )
            cells = np.arange(len(at)), gaps.bins.of(positions.gaps[at])
            places[first:][: len(at), 0] = chances.cumsum(axis=1)[cells] - chances[cells] / 2 - 0.5
        add(rows, places, [{"gaps": True}], rows >= 0)
        for side, of_side in (("after", last), ("before", came)):
            for each in classes:
                add(rows, places, [{"gaps": True, side: each}], of_side[rows] == each)
    sums = sparse.hstack(blocks, "csr") if blocks else sparse.csr_array((runs[-1] + 1, 0))
    return Errors(sums, labels)


def screen(
    codes: np.ndarray, ordered: tuple[bool, ...], errors: Errors
) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """The features' tables, their attributes, and what was found of each attribute.

    `codes` are (runs, attributes). A null is a value like any other: "none so far".
    """
    tables, owners, findings = [np.zeros((0, 256))], [], []
    squares = errors.sums.multiply(errors.sums).tocsr()
    is_live = np.asarray(squares.sum(axis=0)).ravel() > LEAST_SQUARES
    is_plain = np.array([len(label) == 1 for label in errors.labels], bool)
    peers = 2 * np.where(is_plain, (is_live & is_plain).sum(), (is_live & ~is_plain).sum()) + 1
    for number, own in enumerate(codes.T):
        counts = np.bincount(own, minlength=256).astype(float)
        candidates, names = _candidates(counts, ordered[number])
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
        tables += [candidates[np.sort(chosen)], GIVEN * is_given[None]]
        owners += [number] * (len(chosen) + 1)
    return np.vstack(tables).astype(np.float32), np.array(owners, np.int64), findings


def _bar(chance: float, tests: np.ndarray) -> np.ndarray:
    return -ndtri(chance / 2 / tests)


def _candidates(counts: np.ndarray, is_ordered: bool) -> tuple[np.ndarray, list[dict[str, Any]]]:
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
    features += [
        (places == code, {"code": int(code)}) for code in alone if known[code] >= FEWEST_RUNS
    ]
    is_known = places < NOT_GIVEN if is_ordered else known > 0
    tables = [(values - shares @ values) * is_known for values, _ in features]
    names = [name for _, name in features]
    if min(counts[NULL], known.sum()) >= FEWEST_RUNS:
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
