"""Replacement of text in a file. A near miss is applied if its meaning is certain, and otherwise named."""

import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from ..errors import MuntinError
from .file_text import FileText, convert_line_endings, detect_line_ending, split_lines

_MAX_COMPARED_LINES = 5000
_MAX_QUOTED_CHARS = 300
_PUNCTUATION_TABLE = str.maketrans("‘’“”‐‑–—−", "''\"\"-----", "\u200b\u200e\u200f\ufeff")


def normalize_lookalikes(text: str) -> str:
    """Return `text` without differences in whitespace, quotes, dashes and accents that are hard to see."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION_TABLE).split())


def replace_text(file: FileText, text: str, old: str, new: str, *, replace_all: bool) -> tuple[str, int]:
    """Replace `old` with `new` in `text`, a version of `file`. Return the result and the match count."""
    line_ending = detect_line_ending(text)
    old_variants = dict.fromkeys((convert_line_endings(old, line_ending), old))
    replacements: list[tuple[int, int, str]] = []
    for search_text in dict.fromkeys([*map(file.unmask_text, old_variants), *old_variants]):
        if start_offsets := _find_occurrences(file, text, search_text, overlapping=not replace_all):
            ending = detect_line_ending(search_text) if "\n" in search_text else line_ending
            replacement = file.restore_fragment(convert_line_endings(new, ending))
            replacements = [(start, start + len(search_text), replacement) for start in start_offsets]
            break
    else:
        replacements = list(
            _iter_reindented_replacements(text, file.unmask_text(old), file.restore_fragment(new))
        )
    if not replacements:
        raise MuntinError(
            f"The text `old` is not in {file.path}. {_describe_mismatch(file.format_for_model(text), old)}"
        )
    if len(replacements) > 1 and not replace_all:
        line_numbers = ", ".join(str(text.count("\n", 0, start) + 1) for start, _, _ in replacements[:5])
        raise MuntinError(
            f"The text `old` is in {file.path} more than once: {len(replacements):,} times, first at lines "
            f"{line_numbers}. Add the lines around it, or set all=true."
        )
    parts, offset = [], 0
    for start, end, replacement in replacements:
        if start >= offset:
            parts += [text[offset:start], replacement]
            offset = end
    return "".join([*parts, text[offset:]]), len(parts) // 2


def _find_occurrences(file: FileText, text: str, search_text: str, *, overlapping: bool) -> list[int]:
    """List the offsets of `search_text`, except where it starts or ends inside a secret."""
    secret_bounds = [
        bound for start, end, _ in file.masker.iter_occurrences(text) for bound in (start + 1, end)
    ]
    offsets, offset = [], text.find(search_text)
    while offset >= 0:
        end = offset + len(search_text)
        if not any(bisect_right(secret_bounds, bound) % 2 for bound in (offset, end)):
            offsets.append(offset)
        # Two overlapping occurrences are enough to show that `search_text` is ambiguous.
        offset = text.find(search_text, offset + 1 if overlapping and len(offsets) < 2 else end)
    return offsets


def _iter_reindented_replacements(text: str, old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """Yield a replacement for each run of lines that differs from `old` only in outer whitespace."""
    if not old.strip():
        return
    lines, old_lines = split_lines(text), split_lines(old)
    stripped_text, stripped_old = (
        "".join(f"\n{line.strip()}" for line in group) + "\n" for group in (lines, old_lines)
    )
    match_offset = counted_offset = line_index = start = 0
    line_ending, matches = detect_line_ending(text), []
    while (match_offset := stripped_text.find(stripped_old, match_offset)) >= 0:
        skipped_count = stripped_text.count("\n", counted_offset, match_offset)
        start += sum(map(len, lines[line_index : line_index + skipped_count]))
        line_index, counted_offset = line_index + skipped_count, match_offset
        matched_lines = lines[line_index : line_index + len(old_lines)]
        if (reindented := _reindent_text(new, old_lines, matched_lines)) is None:
            return
        matched_text = "".join(matched_lines)
        end = start + len(matched_text if old.endswith("\n") else matched_text.rstrip("\r\n"))
        matches.append((start, end, convert_line_endings(reindented, line_ending)))
        match_offset += len(stripped_old) - 1
    yield from matches


def _reindent_text(new: str, old_lines: list[str], file_lines: list[str]) -> str | None:
    """Indent `new` by the rule that turns `old_lines` into `file_lines`. Return None unless one rule does."""
    indent_pairs = {
        (_get_indent(old), _get_indent(actual))
        for old, actual in zip(old_lines, file_lines, strict=True)
        if old.strip()
    }
    first_old, first_actual = min(indent_pairs)
    shift = first_old, first_actual
    if first_old.endswith(first_actual) or first_actual.endswith(first_old):
        shift = first_old[: -len(first_actual) or None], first_actual[: -len(first_old) or None]
    tab_rules = [(" " * width, "\t", -1) for width in (4, 2, 8, 3)]
    rules = [*tab_rules, *((tab, spaces, -1) for spaces, tab, _ in tab_rules), (*shift, 1)]
    if all(old == actual for old, actual in indent_pairs):
        rules = [("", "", 1)]
    for rule in rules:
        if all(old.replace(*rule) == actual for old, actual in indent_pairs):
            if rule[2] == 1 and any(
                not line.startswith(rule[0]) for line in split_lines(new) if line.strip()
            ):
                return None
            return "".join(
                _get_indent(line).replace(*rule) + line.lstrip(" \t") if line.strip() else line
                for line in split_lines(new)
            )
    return None


def _get_indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _describe_mismatch(displayed_text: str, old: str) -> str:
    """Quote the first line of `old` that differs from the most similar part of `displayed_text`."""
    lines, old_lines = ([line.rstrip("\r\n") for line in split_lines(text)] for text in (displayed_text, old))
    indexes_by_line = defaultdict(list)
    for index, line in enumerate(lines):
        indexes_by_line[normalize_lookalikes(line)].append(index)
    normalized_old_lines = [normalize_lookalikes(line) for line in old_lines]
    votes = Counter(
        index - old_index
        for old_index, line in enumerate(normalized_old_lines[:_MAX_COMPARED_LINES])
        for index in indexes_by_line.get(line, [])[:20]
        if line
    )
    if not votes and (anchor := next(filter(None, normalized_old_lines), "")):
        short_lines = [line for line in indexes_by_line if len(line) <= _MAX_QUOTED_CHARS][
            :_MAX_COMPARED_LINES
        ]
        similar_lines = [line for line in indexes_by_line if anchor in line] or get_close_matches(
            anchor[:_MAX_QUOTED_CHARS], short_lines, n=1, cutoff=0.7
        )
        votes.update(
            indexes_by_line[line][0] - normalized_old_lines.index(anchor) for line in similar_lines[:1]
        )
    for line_offset, _ in votes.most_common(1):
        for index, old_line in enumerate(old_lines, line_offset):
            if 0 <= index < len(lines) and lines[index] != old_line:
                format_line = (
                    ascii if normalize_lookalikes(old_line) in normalize_lookalikes(lines[index]) else repr
                )
                return (
                    f"The closest match differs at line {index + 1}: the file has "
                    f"{format_line(lines[index][:_MAX_QUOTED_CHARS])}, and `old` has "
                    f"{format_line(old_line[:_MAX_QUOTED_CHARS])}."
                )
    return "Read it again, and copy the text exactly."
