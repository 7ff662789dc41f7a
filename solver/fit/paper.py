"""Step 3 of the paper's algorithm, and the uncompressed TPSR that it is compared with."""

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.contracts import Candidate, Solution
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.fit.markov import bigram
from spectrail.solver.fit.problem import Problem, Solved, losses_on
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.members.paper import PaperFilter
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.paper import PaperSums

_NOISE = 1e-11  # singular values below this share of the largest are rounding error


def fit_paper(problem: Problem) -> Solved:
    statistic, sketch, codes = problem.basis.find(PaperSums), problem.sums.sketch, problem.codes
    assert statistic
    if not sketch["histories"][:, 0].any():
        raise InputError(
            f"With open ends, --method paper needs episodes longer than its tests, and none has "
            f"more than {statistic.test_length} events. Lower --max-test-length, with --rebase now."
        )

    def fitted(sketch: Sketch, episodes: Episodes) -> Predictor:
        rank = problem.options.rank or statistic.dim
        model, values = regress(sketch, statistic.start_history, rank)
        return Predictor(
            "paper", Blend(codes, (model,), np.ones(1)), bigram(episodes, codes), values
        )

    predictor, (train, held_out) = fitted(sketch, problem.sample), problem.holdout.parts
    rest = {name: array.copy() for name, array in sketch.items()}
    statistic.add(rest, held_out, -1)
    if not held_out.scored or rest["histories"][:, 0].sum() <= 0:
        return Solution(predictor, predictor, problem.sample.take(np.zeros(0, int)), [])
    trial, kind = fitted(rest, train), "CPSR" if statistic.tests is None else "TPSR"
    name, loss = (
        f"{kind} as printed, rank {predictor.symbols.size}",
        losses_on(trial, held_out).mean,
    )
    return Solution(predictor, trial, held_out, [Candidate(name, loss or 0.0, 1.0)])


def regress(sketch: Sketch, start: int, rank: int) -> tuple[PaperFilter, np.ndarray]:
    """The model in the coordinates of the top left singular vectors of ΦP_{T,H}, and the values.

    At full rank that is only a rotation of the CPSR. With Φ = I and a lower rank it is the TPSR.
    The number of positions cancels everywhere, so counts stand in for probabilities.
    """
    counts, ends, futures = np.split(sketch["histories"].astype(np.float64), [1, 2], axis=1)
    right, values, left = np.linalg.svd(futures, full_matrices=False)
    rank = max(1, min(rank, int((values > _NOISE * values[0]).sum())))
    c_star = left[:rank] @ futures.sum(axis=0) / counts.sum()
    scale = np.linalg.norm(c_star) or 1.0  # any would do; this keeps states near unit length
    left = left[:rank] / scale
    inverse = right[:, :rank] * scale / (values[:rank] if values[0] else 1)
    successors = sketch["successors"]
    operators = [left @ (successors[:, code].T @ inverse) for code in range(successors.shape[1])]
    # One start or none is a log without episodes, where the paper puts c* in the place of c0.
    c0 = left @ futures[start] / counts[start] if counts[start] > 1 else c_star / scale
    model = PaperFilter(
        c0, c_star / scale, counts[:, 0] @ inverse, ends[:, 0] @ inverse, np.array(operators)
    )
    return model, values / (values[0] or 1.0)
