"""The codes of symbols that a flag spells out, or that a compound with wildcards stands for."""

import json
from collections.abc import Sequence
from typing import Any

from spectrail.data.symbols.alphabet import Alphabet
from spectrail.data.values.canonical import canonical
from spectrail.errors import InputError

MOST_TARGETS = 16  # each has its own share of every unit's sample, and its own networks


def symbol_spelt(text: str, alphabet: Alphabet, flag: str) -> Any:
    """A compound symbol is spelt as a JSON list."""
    if alphabet.width == 1:
        return text
    try:
        parts = json.loads(text)
    except ValueError:
        parts = None
    if not isinstance(parts, list) or len(parts) != alphabet.width:
        raise InputError(
            f"A symbol has {alphabet.width} parts here, so give {flag} a JSON list such as "
            f"{json.dumps(alphabet.value_of(0), default=str)!r}, not {text!r}."
        )
    return tuple(parts)


def codes_spelt(text: str, alphabet: Alphabet) -> list[int]:
    """The known symbols that one --target stands for."""
    symbol = symbol_spelt(text, alphabet, "--target")
    fitting = matching_codes(symbol, alphabet)
    codes = [alphabet.code_of(symbol)] if fitting is None else fitting
    return [code for code in codes if code < alphabet.size]


def target_codes(texts: Sequence[str], alphabet: Alphabet) -> tuple[int, ...]:
    codes = dict.fromkeys(code for text in texts for code in codes_spelt(text, alphabet))
    if len(codes) > MOST_TARGETS:
        raise InputError(
            f"--target names {len(codes):,} symbols, and takes at most {MOST_TARGETS}. `reach` "
            "answers for any symbol without it."
        )
    return tuple(codes)


def matching_codes(target: Any, observations: Alphabet) -> list[int] | None:
    """The symbols that a compound with `*` or `...` for some parts stands for; else None."""
    if observations.width == 1 or not isinstance(target, tuple | list):
        return None
    is_free = [part is ... or (isinstance(part, str) and part == "*") for part in target]
    if len(target) != observations.width or not any(is_free):
        return None
    if ... not in target and (code := observations.code_of(tuple(target))) < observations.size:
        return [code]  # the log has a star there
    wanted = [(place, canonical(part)) for place, part in enumerate(target) if not is_free[place]]

    def fits(symbol: tuple) -> bool:
        same = tuple(
            own if free else p for own, free, p in zip(symbol, is_free, target, strict=True)
        )
        is_spelt_so = all(canonical(symbol[place]) == text for place, text in wanted)
        return is_spelt_so or observations.code_of(same) == observations.code_of(symbol)

    return [code for code, symbol in enumerate(observations.values) if fits(symbol)]
