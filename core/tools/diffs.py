"""Unified diffs for confirms and the transcript, whose cost follows the size of the change."""

import re
from bisect import bisect_left
from difflib import unified_diff

_CONTEXT_LINE_COUNT = 3
_MAX_LINE_PAIRS = 10_000_000  # above this, all old lines are shown as removed and all new lines as added
_MAX_REMOVED_LINES = 2000


def format_unified_diff(file_name: str, old_text: str | None, new_text: str) -> str:
    """Return the diff from `old_text`, which is None for a new file, to `new_text`. No added line is cut."""
    line_offset, old_lines, new_lines = _extract_changed_lines(old_text or "", new_text)
    if max(len(old_lines), 1) * max(len(new_lines), _MAX_REMOVED_LINES) <= _MAX_LINE_PAIRS:
        body = list(unified_diff(old_lines, new_lines, n=_CONTEXT_LINE_COUNT))[2:]
    else:
        body = [
            f"@@ -1,{len(old_lines)} +1,{len(new_lines)} @@\n",
            *(f"-{line}" for line in old_lines[:_MAX_REMOVED_LINES]),
        ]
        if (omitted_line_count := len(old_lines) - _MAX_REMOVED_LINES) > 0:
            body.append(f"\\ {omitted_line_count:,} more lines removed\n")
        body += [f"+{line}" for line in new_lines]
    if not body:
        return ""
    lines = (
        _shift_hunk_header(line, line_offset) if line.startswith("@@") else _ensure_line_terminator(line)
        for line in body
    )
    return f"--- {'/dev/null' if old_text is None else file_name}\n+++ {file_name}\n{''.join(lines)}"


def _extract_changed_lines(old_text: str, new_text: str) -> tuple[int, list[str], list[str]]:
    """Return the count of skipped leading lines, then the changed lines of each text with their context."""
    start_offset = _measure_common_prefix(old_text, new_text)
    for _ in range(_CONTEXT_LINE_COUNT + 1):
        start_offset = max(old_text.rfind("\n", 0, start_offset), 0)
    start_offset += start_offset > 0
    skipped_line_count, old_text, new_text = (
        old_text.count("\n", 0, start_offset),
        old_text[start_offset:],
        new_text[start_offset:],
    )
    end_offset = len(old_text) - _measure_common_prefix(old_text[::-1], new_text[::-1])
    for _ in range(_CONTEXT_LINE_COUNT + 1):
        end_offset = old_text.find("\n", end_offset) + 1 or len(old_text)
    old_lines, new_lines = (
        re.findall(r"[^\n]*\n|[^\n]+", text[: len(text) - len(old_text) + end_offset])
        for text in (old_text, new_text)
    )
    return skipped_line_count, old_lines, new_lines


def _measure_common_prefix(left: str, right: str) -> int:
    """Return the length of the common prefix of `left` and `right`."""
    return bisect_left(
        range(min(len(left), len(right))), True, key=lambda index: not right.startswith(left[: index + 1])
    )


def _shift_hunk_header(header: str, line_offset: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda match: str(int(match[0]) + line_offset), header)


def _ensure_line_terminator(line: str) -> str:
    return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
