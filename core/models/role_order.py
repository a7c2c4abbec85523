"""Arrange a conversation's messages in an order that the strictest servers accept."""

from collections.abc import Iterable, Iterator
from copy import replace

from ..protocol.events import AssistantMessageEvent, ImageAttachment
from .conversation import ConversationMessage, ModelReply, ToolResultMessage, UserMessage

FILLER_REPLY_TEXT = "(Tool results received.)"
_FILLER_REPLY = ModelReply(AssistantMessageEvent("", FILLER_REPLY_TEXT))
_FILLER_USER_MESSAGE = UserMessage("(Continue.)")


def arrange_messages(
    messages: Iterable[ConversationMessage], *, has_tool_role: bool
) -> list[ConversationMessage]:
    """Return `messages` such that user messages and replies alternate, starting and ending with input.

    Consecutive user messages are joined. If the API `has_tool_role`, a tool result holds only text and is
    followed only by another result or a reply, as Mistral and many chat templates require.
    """
    arranged: list[ConversationMessage] = []
    for message in _move_result_images(messages) if has_tool_role else messages:
        previous = arranged[-1] if arranged else None
        if isinstance(message, ModelReply):
            if not (message.event.text.strip() or message.event.calls):
                continue
            if previous is None or isinstance(previous, ModelReply):
                arranged.append(_FILLER_USER_MESSAGE)
        elif isinstance(message, UserMessage):
            if isinstance(previous, UserMessage):
                arranged[-1] = UserMessage(
                    f"{previous.text}\n\n{message.text}", previous.images + message.images
                )
                continue
            if has_tool_role and isinstance(previous, ToolResultMessage):
                arranged.append(_FILLER_REPLY)
        arranged.append(message)
    if not arranged or isinstance(arranged[-1], ModelReply):
        arranged.append(_FILLER_USER_MESSAGE)
    return arranged


def _move_result_images(messages: Iterable[ConversationMessage]) -> Iterator[ConversationMessage]:
    """Yield `messages`, with the images of each group of tool results in a user message after the group."""
    image_messages: list[UserMessage] = []
    for message in messages:
        if not isinstance(message, ToolResultMessage):
            yield from image_messages
            image_messages.clear()
        elif message.images:
            image_messages.append(_build_image_message(message.call.id, message.images))
            message = replace(message, images=())
        yield message
    yield from image_messages


def _build_image_message(call_id: str, images: tuple[ImageAttachment, ...]) -> UserMessage:
    return UserMessage(
        f"[Output of the tool call {call_id}, not a message from the user: {len(images)} image(s)]", images
    )
