"""Shorten several names so that they remain distinguishable."""

import re
from collections.abc import Collection
from itertools import groupby, takewhile

from rich.cells import cell_len, set_cell_size

_ELLIPSIS = "…"  # one cell wide; `TextPanel` translates it for ASCII terminals


def abbreviate_names(names: Collection[str], max_width: int) -> dict[str, str]:
    """Map each of `names` to at most `max_width` cells.

    Names that would be truncated to the same text lose their common start instead of their end.
    """
    return (
        _abbreviate_suffixes(sorted(set(names)), 0, max_width) if max_width > 2 else dict.fromkeys(names, "")
    )


def _abbreviate_suffixes(sorted_names: list[str], start: int, max_width: int) -> dict[str, str]:
    def abbreviate_name(name: str) -> str:
        text = _ELLIPSIS + name[start:] if start else name
        return (
            text if cell_len(text) <= max_width else set_cell_size(text, max_width - 1).rstrip() + _ELLIPSIS
        )

    abbreviations: dict[str, str] = {}
    for abbreviation, group in groupby(sorted_names, abbreviate_name):
        colliding_names = list(group)
        prefix = _get_common_prefix(colliding_names[0], colliding_names[-1])
        word_start = re.search(r"[^\W_]*$", prefix)
        word_offset = word_start.start() if word_start else len(prefix)
        # Start at a word, if the first different character still fits after it.
        is_word_usable = word_offset > start and cell_len(prefix[word_offset:]) <= max_width - 4
        next_start = word_offset if is_word_usable else len(prefix)
        if len(colliding_names) > 1 and next_start > start:
            abbreviations |= _abbreviate_suffixes(colliding_names, next_start, max_width)
        else:
            abbreviations |= dict.fromkeys(colliding_names, abbreviation)
    return abbreviations


def _get_common_prefix(first: str, last: str) -> str:
    equal_pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(char for char, _ in equal_pairs)
