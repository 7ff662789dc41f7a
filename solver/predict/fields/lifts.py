"""How a field of the last event changes which of many symbols comes next.

The adjustment has an output only for each common symbol, and one for "the same again". For all the
others, with s the last symbol and c the field's code at that event,

    P(o) ∝ P_adjusted(o) lift(c, o) lift(s, c, o)

The lifts are counted, and only share out anew what is left after the end and a repeat of s.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.records import stored_as
from spectrail.solver.predict.next import Next


@stored_as("column firmness singles offsets followers pairs")
@dataclass(frozen=True, eq=False)
class Lifts:
    column: np.ndarray  # (1,): the field's column of `Schema.codes`
    concentration: np.ndarray  # (1,): the pseudo-count that shrank them toward one
    singles: np.ndarray  # float32 (codes, symbols): lift(c, o). Any later code or symbol has none.
    offsets: np.ndarray  # (symbols + 1,): where each last symbol's followers begin
    followers: np.ndarray  # int32, rising for each last symbol
    pairs: np.ndarray  # float32 (followers, codes): lift(s, c, o)

    def applied(self, following: Next, last: np.ndarray, codes: np.ndarray) -> Next:
        """For states with these last symbols, or -1, and these (states, columns) last codes."""
        options, chances = following.options()
        own = codes[:, self.column[0]].astype(np.int64)
        tables = self.singles, self.offsets, self.followers, self.pairs
        lifted = np.array(chances, order="C")
        _lift(np.array(options, np.int64, order="C"), lifted, last, own, *tables)
        return following.with_options(lifted)


@kernel()
def _lift(
    options: np.ndarray,
    chances: np.ndarray,
    last: np.ndarray,
    codes: np.ndarray,
    singles: np.ndarray,
    offsets: np.ndarray,
    followers: np.ndarray,
    pairs: np.ndarray,
) -> None:
    for row in range(len(chances)):
        code, symbol, before, after = codes[row], last[row], 0.0, 0.0
        if code >= len(singles):
            continue
        first, stop = (
            (offsets[symbol], offsets[symbol + 1]) if 0 <= symbol < len(offsets) - 1 else (0, 0)
        )
        known = followers[first:stop]
        for column, option in enumerate(options[row]):
            if option == symbol and symbol >= 0:
                continue
            before += chances[row, column]
            if 0 <= option < singles.shape[1]:
                chances[row, column] *= singles[code, option]
                place = np.searchsorted(known, option)
                if place < len(known) and known[place] == option:
                    chances[row, column] *= pairs[first + place, code]
            after += chances[row, column]
        for column, option in enumerate(options[row]):
            if after > 0 and (option != symbol or symbol < 0):
                chances[row, column] *= before / after
