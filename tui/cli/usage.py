"""`muntin usage`: report tokens and cost."""

from typing import Literal

import click

from ...core.protocol import number_format
from ...core.protocol.events import TokenUsage
from ...core.protocol.sessions import ReportUsage
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_table


@click.command(
    "usage",
    epilog=format_examples("muntin usage", "muntin usage --by day --days 7", "muntin usage --by job --json"),
)
@click.option(
    "--by",
    "group_by",
    type=click.Choice(["agent", "session", "job", "day"], False),
    default="agent",
    help="What each row sums.",
)
@click.option("--days", type=click.IntRange(1, 36500), metavar="N", help="Count only the last N days.")
@agent_option
@json_option
def report_usage(
    group_by: Literal["agent", "session", "job", "day"], days: int | None, agent_id: str | None, as_json: bool
) -> None:
    """Report tokens and cost. Input includes cached tokens, and output includes reasoning.

    A ~ marks counts that were estimated because the provider sent none.
    """
    report = send_request(ReportUsage(group_by, agent_id, days))
    if as_json:
        print_json(report)
        return
    group_columns = ["agent"] if group_by == "agent" else ["agent", group_by]
    rows = [[*[row.agent, row.name][: len(group_columns)], *_format_usage_cells(row.usage)] for row in report]
    if len(rows) > 1:
        total = sum((row.usage for row in report), TokenUsage())
        rows.append([*["total", ""][: len(group_columns)], *_format_usage_cells(total)])
    print_table(
        [*group_columns, "input", "cached", "output", "reasoning", "cost"],
        rows,
        empty_message="Nothing was used.",
    )


def _format_usage_cells(token_usage: TokenUsage) -> list[str]:
    counts = (token_usage.input, token_usage.cache_read, token_usage.output, token_usage.reasoning)
    prefix = "~" if token_usage.estimated else ""
    return [
        *(prefix + number_format.format_count(count) for count in counts),
        number_format.format_cost(token_usage),
    ]
