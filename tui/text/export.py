"""Export a transcript as a markdown or JSON document, in which untrusted text is inert."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from textwrap import indent

import msgspec

from ...core.protocol import number_format
from ...core.protocol.events import AssistantMessageEvent, LogEntry, ToolEndedEvent, UserMessageEvent
from ...core.protocol.views import SessionInfo
from .sanitize import sanitize_text, truncate_line
from .summaries import (
    build_headline,
    format_speaker,
    join_with_dots,
    parse_call_arguments,
    summarize_call,
    summarize_result,
)

_MARKDOWN_SPECIAL_CHARS = re.compile(r"[][\\`*_<>&!#|~$]")
# Content that a viewer would act on: HTML, an image, a link definition, or a link that is not HTTP(S).
_ACTIVE_CONTENT = re.compile(r"<[A-Za-z/!?]|!\[|\]:\s*[^\s:]+:|\]\((?!https?://)")


def to_json(session: SessionInfo, entries: Iterable[LogEntry]) -> str:
    """Serialize `session` and `entries` as stored.

    The output is ASCII, so it contains no control sequence.
    """
    return json.dumps(msgspec.to_builtins({"session": session, "entries": list(entries)}), indent=2) + "\n"


def to_markdown(session: SessionInfo, entries: Iterable[LogEntry]) -> str:
    """Render `session` and `entries` as markdown.

    Replies are quoted and other text is fenced, so no content can forge a heading or load a resource.
    """
    metadata_line = join_with_dots(
        session.key,
        session.model,
        number_format.format_tokens(session.usage),
        number_format.format_cost(session.usage),
    )
    parts = [f"# {_escape_markdown(session.label)}", _escape_markdown(metadata_line)]
    call_summaries: dict[str, str] = {}
    for entry in entries:
        parts += _render_entry(entry, call_summaries)
    return "\n\n".join(filter(None, parts)) + "\n"


def _render_entry(entry: LogEntry, call_summaries: dict[str, str]) -> Iterator[str]:
    formatted_time = datetime.fromtimestamp(entry.at).astimezone().strftime("%Y-%m-%d %H:%M %Z")
    match event := entry.event:
        case UserMessageEvent():
            yield f"## {_escape_markdown(join_with_dots(format_speaker(event), formatted_time))}"
            yield _format_code_block(event.text + " [image]" * len(event.images))
        case AssistantMessageEvent():
            yield f"## {_escape_markdown(join_with_dots(event.model, formatted_time))}"
            if event.thinking:
                yield from ("*Thinking*", _format_blockquote(event.thinking), "*Reply*" if event.text else "")
            yield _format_blockquote(event.text)
            for call in event.calls:
                call_summaries[call.id] = " ".join(summarize_call(call))
                yield f"**{_escape_markdown(call.name)}**"
                yield _format_code_block(
                    "\n".join(f"{name}: {value}" for name, value in parse_call_arguments(call).items())
                )
        case ToolEndedEvent():
            yield f"**{summarize_result(event)}**: {_escape_markdown(call_summaries.pop(event.call, 'tool'))}"
            yield from (_format_code_block(event.diff, "diff"), _format_code_block(event.output))
    if headline := build_headline(event, entry.at):
        yield from (
            _escape_markdown(str(headline)),
            _format_blockquote(headline.body),
            _escape_markdown(headline.footer),
        )


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARS.sub(r"\\\g<0>", truncate_line(text, len(text)))


def _format_code_block(text: str, language: str = "text") -> str:
    text = sanitize_text(text).rstrip()
    fence = max([*re.findall("``+", text), "``"], key=len) + "`"
    return text and f"{fence}{language}\n{text}\n{fence}"


def _format_blockquote(markdown: str) -> str:
    markdown = sanitize_text(markdown).strip()
    return (
        _format_code_block(markdown, "markdown")
        if _ACTIVE_CONTENT.search(markdown)
        else indent(markdown, "> ", bool)
    )
