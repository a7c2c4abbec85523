"""The interface of channel adapters, and the values that they produce."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NoReturn, Protocol

from msgspec import Struct

from ..errors import MuntinError
from ..protocol.channels import ChannelState, ChatKind
from .markdown import StyledSpan

MAX_FILE_BYTES = 20 << 20


class ChannelRejectedError(MuntinError):
    """A permanent failure: the service would reject a retry too."""


class ChannelUnavailableError(MuntinError):
    """A transient failure: a retry may succeed after `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class InboundFile(Struct, frozen=True):
    name: str
    size: int  # in bytes, as declared by the sender; 0 if unknown
    handle: str  # identifies the file to `ChannelAdapter.fetch_file`


class InboundMessage(Struct, frozen=True, tag=True):
    """A message from a person. In a direct message, `chat` equals `sender`."""

    id: str  # stable across redeliveries
    kind: ChatKind
    chat: str
    sender: str
    text: str
    sender_name: str = ""
    chat_name: str = ""
    thread: str | None = None
    team: str | None = None
    mentioned: bool = False  # it mentions the bot or replies to it
    forwarded: bool = False  # the sender is not the author of the text
    files: tuple[InboundFile, ...] = ()


class AdapterStatus(Struct, frozen=True, tag=True):
    state: ChannelState
    detail: str = ""
    team: str | None = None
    self_chat_id: str | None = None  # on a linked device, the owner's chat with themselves


class AdapterListener(Protocol):
    """Receives an adapter's status changes and inbound messages."""

    async def report_status(self, status: AdapterStatus) -> None: ...

    async def receive_message(self, message: InboundMessage) -> bool:
        """Return True if `message` was stored or is to be ignored. Only then may it be acknowledged."""


@dataclass(frozen=True, slots=True)
class AdapterSettings:
    tokens: Sequence[str]
    base_url: str | None
    account_directory: Path  # private to this account, and outside every mount


class ChannelAdapter(ABC):
    """The client for one account on one service.

    Its methods raise `ChannelRejectedError` or `ChannelUnavailableError`, never the SDK's exceptions.
    """

    max_message_length: ClassVar[int] = 4000  # UTF-16 units in one message

    @abstractmethod
    def __init__(self, settings: AdapterSettings) -> None: ...

    @abstractmethod
    async def listen_for_messages(self, listener: AdapterListener) -> NoReturn:
        """Connect, and pass messages to `listener` sequentially, in order. It is called again after a
        failure.
        """

    @abstractmethod
    async def send_message(self, chat_id: str, thread_id: str | None, spans: Sequence[StyledSpan]) -> None:
        """Post `spans` to `chat_id` and `thread_id` with no fallback destination, link preview or mass
        mention.
        """

    @abstractmethod
    async def fetch_file(self, file: InboundFile) -> bytes: ...

    @abstractmethod
    async def close(self) -> None: ...

    def get_min_interval_seconds(self, chat_id: str) -> float:
        """Return the minimum sustained interval between messages to `chat_id`."""
        return 1
