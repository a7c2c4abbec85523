"""The reply with which a turn ends. Whoever waits for a turn gets its answer, or is told there is none."""

from collections.abc import Sequence

from ..protocol.events import AssistantMessageEvent, SubagentResultEvent, TurnOutcome, UserMessageEvent
from ..storage.event_store import ContextEntry
from . import history

NO_REPLY_TEXT = "(The model ended its turn without a reply.)"
OUTPUT_LIMIT_NOTE = "[This reply is incomplete: it was cut off at the model's length limit.]"


def build_turn_reply(context: Sequence[ContextEntry], outcome: TurnOutcome, *, is_run: bool) -> str:
    """Return the reply of the current turn in `context`, which ends with `outcome`.

    If the final reply is empty, return the text that accompanied the tool calls since the last message. If
    `outcome` is not "ok", only a run has a reply: its last text.
    """
    texts: list[str] = []
    is_before_last_message = False
    for entry in reversed(history.list_turn_entries(context)):
        if isinstance(entry.event, UserMessageEvent | SubagentResultEvent) and outcome == "ok":
            is_before_last_message = True
        elif isinstance(entry.event, AssistantMessageEvent) and entry.event.text.strip():
            if is_before_last_message and texts:
                break
            note = f"\n\n{OUTPUT_LIMIT_NOTE}" if entry.event.reached_output_limit else ""
            texts.insert(0, entry.event.text + note)
            if outcome != "ok" or not entry.event.calls:
                break
    if outcome != "ok":
        return "".join(texts) if is_run else ""
    return "\n\n".join(texts) or NO_REPLY_TEXT


def find_truncation_error(context: Sequence[ContextEntry]) -> str | None:
    """Return the error of a turn in `context` whose final reply reached the length limit, or else None."""
    if (final_reply := history.find_final_reply(context)) and final_reply.reached_output_limit:
        return (
            f"The reply of {final_reply.model} was cut off at its length limit. "
            "Ask it to continue, or raise max_output_tokens in models.toml."
        )
    return None


def find_reply_error(context: Sequence[ContextEntry], final_reply: AssistantMessageEvent) -> str | None:
    """Return why the current turn in `context` fails with `final_reply`, or None if it succeeds."""
    if final_reply.text.strip():
        return None
    if final_reply.reached_output_limit:
        return (
            f"The reply of {final_reply.model} was cut off at its length limit before it had any text. "
            "Lower the thinking level, or raise max_output_tokens in models.toml."
        )
    has_output = any(
        isinstance(entry.event, AssistantMessageEvent) and (entry.event.calls or entry.event.text.strip())
        for entry in history.list_turn_entries(context)
    )
    return None if has_output else f"The reply of {final_reply.model} was empty."
