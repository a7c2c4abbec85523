"""The stored session fields that are not sent to clients."""

from msgspec import field

from ..protocol.events import FrozenStruct, ReplyAddress, ThinkingLevel, TokenUsage
from .run_counters import RunCounters


class RunStart(FrozenStruct, frozen=True):
    """A sub-agent's log position and totals when its current run started. Its report covers what follows."""

    number: int = 1
    seq: int = 0
    seconds: float = 0.0
    usage: TokenUsage = TokenUsage()


class SessionMetadata(FrozenStruct, frozen=True):
    """The JSON in the `origin` column of a session's row."""

    guest: str | None = None  # set for a chat with someone other than the owner
    reply_to: ReplyAddress | None = None  # for a sub-agent, the reply address of the turn that spawned it
    model: str | None = None  # a chat's override, set by /model
    thinking: ThinkingLevel | None = None  # a chat's override, set by /think
    subdirectory: str = ""  # of the project, from which the owner last opened this chat
    successor: str | None = None  # the key of the chat to which this one's context has yet to be transferred
    linked_chats: tuple[str, ...] = ()  # the keys of the chats with which a transfer shared its messages
    run_start: RunStart = RunStart()
    counters: RunCounters = field(default_factory=RunCounters, name="tally")
