"""Parsing of channel names, account names and peer ids into their canonical form."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import UsageError
from .channels import CHANNELS, ChatKind

MAX_ID_CHARS = 200
_RESERVED_CHANNEL_NAMES = ("main", "project", "subagent", "cron", "direct")
# Phones wrap a copied number in zero-width and bidirectional control characters.
_INVISIBLE_CHARS_PATTERN = re.compile("[\u200b-\u200f\u202a-\u202e\u2066-\u2069]")
_GROUP_ID_PATTERN = re.compile(r"telegram:-|slack:[CG][A-Z0-9]+\b|whatsapp:.*@g\.us$")


class InvalidIdError(UsageError, ValueError):
    """A malformed id. It is a `ValueError` too, so config validation reports it with its key."""


class SenderId(NamedTuple):
    """The id of a person or a group on a channel. Its string is `CHANNEL:ID`."""

    channel: str
    peer: str

    def __str__(self) -> str:
        return f"{self.channel}:{self.peer}"


def parse_channel_name(raw_value: str) -> str:
    """Return `raw_value` as a lowercase channel name.

    An unsupported channel is accepted, so that routes can be tested with `send --as`. A reserved name or a
    likely misspelling of a supported channel raises `InvalidIdError`.
    """
    name = raw_value.strip().lower()
    if name in CHANNELS:
        return name
    if close_matches := get_close_matches(name, CHANNELS, n=1, cutoff=0.75):
        raise InvalidIdError(f"There is no channel {raw_value}. Did you mean {close_matches[0]}?")
    if name in _RESERVED_CHANNEL_NAMES or not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
        raise InvalidIdError(f"{raw_value!r} cannot name a channel. Choose from: {', '.join(CHANNELS)}.")
    return name


def parse_account_name(raw_value: str) -> str:
    name = raw_value.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise InvalidIdError(f"{raw_value!r} cannot name an account. Use up to 64 letters, digits, - and _.")
    return name


def parse_peer_id(channel: str, raw_value: str) -> str:
    """Return the canonical form of the peer id `raw_value` on `channel`.

    A phone number becomes `+` and digits, and a Slack id becomes uppercase. Other ids are unchanged.
    """
    peer = _INVISIBLE_CHARS_PATTERN.sub("", raw_value).strip()
    prefix, colon, remainder = peer.partition(":")
    if colon and prefix.strip().lower() == channel:
        peer = remainder.strip()
    if not 0 < len(peer) <= MAX_ID_CHARS or not peer.replace("\xa0", " ").isprintable():
        raise InvalidIdError(f"An id is 1 to {MAX_ID_CHARS} printable characters.")
    if "," in peer:
        raise InvalidIdError(f"{peer!r} is more than one id. Give each on its own.")
    phone_number = re.sub(r"\(0\)|[\s().\-\u2010-\u2015]", "", peer)
    if re.fullmatch(r"\+[0-9]+", phone_number):
        return phone_number
    if channel == "whatsapp" and (
        phone_match := re.fullmatch(r"\+?(?:00)?([0-9]{7,15})(@swhatsappnet|@cus)?", phone_number)
    ):
        return f"+{phone_match[1]}"
    if channel == "slack" and re.fullmatch(r"[cdegtuw][a-z]*[0-9][a-z0-9./]*", peer.lower()):
        return peer.upper()
    return peer


def parse_sender(raw_value: str) -> SenderId:
    channel, colon, peer = raw_value.partition(":")
    if not colon or not peer.strip():
        raise InvalidIdError(f"{raw_value!r} names no sender. Write CHANNEL:ID, such as telegram:1001.")
    channel = parse_channel_name(channel)
    return SenderId(channel, parse_peer_id(channel, peer))


def get_chat_kind(sender: SenderId) -> ChatKind:
    """Classify `sender` as a group or a direct chat, by the id format of its channel."""
    return "group" if _GROUP_ID_PATTERN.match(str(sender)) else "direct"
