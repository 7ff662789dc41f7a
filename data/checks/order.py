"""Signs that events are in the wrong order."""

import numpy as np
import pyarrow as pa

from spectrail.data.checks.advice import order_by
from spectrail.data.checks.column import Column
from spectrail.data.checks.preview import Preview
from spectrail.data.checks.rivals import NEARLY_ALL, Patterns, Rival, rivals_in
from spectrail.data.values import names, numerals
from spectrail.data.values.findings import SMALL_SHARE, Finding, Remedy
from spectrail.data.values.times import DAY

# Shares of the pairs of neighbouring events.
_MANY_TIES = 0.05
_SOME = 0.02  # above what a few late or misdated rows would give
_BEYOND_SKEW = 0.1  # more than clocks that are a little apart would reverse
_BEYOND_CHOICE = 0.2  # more than one who named the order can have meant
_PAIRS_TO_JUDGE = 200  # in fewer, patterns that are there may not show
_FEWEST_PAIRS = 20  # that show a rule
_SURE_ODDS = 8  # nats, or 3,000 to 1
_FILES_ORDER = Remedy("If the files' order is right", {"order": "none"}, rereads=False)


def check_order(preview: Preview) -> Finding | None:
    """One fault of the order shows in several ways, so only the deepest is told."""
    layout = preview.layout
    if (layout.settings.order or "").lower() == "none" or not preview.is_pair.any():
        return None
    rivals = rivals_in(preview)
    if layout.order is None and not layout.is_list:
        return _unordered(preview, rivals)
    found = [_not_a_clock(preview, rivals), _contradicted(preview, rivals), _tied(preview, rivals)]
    worst = min(filter(None, found), key=lambda finding: finding.is_small, default=None)
    is_open = worst is None or (worst.is_small and not worst.is_settled)
    return (_backwards(preview) if is_open else None) or worst


def _unordered(preview: Preview, rivals: list[Rival]) -> Finding | None:
    pairs, rivals = preview.is_pair, [rival for rival in rivals if not rival.runs_down]
    times = [rival for rival in rivals if rival.is_event_time]
    # Beside times, a counter may be just the number of the row.
    if sure := times or [rival for rival in rivals if rival.counts(pairs)]:
        return _ordered_by_one_of(preview, sure)
    days = [column.name for column in preview.others if column.holds_days]
    for rival in rivals:
        if days and rival.column.holds_clocks and names.is_timely(rival.name):
            if (backward := pairs & rival.holds(np.less)).any():
                order = f"{days[0]},{rival.name}"
                return _no_order([days[0], rival.name], f": {rival.reversal(backward)}", order)
            return None
    for rival in _doubtful(preview, rivals, pairs):
        effect = f": {rival.reversal(pairs & rival.holds(np.less))}"
        return _no_order([rival.name], effect, rival.name)
    if falling := _falling(preview, rivals):
        return _no_order([falling.name], f": {falling.reversal(pairs)}", falling.name)
    for column in filter(lambda column: _holds_unknown_times(column, preview), preview.others):
        effect = f", with --date-format for times such as {column.shown(0)!r}"
        return _no_order([column.name], effect, column.name)
    return None


def _falling(preview: Preview, rivals: list[Rival]) -> Rival | None:
    """A column that falls through the episodes: a time, newest first, or else a countdown."""
    pairs = preview.is_pair
    if any(rival.share(pairs, np.greater) >= NEARLY_ALL for rival in rivals):
        return None  # then that one is the time
    for rival in rivals:
        falls = (pairs & rival.holds(np.less)).sum()
        is_steady = rival.share(pairs, np.greater) < SMALL_SHARE
        if is_steady and falls >= max(pairs.sum() / 2, _FEWEST_PAIRS):
            return rival
    return None


def _backwards(preview: Preview) -> Finding | None:
    """Whether tied rows are read one way, while the files run the other.

    A file that was sorted newest first may still have its ties oldest first, so the symbols'
    patterns decide: those of the events that do not tie show which way they run.
    """
    layout, tied = preview.layout, preview.is_tied & preview.is_change
    ordered = preview.is_ordered & (np.diff(preview.files) == 0)
    if layout.is_list or preview.share(tied) < SMALL_SHARE or ordered.sum() < 3:
        return None
    is_set = layout.settings.newest_first
    against = (np.diff(preview.kept) > 0) if is_set else (np.diff(preview.kept) < 0)
    if against[ordered].mean() < NEARLY_ALL:
        return None
    gain = Patterns(preview, preview.is_tied).saved_by(-np.arange(len(preview)))
    if gain < -_SURE_ODDS or (is_set and "newest_first" not in layout.settings.settled):
        return None
    event = int(tied.argmax())
    return Finding(
        "newest-first",
        f"The rows run {'oldest' if is_set else 'newest'} first, and column {layout.order_flag!r} "
        f"ties for {_share(tied, preview)}: in {preview.episode(event)}, {preview.symbol(event)} "
        f"would come before {preview.symbol(event + 1)}.",
        (Remedy("If tied rows run that way too", {"newest_first": not is_set}),),
        is_settled=is_set or gain > _SURE_ODDS,
    )


def _ordered_by_one_of(preview: Preview, sure: list[Rival]) -> Finding | None:
    pairs = preview.is_pair
    agreeing = [r for r in sure if r.is_full and not (pairs & r.holds(np.less)).any()]
    # An event is received, stored and changed after it happens, so the earliest time is best.
    best = min(agreeing or sure, key=lambda r: (not r.is_full, -r.column.distinct, _middle(r)))
    backward = pairs & best.holds(np.less)
    if preview.share(backward) < SMALL_SHARE:
        said = f"Column {best.name!r} holds the events' times."
        remedy = Remedy("To order events by it in any file", {"order": best.name})
        is_sure = best.is_time and best.is_full
        return Finding("no-order", said, (remedy,), True, True) if is_sure else None
    is_countdown = not (best.is_time or best.is_named) and best.share(pairs, np.less) >= NEARLY_ALL
    is_agreed = all(best.disagreement(other, pairs) < SMALL_SHARE for other in sure)
    columns = [best.name, *(rival.name for rival in sure if rival is not best)]
    is_settled = is_agreed and best.is_full and not is_countdown
    return _no_order(columns, f": {best.reversal(backward)}", best.name, is_settled)


def _middle(rival: Rival) -> float:
    return float(np.median(rival.keys))


def _no_order(columns: list[str], effect: str, order: str, is_settled: bool = False) -> Finding:
    return Finding(
        "no-order",
        f"The files' order is not the one that {names.listed(columns)} would give{effect}.",
        (Remedy("To order the events so", {"order": order}), _FILES_ORDER),
        is_settled,
    )


def _doubtful(preview: Preview, rivals: list[Rival], pairs: np.ndarray) -> list[Rival]:
    """Those that would reorder these pairs, unless the symbols' patterns speak against them."""
    patterns, found = Patterns(preview, pairs), []
    for rival in rivals:
        differing = pairs & rival.holds(np.not_equal)
        if preview.share(pairs & rival.holds(np.less)) < SMALL_SHARE:
            continue
        if not rival.is_time and differing.sum() < NEARLY_ALL * pairs.sum():
            continue
        is_hinted = rival.is_time or rival.is_named
        if is_hinted and rival.share(differing, np.less) >= NEARLY_ALL:  # newest first
            found.append(rival)
        elif not patterns.show_as_logged:
            is_untried = is_hinted and len(preview) < _PAIRS_TO_JUDGE
            shows = patterns.show_by if is_hinted else patterns.gain_by
            found += [rival] * (is_untried or shows(rival.keys))
    return found


def _holds_unknown_times(column: Column, preview: Preview) -> bool:
    """Text with a time of day in it, which as text does not rise with the rows."""
    if column.values.type != pa.string() or column.times is not None or column.holds_clocks:
        return False
    if numerals.matches(column.values[:200], r"^[^/]{0,24}\d\d?:\d\d.{0,16}$").mean() < NEARLY_ALL:
        return False
    texts = np.array(column.values.fill_null("").to_pylist(), object)
    return preview.share(preview.is_pair & (texts[1:] < texts[:-1])) >= _SOME


def _not_a_clock(preview: Preview, rivals: list[Rival]) -> Finding | None:
    layout = preview.layout
    if layout.time is None:
        return None
    remedies = [
        Remedy("To model the events' own times", {"time": rival.name})
        for rival in rivals
        if rival.is_event_time and rival.name != layout.time
    ][:1]
    if (
        preview.is_pair.sum() >= _FEWEST_PAIRS
        and not (preview.is_pair & (np.diff(preview[layout.time].codes) != 0)).any()
    ):
        said = (
            f"--time {layout.time!r} never changes within an episode: all of "
            f"{preview.episode(0)} is at {preview[layout.time].shown(0)!r}."
        )
        return Finding("not-a-clock", said, (*remedies, Remedy("Else leave out --time")))
    if layout.time == layout.order and layout.order_kind == "time":
        return None
    remedies.append(Remedy("If it is the time spent on each event, write its running total"))
    if layout.time != layout.order:
        own = next((rival for rival in rivals if rival.name == layout.time), None)
        if (
            not own
            or preview.share(back := preview.is_ordered & own.holds(np.less)) < _BEYOND_CHOICE
        ):
            return None
        said = (
            f"--time {layout.time!r} steps back for {_share(back, preview)}: {own.reversal(back)}."
        )
        return Finding("not-a-clock", said, tuple(remedies))
    if layout.settings.order:
        return None
    for rival in rivals:
        backward = preview.is_ordered & rival.holds(np.less)
        is_order = rival.is_event_time or names.is_usual_order(rival.name)
        is_order = (is_order and rival.is_related) or rival.counts(preview.is_pair)
        is_row_number = not rival.is_time and (np.diff(rival.keys) == np.diff(preview.kept)).all()
        if is_order and not is_row_number and preview.share(backward) >= _BEYOND_SKEW:
            said = (
                f"--time {layout.time!r} is also the order, and column {rival.name!r} contradicts "
                f"it for {_share(backward, preview)}: {rival.reversal(backward)}."
            )
            return Finding("not-a-clock", said, tuple(remedies))
    backward = preview.is_ordered & (np.diff(preview.kept) < 0)
    if not _BEYOND_CHOICE <= preview.share(backward) <= 1 - _BEYOND_CHOICE:
        return None
    patterns = Patterns(preview, preview.is_pair)
    is_clearer = patterns.entropy(preview.kept) < patterns.entropy(preview.order)
    if not (is_clearer and patterns.show_by(preview.kept)):
        return None
    said = (
        f"--time {layout.time!r} is also the order, and moves {_share(backward, preview)} out of "
        f"the files' order, in which the symbols have clearer patterns, as in "
        f"{preview.episode(int(backward.argmax()))}."
    )
    return Finding("not-a-clock", said, tuple(remedies))


def _contradicted(preview: Preview, rivals: list[Rival]) -> Finding | None:
    layout, settings = preview.layout, preview.layout.settings
    is_guess = not (settings.order or settings.time) or "order" in settings.settled
    is_counted = (np.diff(preview.order) == 1)[preview.is_pair].mean() >= NEARLY_ALL
    tolerated = _BEYOND_CHOICE if not is_guess else _BEYOND_SKEW if is_counted else 0
    for rival in rivals:
        backward = preview.is_ordered & rival.holds(np.less)
        share = preview.share(backward)
        if share < _SOME or backward.sum() < 2 or not _outranks(rival, preview, is_guess):
            continue
        # Steps that repeat within an episode are stages or kinds of event, and no order.
        repeats = layout.order_kind != "time" and preview.share(preview.is_tied) >= _BEYOND_SKEW
        is_better = (layout.order is None or repeats) and rival.is_event_time and rival.is_full
        order = repr(layout.order_flag) if layout.order else "the lists"
        return Finding(
            "contradicted-order",
            f"Column {rival.name!r} contradicts the order of {order} for "
            f"{_share(backward, preview)}: {rival.reversal(backward)}.",
            (Remedy("If it is the better order", order_by(layout, rival.name)),),
            is_settled=is_better and not (settings.order or settings.time or settings.pause),
            is_small=share < tolerated,
        )
    return None


def _outranks(rival: Rival, preview: Preview, is_guess: bool) -> bool:
    """Never both ways between two columns, so that taking the advice ends it."""
    layout = preview.layout
    if not rival.is_time:
        is_finer = layout.order_kind == "time" or preview.is_tied.any() or not layout.order
        return bool(rival.is_named and is_finer and rival.counts(preview.is_pair))
    if rival.column.holds_days and not names.is_usual_order(rival.name):
        return False
    if layout.order_kind != "time":
        return (is_guess or bool(preview.is_tied.any())) and rival.is_related
    # An event is received, stored and changed after it happens.
    lead = np.median((preview.order - rival.keys.astype(float))[:-1][rival.is_known])
    if not 0 < lead < DAY:
        return False
    # But what it concerns, such as a price or a page, may be older still. That blurs the patterns.
    return Patterns(preview, preview.is_pair).saved_by(rival.keys) > -_SURE_ODDS


def _tied(preview: Preview, rivals: list[Rival]) -> Finding | None:
    layout, tied = preview.layout, preview.is_tied & preview.is_change
    if not tied.any():
        return None
    sure = [rival for rival in rivals if _breaks_ties(rival, preview, tied)]
    # One that goes with the files' order may be just the number of the row.
    sure.sort(key=lambda rival: preview.share(tied & rival.holds(np.less)) < SMALL_SHARE)
    moved = [rival for rival in sure if preview.share(tied & rival.holds(np.less)) >= SMALL_SHARE]
    if not moved and preview.share(tied) < _MANY_TIES:
        return None
    order, event = preview[layout.order or ""], int(tied.argmax())
    said = (
        f"Column {layout.order_flag!r} ties for {_share(tied, preview)} with different symbols: "
        f"in {preview.episode(event)}, {preview.symbol(event)} and {preview.symbol(event + 1)} "
        f"are both at {order.shown(event)!r}."
    )
    unrefuted = [rival for rival in rivals if _may_run_through(rival, preview)]
    doubtful = [] if sure else _doubtful(preview, unrefuted, preview.is_tied)
    if not (sure or doubtful):  # one that starts again at each time, as milliseconds do
        others = [rival for rival in rivals if rival not in unrefuted and not rival.is_time]
        patterns = Patterns(preview, preview.is_tied)
        others = [rival for rival in others if rival.share(tied, np.not_equal) >= NEARLY_ALL]
        if others and not patterns.show_as_logged:
            doubtful = [rival for rival in others if patterns.gain_by(rival.keys)]
    if not (sure or doubtful):
        if layout.reverses_ties:
            return None
        advice = Remedy("They stay in the files' order, unless --then-by names a column for it")
        return Finding("ties", said, (advice,), is_small=True)
    best = (sure or doubtful)[0]
    flags: dict = {"then_by": (*layout.then_by, best.name)}
    if not layout.clock and order.holds_days and layout.time != layout.order:
        if best.column.times is not None and best.is_full:
            flags = {"order": best.name}
        elif best.column.holds_clocks and best.is_full:
            flags = {"order": f"{order.name},{best.name}"}
    is_agreed = all(best.disagreement(other, preview.is_tied) < _BEYOND_SKEW for other in moved)
    return Finding(
        "ties",
        f"{said} Column {best.name!r} {'tells' if sure else 'may tell'} them apart.",
        (Remedy("To order them by it", flags),),
        is_settled=bool(sure) and is_agreed,
        is_small=bool(sure) and not moved,
    )


def _breaks_ties(rival: Rival, preview: Preview, tied: np.ndarray) -> bool:
    if rival.share(tied, np.not_equal) < 0.5:
        return False
    ordered = preview.is_ordered & rival.is_known
    if ordered.sum() >= 5 and rival.share(ordered, np.greater) >= NEARLY_ALL:
        return True
    if rival.column.holds_clocks:
        return preview[preview.layout.order or ""].holds_days and names.is_timely(rival.name)
    if rival.is_time:
        return rival.is_event_time and _may_run_through(rival, preview)
    return (tied.sum() >= 5 or rival.is_named) and rival.counts(preview.is_tied)


def _may_run_through(rival: Rival, preview: Preview) -> bool:
    """Whether it rises where the order does, as far as there are such pairs to show it."""
    ordered = preview.is_ordered & rival.is_known
    if ordered.sum() < 20 or preview.share(ordered) < _BEYOND_CHOICE:
        return True
    return rival.share(ordered, np.less) < 1 - NEARLY_ALL


def _share(pairs: np.ndarray, preview: Preview) -> str:
    return f"{preview.share(pairs):.0%} of neighbouring events"
