"""Replacement of a message that cannot fit in the model's context window with a file."""

from collections.abc import Sequence

from ..boxes.box import Box
from ..boxes.inbox_paths import get_message_file_name
from ..errors import MuntinError
from ..models.token_estimate import estimate_tokens
from ..paths import HomePaths
from ..protocol.events import AssistantMessageEvent, NoticeEvent, UserMessageEvent
from ..sessions import history
from ..sessions.session import Session
from ..storage.event_store import ContextEntry
from ..tools.inbox_files import can_receive_files, save_inbox_file


class OversizedMessageHandler:
    """Keeps a message that is too long from being summarized unread, and from failing later requests."""

    def __init__(self, home: HomePaths, box: Box) -> None:
        self._home = home
        self._box = box

    async def offload_largest_message(self, session: Session, max_tokens: int, cause: str) -> bool:
        """Replace the largest unread message with a file. Return False if none is over `max_tokens`.

        If `session` cannot read a file, exclude the message from its context and raise `MuntinError`.
        `cause` describes the limit.
        """
        messages = _find_unread_messages(await session.event_log.load_context())
        token_counts = {
            seq: estimate_tokens(history.format_message_text(event)) for seq, event in messages.items()
        }
        seq = max(token_counts, key=token_counts.__getitem__, default=None)
        if seq is None or token_counts[seq] <= max_tokens:
            return False
        failure = "this session cannot read files"
        if can_receive_files(session, messages[seq]):
            data = history.join_attached_files(messages[seq]).encode()
            try:
                path = await save_inbox_file(
                    self._home, self._box, session, messages[seq], get_message_file_name(session.key), data
                )
            except OSError as error:
                failure = str(error.strerror)
            else:
                notice = f"The message is too long for the model, which gets it as the file {path}."
                await session.append_event(
                    NoticeEvent(notice, "warning", excluded_seqs=(seq,), saved_path=str(path))
                )
                return True
        oversized_seqs = tuple(seq for seq, token_count in token_counts.items() if token_count > max_tokens)
        notice = "The message is too long for the model, and is excluded from its context."
        await session.append_event(NoticeEvent(notice, "warning", excluded_seqs=oversized_seqs))
        raise MuntinError(
            f"The model did not read the message: it has about {token_counts[seq]:,} tokens, and {cause}. "
            f"It could not be stored as a file ({failure}), so send it in parts."
        )


def _find_unread_messages(context: Sequence[ContextEntry]) -> dict[int, UserMessageEvent]:
    """Return the messages after the last reply in `context` that are not excluded, by `seq`."""
    exclusions = history.find_exclusions(context)
    messages: dict[int, UserMessageEvent] = {}
    for seq, event, *_ in reversed(context):
        if isinstance(event, AssistantMessageEvent):
            break
        if isinstance(event, UserMessageEvent) and seq not in exclusions:
            messages[seq] = event
    return messages
