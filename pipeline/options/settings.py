"""The flags that a store saves, and how new ones are laid over them."""

from dataclasses import dataclass, replace
from typing import Any

from spectrail.data.values.times import DAY, parse_duration
from spectrail.errors import InputError
from spectrail.flags import check_choice, declared_in, flag
from spectrail.options.table import SavedOptions, names_of
from spectrail.solver.core.contracts import BasisOptions, SolveOptions
from spectrail.workers.families.registry import FAMILIES

TABLE = "<table in memory>"  # stands in for the sources
SAVED = {each.name: each for each in declared_in(SavedOptions)}
# Those that come along with another store's basis. The seed does not, as it is the solver's too.
BASIS_FLAGS = tuple(name for name in names_of("basis") if name != "seed")


@dataclass(frozen=True)
class Settings(SavedOptions):
    logs: tuple[str, ...] = ()

    def updated(self, given: dict[str, Any]) -> "Settings":
        """With the flags that were given, checked. None stands for one that was not."""
        given = {
            name: value if name == "logs" else SAVED[name].tidied(value)
            for name, value in given.items()
            if value is not None
        }
        if given.get("accept"):
            given["accept"] = tuple(sorted({*self.accept, *given["accept"]}))
        base = self if given.get("family", self.family) == self.family else self._for_any_family
        settings = replace(base, **given)
        settings._check()
        return settings

    @property
    def window_days(self) -> int | None:
        return None if self.window is None else parse_duration(self.window) // DAY

    @property
    def basis_options(self) -> BasisOptions:
        return self.part(BasisOptions, open_ends=self.ends == "open")

    def solve_options(self, threads: int) -> SolveOptions:
        return self.part(SolveOptions, threads=threads)

    @property
    def _for_any_family(self) -> "Settings":
        return Settings(self.logs, window=self.window, keep_missing=self.keep_missing)

    def _check(self) -> None:
        check_choice("family", self.family, tuple(FAMILIES))
        check_choice("method", self.method, FAMILIES[self.family].methods)
        for name, option in SAVED.items():
            value = getattr(self, name)
            is_set = value and value != option.default
            if is_set and option.families and self.family not in option.families:
                raise InputError(
                    f"{flag(name)} has no meaning for --family {self.family}. Leave it out, "
                    f"or give --family {' or '.join(option.families)}."
                )
        if self.reward and self.action is None:
            raise InputError("--reward needs the column of actions. Give --action COL.")
        if self.method == "paper" and (self.time or self.attribute or self.field):
            raise InputError(
                "--method paper knows only symbols. Leave out --time, --attribute and --field."
            )
        if self.action_timing == "after" and self.action is None:
            raise InputError("--action-timing needs the column of actions. Give --action COL.")
        if self.ends == "open" and (self.read.idle or self.end_symbol):
            raise InputError(
                "--ends open counts no end, so --idle and --end-symbol could do nothing. Give "
                "--ends observed with them."
            )
        if (self.max_flagged or 0) > 1:
            raise InputError(
                f"--max-flagged is a share such as 0.04, or 1, not {self.max_flagged:g}."
            )
        if self.window is not None and parse_duration(self.window) % DAY:
            raise InputError(f"--window {self.window} is not whole days. Give one such as 30d.")
