"""Provider-independent types of a model request and its reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import MuntinError
from ..protocol.events import AssistantMessageEvent, ImageAttachment, ThinkingLevel, TokenUsage, ToolCall


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    images: tuple[ImageAttachment, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelReply:
    """One model response. `native` holds provider-specific data, such as thinking signatures."""

    event: AssistantMessageEvent
    native: bytes | None = None


@dataclass(frozen=True, slots=True)
class ToolResultMessage:
    call: ToolCall
    text: str
    is_error: bool = False
    images: tuple[ImageAttachment, ...] = ()


ConversationMessage = UserMessage | ModelReply | ToolResultMessage


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ModelPrompt:
    """One model request. Every tool call in `messages` is followed by its result."""

    model: str
    thinking: ThinkingLevel
    system: str
    messages: tuple[ConversationMessage, ...]
    tools: tuple[ToolSchema, ...] = ()
    fallbacks: tuple[str, ...] = ()


ProgressKind = Literal["text", "thinking", "discard", "status", "warning"]
ProgressCallback = Callable[[ProgressKind, str], None]
"""Receives the progress of a streaming reply. "discard" invalidates the text received so far, "status" is a
transient message (such as a retry delay; "" clears it), and "warning" is stored in the transcript (such as a
fallback or a truncated prompt)."""

UsageCallback = Callable[[str, TokenUsage], None]
"""Receives a model's name, and the priced usage of an attempt that was billed but returned no reply."""


@dataclass(frozen=True, slots=True)
class ResolvedModel:
    """A model's full name and capabilities."""

    name: str  # provider/model, with any alias resolved
    context_window: int | None
    supports_images: bool
    supports_thinking: bool

    def get_effective_thinking_level(self, requested_level: ThinkingLevel) -> ThinkingLevel:
        return requested_level if self.supports_thinking else "off"


class ModelError(MuntinError):
    """A request failed after all retries. The message is one line and contains no API key."""


class ContextOverflowError(ModelError):
    """The provider reports that the request exceeds the model's context window."""
