"""Parse emphasis, code and links within a paragraph of markdown."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

lazy from markdown_it import MarkdownIt
lazy from markdown_it.rules_inline import StateInline
lazy from markdown_it.token import Token

from ..text.sanitize import sanitize_text
from .lines import LogicalLine, StyledSpan, StyledSpans, merge_spans

HEADING_ROLES = {1: "primary bold underline", 2: "primary bold"}

_MARKUP_PATTERN = re.compile(r"[*_`~\[<\\&]")
_ROLES_BY_TAG = {"strong": "bold", "em": "italic", "s": "strike", "a": "primary underline"}
_DUNDER_PATTERN = re.compile(
    r"(?<=\w[./])__[a-z]\w*?__(?!\w)|__[a-z]\w*?__(?=\.\w|[(/])"
    r"|__(?:init|main|name|file|all|dict|class|slots|repr|str|eq|len|iter|call|doc|future"
    r"|pycache|tests|proto)__(?!\w)"
)
_MAX_DUNDER_CHARS = 80


class ProseLine(LogicalLine):
    """A line of markdown, which is parsed only when it is displayed. `env` holds the link definitions."""

    __slots__ = ("_env", "_markdown", "_roles")

    def __init__(
        self,
        source: str,
        markdown: str,
        roles: str,
        first_row_prefix: StyledSpans,
        continuation_prefix: StyledSpans,
        env: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(source, (), first_row_prefix, continuation_prefix)
        self._markdown = markdown
        self._roles = roles
        self._env = env

    def get_spans(self) -> StyledSpans:
        return parse_inline_markdown(self._markdown, self._roles, self._env)


def contains_markup(markdown: str) -> bool:
    return bool(_MARKUP_PATTERN.search(markdown))


def parse_inline_markdown(markdown: str, roles: str = "", env: dict[str, Any] | None = None) -> StyledSpans:
    """Parse one line into spans. A link is followed by its URL, so that its text cannot hide its target."""
    return parse_inline_lines(markdown, roles, env)[0] if contains_markup(markdown) else ((markdown, roles),)


def parse_inline_lines(markdown: str, roles: str, env: dict[str, Any] | None) -> list[StyledSpans]:
    """Parse a paragraph into the spans of each line. Both soft and hard breaks end a line."""
    if not contains_markup(markdown):
        return [((line.strip(" \t"), roles),) for line in markdown.split("\n")]
    lines: list[list[StyledSpan]] = [[]]
    for span in _iter_inline_spans(_get_parser().parseInline(markdown, env)[0].children or [], roles):
        if span is None:
            lines.append([])
        else:
            lines[-1].append(span)
    return list(map(merge_spans, lines))


def _iter_inline_spans(tokens: list[Token], roles: str) -> Iterator[StyledSpan | None]:
    """Yield the spans of `tokens`, and None for each line break."""
    role_stack, link_url, link_text = [roles], "", ""
    for token in tokens:
        text = sanitize_text(token.content).replace("\n", " ")  # an entity can encode any character
        if token.type == "link_open":
            link_url, link_text = str(token.attrs["href"]), ""
        elif token.type == "link_close" and link_url.removeprefix("mailto:") not in (link_text, ""):
            yield f" ({link_url})", "muted"
        if token.nesting > 0:
            role_stack.append(f"{role_stack[-1]} {_ROLES_BY_TAG[token.tag]}")
        elif token.nesting < 0:
            role_stack.pop()
        elif token.type in ("softbreak", "hardbreak"):
            yield None
        elif token.type == "image":
            description = "".join(
                span[0] if span else " " for span in _iter_inline_spans(token.children or [], "")
            )
            yield f"[image: {description}] ({token.attrs['src']})", "muted"
        else:
            link_text += text
            yield text, f"{role_stack[-1]} secondary" if token.type == "code_inline" else role_stack[-1]


def _parse_dunder_name(state: StateInline, is_silent: bool) -> bool:
    """Consume a name such as `__init__.py` as text. CommonMark would read it as strong emphasis."""
    name_match = _DUNDER_PATTERN.match(state.src, state.pos, min(state.posMax, state.pos + _MAX_DUNDER_CHARS))
    if name_match:
        state.pending += "" if is_silent else name_match[0]
        state.pos = name_match.end()
    return bool(name_match)


@cache
def _get_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
    parser.inline.ruler.before("emphasis", "dunder_name", _parse_dunder_name)
    return parser
