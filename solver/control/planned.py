"""What a model stores for its policy. Reading it needs neither SciPy nor the compiler."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from spectrail.records import from_stored, to_stored
from spectrail.solver.control.cells import Cells, FittedQ, Partition, Transitions
from spectrail.solver.control.dynamics import Dynamics, Plans
from spectrail.solver.core.contracts import Packed

VALUE_ITERATION, FITTED_Q = "value iteration", "fitted Q"


class Estimate(NamedTuple):
    """Of a policy's return from the start."""

    value: float
    error: float | None  # None if no episodes were held out


@dataclass(frozen=True)
class Planned:
    """The planners' work for one discount."""

    plans: Plans
    fitted_q: FittedQ | None
    chosen: str
    estimates: dict[str, Estimate]  # by planner

    @classmethod
    def untested(cls, dynamics: Dynamics, plans: Plans) -> "Planned":
        start = dynamics.first()
        claimed = float(plans.values(*start)[dynamics.allowed(*start)].max())
        return cls(plans, None, VALUE_ITERATION, {VALUE_ITERATION: Estimate(claimed, None)})

    def planner(self, name: str) -> Plans | FittedQ:
        return self.fitted_q if self.fitted_q and name == FITTED_Q else self.plans


@dataclass(frozen=True)
class Control:
    dynamics: Dynamics
    cells: list[Cells]  # by which any discount is tested; none if nothing was held out
    planned: Planned  # for the default discount

    def pack(self, facts: dict[str, Any]) -> Packed:
        planned = self.planned
        arrays = to_stored(self.dynamics) | to_stored(planned.plans, "plan_")
        if not planned.fitted_q:
            return Packed(facts, arrays)
        for number, (partition, transitions) in enumerate(self.cells):
            prefix = f"cells_{number}_"
            arrays |= to_stored(partition, prefix) | to_stored(transitions, prefix)
            arrays[f"{prefix}q"] = planned.fitted_q.tables[number]
        estimates = {name: list(estimate) for name, estimate in planned.estimates.items()}
        test = {"partitions": len(self.cells), "chosen": planned.chosen, "estimates": estimates}
        return Packed(facts | {"test": test}, arrays)

    @classmethod
    def unpack(cls, packed: Packed) -> "Control":
        arrays, test = packed.arrays, packed.meta.get("test")
        dynamics, plans = from_stored(Dynamics, arrays), from_stored(Plans, arrays, "plan_")
        if not test:
            return cls(dynamics, [], Planned.untested(dynamics, plans))
        prefixes = [f"cells_{number}_" for number in range(test["partitions"])]
        cells = [
            Cells(from_stored(Partition, arrays, prefix), from_stored(Transitions, arrays, prefix))
            for prefix in prefixes
        ]
        tables = [arrays[f"{prefix}q"] for prefix in prefixes]
        fitted_q = FittedQ(plans.stage_of, [each.partition for each in cells], tables)
        estimates = {name: Estimate(*pair) for name, pair in test["estimates"].items()}
        return cls(dynamics, cells, Planned(plans, fitted_q, test["chosen"], estimates))
