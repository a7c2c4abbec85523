"""The transcript block of a tool call, from its request to its result."""

from msgspec.structs import replace

from ...core.protocol.events import (
    ConfirmResolvedEvent,
    DeliveryEvent,
    FilesChangedEvent,
    ToolCall,
    ToolEndedEvent,
    ToolStartedEvent,
)
from ..text.glyphs import GLYPHS
from ..text.sanitize import StreamSanitizer, sanitize_text, truncate_line
from ..text.summaries import (
    APPROXIMATE_CHANGES_NOTE,
    EventHeadline,
    build_headline,
    format_file_path,
    parse_call_arguments,
    summarize_call,
    summarize_result,
)
from .blocks import (
    BAR_SPANS,
    INDENT_SPANS,
    MAX_FOLDED_MESSAGE_LINES,
    BlockKey,
    TranscriptBlock,
    build_headline_lines,
)
from .code import build_command_lines
from .diffs import iter_diff_lines
from .lines import HeadingLine, LogicalLine, StyledSpans, VerbatimLine, build_plain_lines

MAX_OUTPUT_CHARS = 16_000  # of a running command's output
MAX_FOLDED_OUTPUT_LINES = 4
MAX_FOLDED_LINE_CHARS = 400
MAX_FOLDED_DIFF_LINES = 14
MAX_FOLDED_CHANGE_LINES = 4

_COLOR_ROLES_BY_STATUS = {"ok": "success", "failed": "error"}
_COMMAND_TOOL_NAMES = ("exec", "process")
_STYLES_BY_CHANGE_STATUS = {
    "added": ("created", "success"),
    "modified": ("changed", "accent"),
    "deleted": ("deleted", "error"),
}
_OUTPUT_PREFIX = (*INDENT_SPANS, *BAR_SPANS)


class OutputTail:
    """The sanitized last `MAX_OUTPUT_CHARS` of a running command's output."""

    def __init__(self) -> None:
        self.text = ""
        self._sanitizer = StreamSanitizer()

    def append_chunk(self, chunk: str) -> None:
        self.text = (self.text + self._sanitizer.sanitize_chunk(chunk))[-MAX_OUTPUT_CHARS:]


class ToolCallBlock(TranscriptBlock):
    """A tool call.

    Folded, it shows one heading row and the diff, or the end of the output of a command or a failed call.
    Refusals and changed files are shown whatever its status, which a pipe can turn into "ok".
    """

    is_compact = is_foldable = True

    def __init__(self, key: BlockKey, call: ToolCall) -> None:
        super().__init__(key)
        self.call = call
        self.output: OutputTail | None = None
        self._start_event: ToolStartedEvent | None = None
        self._end_event: ToolEndedEvent | None = None
        self._changes_event: FilesChangedEvent | None = None
        self._decisions: list[ConfirmResolvedEvent] = []

    @property
    def text(self) -> str:
        end_event = self._end_event
        result = (
            (end_event.diff or end_event.output) if end_event else self.output.text if self.output else ""
        )
        changed_paths = [change.path for change in self._changes_event.changes] if self._changes_event else []
        return "\n".join([self.call.name, *parse_call_arguments(self.call).values(), result, *changed_paths])

    def apply_event(
        self, event: ToolStartedEvent | ToolEndedEvent | ConfirmResolvedEvent | FilesChangedEvent
    ) -> None:
        if event in (self._start_event, self._end_event, *self._decisions):
            return
        if isinstance(event, ConfirmResolvedEvent):
            self._decisions.append(event)
        elif isinstance(event, FilesChangedEvent):
            self._changes_event = event
        elif isinstance(event, ToolStartedEvent):
            self._start_event = event
        else:
            self._end_event, self.output = event, None
        self.invalidate_lines()

    def build_lines(self) -> list[LogicalLine]:
        verb, subject = summarize_call(self.call)
        title = ((verb, "secondary bold"), (f" {subject}", ""))
        lines: list[LogicalLine] = [
            HeadingLine(f"{verb} {subject}", title, self.fold_indicator, self._build_status_spans())
        ]
        if self.is_unfolded:
            lines += self._build_argument_lines()
        for decision in self._decisions:
            if subject and subject in truncate_line(decision.subject, 1000):
                decision = replace(decision, subject="")
            if (self.is_unfolded or decision.choice != "granted") and (
                decision_headline := build_headline(decision)
            ):
                lines += build_headline_lines(decision_headline, INDENT_SPANS)
        lines += self._build_result_lines()
        for refusal in self._list_refusals():
            refusal_headline = EventHeadline(GLYPHS.waiting, "warning", sanitize_text(refusal))
            lines += build_headline_lines(refusal_headline, INDENT_SPANS)
        return lines + self._build_change_lines()

    def _build_status_spans(self) -> StyledSpans:
        execution_location = truncate_line(self._start_event.execution_location) if self._start_event else ""
        location_span = (
            (f"{execution_location} ", "warning")
            if execution_location == "host"
            else (f"{execution_location} " if self.is_unfolded else "", "muted")
        )
        if end_event := self._end_event:
            status_label, separator, status_detail = summarize_result(end_event).partition(" ")
            color_role = _COLOR_ROLES_BY_STATUS.get(end_event.status, "warning")
            if end_event.status == "ok" and self.call.name in _COMMAND_TOOL_NAMES:
                # The exit code is that of a pipe's last program, so it does not prove success.
                color_role = "warning" if end_event.refusals else "muted"
            return (
                location_span,
                (status_label, color_role),
                (separator + status_detail, "muted"),
            )
        if self._start_event:
            return (location_span, (f"{GLYPHS.working} running", "primary"))
        return ((f"{GLYPHS.queued} waiting", "muted"),)

    def _build_argument_lines(self) -> list[LogicalLine]:
        lines: list[LogicalLine] = []
        for name, value in parse_call_arguments(self.call).items():
            if name == "command":
                lines += build_command_lines(sanitize_text(value), INDENT_SPANS)
            elif name == "path" or not (self._end_event and self._end_event.diff):
                label = (*INDENT_SPANS, (f"{truncate_line(name, 40)}: ", "muted"))
                lines += build_plain_lines(sanitize_text(value).rstrip(), "", label, INDENT_SPANS * 2)
        return lines

    def _build_result_lines(self) -> list[LogicalLine]:
        end_event = self._end_event
        if end_event is None:
            return build_output_lines(self.output.text if self.output else "", self.is_unfolded)
        if end_event.diff:
            # The heading already shows the path.
            diff_lines = iter_diff_lines(sanitize_text(end_event.diff), INDENT_SPANS, omit_header=True)
            return self.truncate_lines(list(diff_lines), MAX_FOLDED_DIFF_LINES, INDENT_SPANS)
        output = end_event.output + "\n[image]" * len(end_event.images)
        if end_event.status == "denied" and not (self.is_unfolded and self._was_denied_by_owner()):
            return []  # the decision or the refusal states the reason
        if not (self.is_unfolded or end_event.status != "ok" or self.call.name in _COMMAND_TOOL_NAMES):
            return []
        for refusal in end_event.refusals:
            output = "".join(
                output.rsplit(f"[{refusal}]\n" if f"[{refusal}]\n" in output else f"[{refusal}]", 1)
            )
        return build_output_lines(sanitize_text(output), self.is_unfolded, is_finished=True)

    def _list_refusals(self) -> list[str]:
        if not (end_event := self._end_event):
            return []
        if end_event.status == "denied" and not self._was_denied_by_owner():
            return [end_event.output.strip()]
        return [f"muntin: {refusal}" for refusal in end_event.refusals]

    def _build_change_lines(self) -> list[LogicalLine]:
        if not (event := self._changes_event):
            return []
        listed_changes = event.changes if self.is_unfolded else event.changes[:MAX_FOLDED_CHANGE_LINES]
        lines: list[LogicalLine] = []
        for change in listed_changes:
            verb, color_role = _STYLES_BY_CHANGE_STATUS[change.status]
            path = format_file_path(change.path, 1000)
            lines.append(
                LogicalLine(
                    f"{verb} {path}", ((f"{verb} ", color_role), (path, "")), INDENT_SPANS, INDENT_SPANS * 5
                )
            )
        notes = []
        if hidden_count := len(event.changes) - len(listed_changes) + event.omitted_count:
            notes.append(f"and {hidden_count:,} more")
        if event.is_ambiguous:
            notes.append("another command ran here at the same time, and may have made some of these changes")
        if event.is_approximate:
            notes.append(APPROXIMATE_CHANGES_NOTE)
        return lines + (
            build_plain_lines("; ".join(notes), "muted", INDENT_SPANS, INDENT_SPANS) if notes else []
        )

    def _was_denied_by_owner(self) -> bool:
        """Return whether a confirm denied the call, in which case its decision is already displayed."""
        return any(decision.choice in ("deny", "expired") for decision in self._decisions)


class OwnerCommandBlock(TranscriptBlock):
    """A command that the owner ran with `!`, and the end of its output."""

    is_foldable = True

    def __init__(self, key: BlockKey, event: DeliveryEvent) -> None:
        super().__init__(key)
        self._event = event

    @property
    def text(self) -> str:
        return f"{self._event.command}\n{self._event.text}"

    def build_lines(self) -> list[LogicalLine]:
        command, outcome = truncate_line(self._event.command), self._event.outcome
        title = (("you ran ", "accent bold"), (command, ""))
        status = ((outcome, _COLOR_ROLES_BY_STATUS.get(outcome, "warning")),)
        output_lines = build_output_lines(
            sanitize_text(self._event.text),
            self.is_unfolded,
            is_finished=True,
            max_line_count=MAX_FOLDED_MESSAGE_LINES,
        )
        return [HeadingLine(command, title, self.fold_indicator, status), *output_lines]


class CommandReportBlock(TranscriptBlock):
    """The end of a background command. The body of `headline` is its output, which is not markdown."""

    def __init__(self, key: BlockKey, headline: EventHeadline) -> None:
        super().__init__(key)
        self._headline = headline

    @property
    def text(self) -> str:
        return f"{self._headline}\n{self._headline.body}"

    def build_lines(self) -> list[LogicalLine]:
        return [*build_headline_lines(self._headline), *build_output_lines(self._headline.body, True)]


def build_output_lines(
    output: str,
    is_unfolded: bool,
    *,
    is_finished: bool = False,
    max_line_count: int = MAX_FOLDED_OUTPUT_LINES,
) -> list[LogicalLine]:
    """Build the lines of the sanitized `output`: unless `is_unfolded`, its last `max_line_count` with text.

    They wrap only once `is_finished`, so that a running command keeps a constant height.
    """
    if not (output := output.rstrip().lstrip("\n")):
        return []
    if is_unfolded:
        return build_plain_lines(output, "muted", _OUTPUT_PREFIX, _OUTPUT_PREFIX, VerbatimLine)
    recent_lines = [
        line for line in output.rsplit("\n", max_line_count * 10)[-max_line_count * 10 :] if line.strip()
    ]
    tail_lines = [
        line if len(line) <= MAX_FOLDED_LINE_CHARS else line[:MAX_FOLDED_LINE_CHARS] + GLYPHS.ellipsis
        for line in recent_lines[-max_line_count:]
    ]
    if is_finished:
        return build_plain_lines("\n".join(tail_lines), "muted", _OUTPUT_PREFIX, _OUTPUT_PREFIX)
    return [HeadingLine(line, ((line, "muted"),), _OUTPUT_PREFIX) for line in tail_lines]
