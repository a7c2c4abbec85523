"""Print command output. All text is sanitized, so that none reaches the terminal as a control sequence."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
lazy from msgspec import json
lazy from rich.cells import cell_len

from ..text.sanitize import sanitize_text, truncate_line

# JSON encoding escapes the other control characters
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_stdout(text: str) -> None:
    """Print `text`, a command's result, to stdout."""
    click.echo(sanitize_text(text))


def print_stderr(text: str) -> None:
    """Print `text`, a diagnostic, to stderr so that it stays out of a pipe."""
    click.echo(sanitize_text(text), err=True)


def print_json(value: object, *, indent: int = 2) -> None:
    """Print `value` as JSON, on one line if `indent` is 0."""
    text = json.format(json.encode(value), indent=indent).decode()
    click.echo(_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty_message: str) -> None:
    """Print `rows` in aligned columns, with None as a dash.

    If there are none, print `empty_message` to stderr.
    """
    lines = [[_format_cell(value) for value in row] for row in rows]
    if not lines:
        print_stderr(empty_message)
        return
    lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)][:-1]
    padded_rows = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        + [last_cell]
        for *cells, last_cell in lines
    )
    click.echo("\n".join("  ".join(cells) for cells in padded_rows))


def _format_cell(value: object) -> str:
    return "-" if value is None or value == "" else truncate_line(str(value), 500)


def format_local_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M")
