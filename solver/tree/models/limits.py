"""What bounds the memory and time of a tree build."""

from spectrail.errors import InputError

MAX_COLUMNS = 2_000  # of two states each, they nearly fill the next limit
MAX_TOTAL_STATES = 4_096  # over all columns; the sketch has a count for each pair of them
MAX_HIDDEN_STATES = 512  # a row's time grows with their square
MOST_NARROW = 16  # hidden states. With more a node is *wide*: too many to read as segments
MAX_SPECTRAL_RANK = 16  # a node's tensor has its cube, and eight probes support few more
MAX_PAPER_COUNTS = 4_000_000  # 32 MB in each unit's sketch

_SAMPLE_CELLS = 12_000_000  # about 100 MB if all are numbers
_SAMPLE_ROWS = 20_000, 500_000  # enough to hold out 2,000, and a bound on EM's time
_PILOT_ROWS = 200_000  # they give a correlation to 0.002


def pilot_rows(n_columns: int) -> int:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Choose some with --columns."
        )
    return min(_PILOT_ROWS, sample_rows(n_columns))


def sample_rows(n_columns: int) -> int:
    return min(_SAMPLE_ROWS[1], max(_SAMPLE_ROWS[0], _SAMPLE_CELLS // max(n_columns, 1)))


def check_states(names: list[str], states: list[int]) -> None:
    if sum(states) > MAX_TOTAL_STATES:
        most, name = max(zip(states, names, strict=True))
        raise InputError(
            f"The columns have {sum(states):,} states in all ({name!r} has {most}), and the limit "
            f"is {MAX_TOTAL_STATES:,}. Lower --max-symbols or --bins, or choose fewer --columns."
        )
