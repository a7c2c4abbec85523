"""The guest ids that a change to `owner` or `[identities]` replaces."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from ..config.schema import MuntinConfig
from ..protocol.channel_ids import parse_sender
from .session_target import get_guest_id, get_owner_ids, get_unnamed_guest_id

_RETIRED_ID_PREFIX = "former="  # `get_guest_id` percent-encodes "=", so no name has this prefix


def group_named_senders(config: MuntinConfig) -> dict[str, list[str]]:
    """Return the senders of each person in `[identities]`, by that person's guest id."""
    return {
        get_guest_id(config, parse_sender(senders[0])): list(senders)
        for senders in config.identities.values()
        if senders
    }


def build_retired_id(name: str, senders: Sequence[str] = ()) -> str:
    """Return the guest id for the data that `senders` stored under `name`. No message resolves to it."""
    return f"{_RETIRED_ID_PREFIX}{name}-{sha256(' '.join(sorted(senders)).encode()).hexdigest()[:8]}"


def is_retired_id(guest_id: str) -> bool:
    return guest_id.startswith(_RETIRED_ID_PREFIX)


def compute_retired_ids(
    config: MuntinConfig, previous_senders: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Map to a retired id each name whose data another person could otherwise inherit.

    That is a name that `config` gives to none of its `previous_senders`, or removes with no successor.
    """
    current_senders = group_named_senders(config)
    renames = compute_guest_renames(config, previous_senders)
    return {
        name: build_retired_id(name, senders)
        for name, senders in previous_senders.items()
        if not is_retired_id(name)
        and name not in renames
        and set(senders).isdisjoint(current_senders.get(name, ()))
    }


def compute_guest_renames(
    config: MuntinConfig, previous_senders: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Map each guest id that `config` no longer uses to the id of the same person.

    `previous_senders` is `group_named_senders` of the previous config. A name that was removed has no
    successor if its senders are now several people, since its data must not reach any one of them.
    """
    current_senders = group_named_senders(config)
    renames = {
        get_unnamed_guest_id(parse_sender(sender)): guest_id
        for guest_id, senders in current_senders.items()
        for sender in senders
    }
    for previous_id, senders in previous_senders.items():
        successor_ids = {get_guest_id(config, parse_sender(sender)) for sender in senders}
        if previous_id not in current_senders and len(successor_ids) == 1:
            renames[previous_id] = successor_ids.pop()
    return renames


def compute_sender_changes(
    config: MuntinConfig, previous_senders: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Map each id in a chat key to the id of that chat's person, where `config` has changed the person's id.

    The key of an unnamed sender stays that sender's, even while they have a name.
    """
    names = sorted(previous_senders, key=is_retired_id, reverse=True)  # a name overrides a retired id
    previous_ids = {sender: name for name in names for sender in previous_senders[name]}
    renames = compute_guest_renames(config, previous_senders)
    changes = {name: renames[name] for name in previous_senders if name in renames}
    for sender in map(parse_sender, previous_ids.keys() | config.identity_by_sender.keys()):
        unnamed_id, current_id = get_unnamed_guest_id(sender), get_guest_id(config, sender)
        if previous_ids.get(str(sender), unnamed_id) != current_id:
            changes[unnamed_id] = current_id
    return changes


def list_owner_guest_ids(config: MuntinConfig) -> set[str]:
    """Return the guest ids that the owner's senders would have if they were not the owner."""
    return {get_guest_id(config, parse_sender(sender)) for sender in get_owner_ids(config)}
