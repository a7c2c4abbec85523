"""Build the lines of highlighted code."""

from collections.abc import Hashable
from functools import cache, lru_cache

lazy from pygments.lexer import Lexer
lazy from pygments.lexers import get_all_lexers, get_lexer_by_name

from ..text.glyphs import GLYPHS
from .lines import LogicalLine, StyledSpan, StyledSpans, VerbatimLine, build_plain_lines, merge_spans

MIN_CHUNK_LINES, MAX_CHUNK_LINES = 20, 120
MAX_HIGHLIGHTED_LINE_CHARS = 500  # some lexers take quadratic time in the line length

_ROLES_BY_TOKEN_TYPE = {
    "Keyword": "keyword",
    "Keyword.Type": "type",
    "Keyword.Constant": "number",
    "Operator.Word": "keyword",
    "Name.Function": "function",
    "Name.Builtin": "function",
    "Name.Decorator": "function",
    "Name.Tag": "function",
    "Name.Class": "type",
    "Name.Exception": "type",
    "Name.Attribute": "type",
    "Name.Variable": "type",
    "Literal.String": "string",
    "Literal.Number": "number",
    "Comment": "comment italic",
    "Generic.Inserted": "success",
    "Generic.Deleted": "error",
    "Generic.Heading": "bold",
    "Generic.Subheading": "secondary",
    "Generic.Prompt": "comment",
}


class CodeChunk:
    """Lines of code that are highlighted together, so that strings and comments can span lines.

    Until `is_complete`, each line is highlighted separately, which keeps appending cheap.
    """

    def __init__(self, language: str) -> None:
        self.language = language
        self.lines: list[str] = []
        self.is_complete = False
        self._highlighted_lines: list[StyledSpans] = []

    def should_split_before(self, line: str) -> bool:
        """Return whether `line` starts a new chunk: it looks like a new definition, or the chunk is full."""
        if len(self.lines) < MIN_CHUNK_LINES:
            return False
        return len(self.lines) >= MAX_CHUNK_LINES or (not self.lines[-1] and bool(line[:1].strip()))

    def get_line_spans(self, line_index: int) -> StyledSpans:
        self._highlighted_lines = self._highlighted_lines or highlight_lines(self.lines, self.language)
        return self._highlighted_lines[line_index]


class CodeLine(VerbatimLine):
    """A line of code whose index is the current length of `code_chunk`."""

    __slots__ = ("_code_chunk", "_line_index")

    def __init__(
        self,
        source: str,
        code_chunk: CodeChunk,
        first_row_prefix: StyledSpans,
        continuation_prefix: StyledSpans,
        background_role: str = "",
    ) -> None:
        super().__init__(source, (), first_row_prefix, continuation_prefix, background_role)
        self._code_chunk = code_chunk
        self._line_index = len(code_chunk.lines)

    def get_layout_version(self) -> Hashable:
        return self._code_chunk.is_complete

    def get_spans(self) -> StyledSpans:
        if self._code_chunk.is_complete:
            return self._code_chunk.get_line_spans(self._line_index)
        return highlight_lines([self.source], self._code_chunk.language)[0]


def highlight_lines(lines: list[str], language: str) -> list[StyledSpans]:
    """Return the spans of each of `lines`. They contain exactly the line's text, whatever the lexer emits."""
    plain_lines: list[StyledSpans] = [((line, ""),) for line in lines]
    if not language or not (lexer := _find_lexer(language.lower())):
        return plain_lines
    code = "".join(f"{line}\n" if len(line) <= MAX_HIGHLIGHTED_LINE_CHARS else "\n" for line in lines)
    spans_by_line: list[list[StyledSpan]] = [[] for _ in range(len(lines) + 1)]
    line_index, roles = 0, ""
    for _, token_type, text in lexer.get_tokens_unprocessed(code):
        roles = roles if text.isspace() else _get_token_roles(str(token_type))
        for part_index, part in enumerate(text.split("\n")):
            line_index = min(line_index + bool(part_index), len(lines))
            spans_by_line[line_index].append((part, roles))
    return [
        merge_spans(spans) if "".join(text for text, _ in spans) == line else plain_spans
        for line, spans, plain_spans in zip(lines, spans_by_line, plain_lines, strict=False)
    ]


def build_command_lines(command: str, prefix: StyledSpans = ()) -> list[LogicalLine]:
    """Build the lines of the shell `command` after a prompt sign, with a marker on each continuation row."""
    lines: list[LogicalLine] = []
    code_chunk, continuation_prefix = CodeChunk("bash"), (*prefix, (f"{GLYPHS.wrapped} ", "muted"))
    for source_line in build_plain_lines(command, "", (), ()):
        if code_chunk.should_split_before(source_line.source):
            code_chunk = CodeChunk("bash")
        first_row_prefix = (
            continuation_prefix
            if source_line.is_continuation
            else (*prefix, ("  " if lines else "$ ", "muted"))
        )
        lines.append(CodeLine(source_line.source, code_chunk, first_row_prefix, continuation_prefix))
        lines[-1].is_continuation = source_line.is_continuation
        code_chunk.lines.append(source_line.source)
        code_chunk.is_complete = True
    return lines


@cache
def _get_token_roles(token_type: str) -> str:
    token_type = token_type.removeprefix("Token.")
    return _ROLES_BY_TOKEN_TYPE.get(token_type) or (
        _get_token_roles(token_type.rpartition(".")[0]) if "." in token_type else ""
    )


@lru_cache(maxsize=64)
def _find_lexer(language: str) -> Lexer | None:
    # Looking up an unknown name makes Pygments search every installed package for plugins.
    all_lexers = list(get_all_lexers(plugins=False))
    matching_aliases = [aliases for _, aliases, _, _ in all_lexers if language in aliases]
    matching_aliases += [
        aliases for _, aliases, patterns, _ in all_lexers if aliases and f"*.{language}" in patterns
    ]
    return get_lexer_by_name(matching_aliases[0][0]) if matching_aliases else None
