"""Build the lines of a unified diff, with syntax highlighting and the changed words marked."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import PurePosixPath
lazy from difflib import SequenceMatcher

from ..text.glyphs import GLYPHS
from .code import MAX_HIGHLIGHTED_LINE_CHARS, CodeChunk
from .lines import LogicalLine, StyledSpans, VerbatimLine, add_role_to_range, build_plain_lines

MAX_HIGHLIGHTED_DIFF_LINES = 1000  # a confirm card lays out all of its diff at once

_MIN_SIMILARITY = 0.5  # less similar lines are a rewrite, in which no word is marked
_MAX_PAIRING_DISTANCE = 4
_MAX_COMPARED_TOKEN_COUNT = 150  # the comparison takes quadratic time
_ROLES_BY_SIGN = {"+": ("success", "added"), "-": ("error", "removed"), " ": ("", "")}
_HUNK_HEADER_PATTERN = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_TOKEN_PATTERN = re.compile(r"\w+|\s+|.")

type _OffsetRanges = list[tuple[int, int]]


class _Replacement:
    """Consecutive removed and added lines, which are compared only when one of them is displayed."""

    def __init__(self) -> None:
        self.lines_by_sign: dict[str, list[str]] = {"-": [], "+": []}

    @cached_property
    def changed_ranges(self) -> dict[tuple[str, int], _OffsetRanges]:
        """The changed offsets of each line that has a similar counterpart, by sign and line index."""
        ranges: dict[tuple[str, int], _OffsetRanges] = {}
        added_lines, first_index = self.lines_by_sign["+"], 0
        for removed_index, removed_line in enumerate(self.lines_by_sign["-"]):
            for added_index in range(first_index, len(added_lines))[:_MAX_PAIRING_DISTANCE]:
                if comparison := _compare_lines(removed_line, added_lines[added_index]):
                    ranges["-", removed_index], ranges["+", added_index] = comparison
                    first_index = added_index + 1
                    break
        return ranges


class _DiffLine(VerbatimLine):
    """A line of a hunk. Constructing it appends its code to `code_chunk` and to `replacement`."""

    __slots__ = ("_chunk_index", "_code_chunk", "_replacement", "_replacement_index")

    def __init__(
        self,
        source: str,
        code_chunk: CodeChunk,
        replacement: _Replacement,
        first_row_prefix: StyledSpans,
        continuation_prefix: StyledSpans,
    ) -> None:
        super().__init__(source, (), first_row_prefix, continuation_prefix, _ROLES_BY_SIGN[source[0]][1])
        changed_lines = replacement.lines_by_sign.get(source[0], [])
        self._code_chunk, self._chunk_index = code_chunk, len(code_chunk.lines)
        self._replacement, self._replacement_index = replacement, len(changed_lines)
        code_chunk.lines.append(source[1:])
        changed_lines.append(source[1:])

    def get_spans(self) -> StyledSpans:
        sign, spans = self.source[0], self._code_chunk.get_line_spans(self._chunk_index)
        if sign != " ":
            for start, end in self._replacement.changed_ranges.get((sign, self._replacement_index), ()):
                spans = add_role_to_range(spans, start, end, f"foreground {self.background_role}_word")
        return ((sign, _ROLES_BY_SIGN[sign][0]), *spans)


def iter_diff_lines(
    diff: str, prefix: StyledSpans = (), *, omit_header: bool = False
) -> Iterator[LogicalLine]:
    """Yield the numbered lines of the unified `diff`, keeping the signs so that color is not the only cue.

    The file header selects the language. With `omit_header`, it is not yielded.
    """
    line_numbers: dict[str, int] = {}  # of the next removed and the next added line; empty in the header
    language, code_chunks, replacement = "", dict[str, CodeChunk](), _Replacement()
    continuation_prefix = (*prefix, (f"{GLYPHS.wrapped:>5}", "muted"))
    for line_index, text in enumerate(diff.removesuffix("\n").split("\n")):
        sign, line_number = text[:1], ""
        if hunk_match := _HUNK_HEADER_PATTERN.match(text):
            line_numbers = {"-": int(hunk_match[1][:9]), "+": int(hunk_match[2][:9])}
            code_chunks, replacement = {}, _Replacement()
        elif line_numbers and sign in _ROLES_BY_SIGN:
            line_number = str(line_numbers["-" if sign == "-" else "+"])
            line_numbers = {side: number + (sign in (side, " ")) for side, number in line_numbers.items()}
        elif not line_numbers and text.startswith(("--- ", "+++ ")):
            language = _get_language(text[4:]) or language
            if omit_header:
                continue
        first_row_prefix = (*prefix, (f"{line_number:>4} ", "muted"))
        if (
            not line_number
            or line_index > MAX_HIGHLIGHTED_DIFF_LINES
            or len(text) > MAX_HIGHLIGHTED_LINE_CHARS
        ):
            roles, background_role = _ROLES_BY_SIGN[sign] if line_number else ("muted", "")
            yield from build_plain_lines(
                text, roles, first_row_prefix, continuation_prefix, VerbatimLine, background_role
            )
            continue
        # Each side is lexed as a text of its own, so that a removed quote cannot open a string in the other.
        for side in "-+":
            if side not in code_chunks or code_chunks[side].should_split_before(text[1:]):
                code_chunks[side] = CodeChunk(language)
        if sign == " ":
            code_chunks["-"].lines.append(text[1:])
        if sign == " " or (sign == "-" and replacement.lines_by_sign["+"]):
            replacement = _Replacement()
        yield _DiffLine(
            text, code_chunks["-" if sign == "-" else "+"], replacement, first_row_prefix, continuation_prefix
        )


def _get_language(header_path: str) -> str:
    """Return the extension of `header_path`, or a name such as "Makefile" that has none."""
    path = PurePosixPath(header_path.partition("\t")[0])
    return "" if header_path == "/dev/null" else path.suffix[1:] or path.name


def _compare_lines(removed_line: str, added_line: str) -> tuple[_OffsetRanges, _OffsetRanges] | None:
    """Return the offsets of the words that differ in each line, or None if the lines are not similar."""
    removed_tokens, added_tokens = _TOKEN_PATTERN.findall(removed_line), _TOKEN_PATTERN.findall(added_line)
    if max(len(removed_tokens), len(added_tokens)) > _MAX_COMPARED_TOKEN_COUNT:
        return None
    removed_offsets = list(accumulate(map(len, removed_tokens), initial=0))
    added_offsets = list(accumulate(map(len, added_tokens), initial=0))
    removed_ranges: _OffsetRanges = []
    added_ranges: _OffsetRanges = []
    common_length = 0
    opcodes = SequenceMatcher(str.isspace, removed_tokens, added_tokens, autojunk=False).get_opcodes()
    for tag, removed_start, removed_end, added_start, added_end in opcodes:
        if tag == "equal":
            common_length += len("".join(removed_tokens[removed_start:removed_end]).strip())
        else:
            removed_ranges.append((removed_offsets[removed_start], removed_offsets[removed_end]))
            added_ranges.append((added_offsets[added_start], added_offsets[added_end]))
    shorter_length = min(len(removed_line.strip()), len(added_line.strip()))
    is_similar = common_length > 0 and common_length >= _MIN_SIMILARITY * shorter_length
    return (removed_ranges, added_ranges) if is_similar else None
