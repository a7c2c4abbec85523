"""The rows at the bottom of a pane: its plan, background commands, ports and queued messages."""

from ...core.protocol.views import PlanStep, SessionInfo
from ..text.glyphs import GLYPHS
from ..text.sanitize import truncate_line

type FooterRow = tuple[tuple[str, str], ...]  # each part is a text and its theme roles

_STYLES_BY_STEP_STATUS = {  # (glyph, its roles, the text's roles)
    "done": (GLYPHS.ok, "success", "muted"),
    "in_progress": (GLYPHS.working, "secondary", "bold"),
    "pending": (GLYPHS.idle, "muted", ""),
}


def build_footer_rows(
    session_info: SessionInfo, max_row_count: int, *, take_back_key: str, is_over_ssh: bool
) -> list[FooterRow]:
    """Build at most `max_row_count` rows. The plan shrinks first, and a count replaces any omitted rows.

    `take_back_key` is the key that takes a queued message back, or "" if the pane has no focus. If
    `is_over_ssh`, a port's row has the option that forwards it to the user's machine.
    """
    command_rows: list[FooterRow] = [
        ((f"{GLYPHS.working} in the background  ", "secondary"), (truncate_line(command.command), ""))
        for command in session_info.background_commands
    ]
    command_rows += [
        (
            (
                f"{GLYPHS.working} running  " if command.is_running else f"{GLYPHS.queued} runs next  ",
                "accent",
            ),
            (f"!{truncate_line(command.command)}", ""),
        )
        for command in session_info.owner_commands
    ]
    port_rows: list[FooterRow] = [
        (
            (f"{GLYPHS.working} port {port.port}  ", "secondary"),
            (port.url, "primary underline"),
            (f"  with ssh {port.ssh_option}" if is_over_ssh else "", "muted"),
        )
        for port in session_info.ports
    ]
    queue_rows: list[FooterRow] = [
        ((f"{GLYPHS.queued} queued  ", "accent"), (truncate_line(text), "")) for text in session_info.queued
    ]
    if queue_rows and take_back_key:
        queue_rows[-1] += ((f"  {take_back_key} takes yours back", "muted"),)
    sections = [section for section in (command_rows, port_rows, queue_rows) if section]
    plan_row_count = max_row_count - sum(map(len, sections))
    if session_info.plan and (plan_row_count > 0 or len(sections) < max_row_count):
        sections.insert(0, _build_plan_rows(session_info.plan, plan_row_count))
    return _fit_sections(sections, max_row_count)


def _fit_sections(sections: list[list[FooterRow]], max_row_count: int) -> list[FooterRow]:
    """Join `sections`, removing the oldest rows of the longest until `max_row_count` rows remain."""
    row_limit = max_row_count
    while row_limit > 1 and sum(min(len(section), row_limit) for section in sections) > max_row_count:
        row_limit -= 1
    rows: list[FooterRow] = []
    for section in sections:
        (label, *parts), *other_rows = section[-row_limit:]
        hidden_count = len(section) - len(other_rows) - 1
        rows += [(label, (f"({hidden_count} more) " if hidden_count else "", "muted"), *parts), *other_rows]
    return rows[-max_row_count:]


def _build_plan_rows(plan: tuple[PlanStep, ...], max_row_count: int) -> list[FooterRow]:
    """Build a heading and the steps around the current one, or a single row if there is no room for them."""
    done_count = sum(step.status == "done" for step in plan)
    heading = (("plan  ", "primary bold"), (f"{done_count} of {len(plan)} done", "muted"))
    if done_count == len(plan):
        return [heading]
    current_index = min(
        range(len(plan)), key=lambda index: ("in_progress", "pending", "done").index(plan[index].status)
    )
    if max_row_count < 3:
        return [(*heading, (f"  {truncate_line(plan[current_index].text)}", ""))]
    step_count = max_row_count - 1
    rows: list[FooterRow] = [heading]
    for step in plan[max(0, min(current_index - 1, len(plan) - step_count)) :][:step_count]:
        glyph, glyph_roles, text_roles = _STYLES_BY_STEP_STATUS[step.status]
        rows.append(((f"{glyph} ", glyph_roles), (truncate_line(step.text), text_roles)))
    return rows
