"""Requests about routing, channels and admission. A `sender` has the form CHANNEL:ID."""

from typing import Literal

from msgspec import field

from .events import FrozenStruct
from .sessions import SendResult
from .wire import GatewayRequest

DEFAULT_ACCOUNT = "default"
CHANNELS = {  # the tokens that each channel requires
    "telegram": ("bot token",),
    "slack": ("bot token", "app token"),
    "whatsapp": (),
}

ChatKind = Literal["direct", "group"]
AdmissionStatus = Literal["waiting", "admitted", "blocked"]
ChannelState = Literal["connecting", "pairing", "connected", "retrying", "failed"]


class SendAs(GatewayRequest[SendResult], frozen=True):
    """Deliver `text` as a direct message from an admitted `sender`. The reply is sent to no channel.

    If `agent` is given, it overrides the routes.
    """

    text: str
    sender: str
    account: str | None = None
    agent: str | None = None


class RouteInfo(FrozenStruct, frozen=True):
    """The agent and session that a message is routed to."""

    agent: str
    session: str
    matched_by: str  # peer, parent, kind, team, account, channel or default
    rule: int | None  # the 1-based index in [[routes]]
    guest: bool


class ResolveRoute(GatewayRequest[RouteInfo], frozen=True):
    """Resolve the route of a message. With `parent`, `peer` is a thread in that group."""

    channel: str
    peer: str
    kind: ChatKind | None = None
    account: str | None = None
    team: str | None = None
    parent: str | None = None


class ChannelInfo(FrozenStruct, frozen=True):
    """The connection state of one channel account."""

    channel: str
    account: str
    state: ChannelState
    detail: str = ""  # the account's identity, the failure reason, or the QR code's text while pairing


class ListChannels(GatewayRequest[list[ChannelInfo]], frozen=True):
    pass


class AddChannel(GatewayRequest[ChannelInfo], frozen=True):
    """Store an account's `tokens`, in the order of `CHANNELS`, add it to the config and start connecting."""

    channel: str
    tokens: tuple[str, ...] = ()
    account: str | None = None
    base_url: str | None = None


class AwaitChannel(GatewayRequest[ChannelInfo], frozen=True):
    """Wait until the account's state differs from `known_info`."""

    known_info: ChannelInfo


class RemoveChannel(GatewayRequest[None], frozen=True):
    """Disconnect an account, and delete its tokens, admissions and unsent messages."""

    channel: str
    account: str | None = None


class ContactInfo(FrozenStruct, frozen=True):
    """A person or group that has written to an account, or that the owner has admitted or blocked."""

    sender: str
    account: str
    kind: ChatKind
    name: str  # the sender's own display name, which is untrusted
    admission_status: AdmissionStatus = field(name="standing")
    since: float


class ListContacts(GatewayRequest[list[ContactInfo]], frozen=True):
    """List contacts, oldest first. Those with status "waiting" are the access requests."""

    admission_status: AdmissionStatus | None = None


class AdmitContact(GatewayRequest[ContactInfo], frozen=True):
    """Admit `sender` on `account`, by default the account that they wrote to.

    `owner` marks them as the owner.
    """

    sender: str
    account: str | None = None
    owner: bool = False


class BlockContact(GatewayRequest[ContactInfo], frozen=True):
    """Block `sender` on `account`, by default the account that they wrote to."""

    sender: str
    account: str | None = None
