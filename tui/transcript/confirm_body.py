"""Render the body of a confirm."""

from typing import Literal

from textual.strip import Strip

from ...core.protocol.escape import escape_invisible
from ..text.theme import ColorTheme
from .code import build_command_lines
from .diffs import iter_diff_lines
from .lines import build_plain_lines
from .strips import render_row


def render_confirm_body(
    body: str, body_kind: Literal["command", "diff", "text"], width: int, theme: ColorTheme
) -> list[Strip]:
    """Render all of `body`, wrapped to `width`, with no character hidden or dropped."""
    body = escape_invisible(body)
    if body_kind == "text":
        lines = build_plain_lines(body, "", (), ())
    else:
        lines = build_command_lines(body) if body_kind == "command" else list(iter_diff_lines(body))
    return [render_row(row, width, theme) for line in lines for row in line.build_rows(width)]
