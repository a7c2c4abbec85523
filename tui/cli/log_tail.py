"""Read or follow a session's log, with no missing or repeated entry even if the gateway restarts."""

import time
from collections.abc import Iterator
from contextlib import suppress

import click

from ...core import launcher
from ...core.errors import MuntinError
from ...core.paths import HomePaths
from ...core.protocol.events import LogEntry
from ...core.protocol.pushes import (
    BoxReplacedPush,
    ConfirmOpenedPush,
    LogEntryPush,
    OverviewPush,
    Push,
    ReplayPush,
    SessionChangedPush,
    SessionRemovedPush,
)
from ...core.protocol.session_key import SessionKey
from ...core.protocol.sessions import AttachClient, FindSession, ReadHistory, WatchSession
from ...core.protocol.views import Confirm
from ..client.errors import GatewayDisconnectedError
from ..text.plain_transcript import PlainTextFormatter
from ..text.sanitize import truncate_line
from .client import BlockingGatewayClient, connect_gateway
from .output import print_json, print_stderr

RESTART_TIMEOUT_SECONDS = 5
_PAGE_SIZE = 500
_TERMINAL_STATES = ("done", "failed")


def iter_entries(client: BlockingGatewayClient, session_key: str, after_seq: int = 0) -> Iterator[LogEntry]:
    """Yield the log entries of `session_key` after `after_seq`, fetching one page at a time."""
    while True:
        page = client.send_request(ReadHistory(session_key, after=after_seq, limit=_PAGE_SIZE))
        yield from page.entries
        if not page.has_more:
            return
        after_seq = page.entries[-1].seq


def follow_session(session_key: str, after_seq: int) -> Iterator[Push]:
    """Yield each entry after `after_seq` exactly once as a `LogEntryPush`, along with all other pushes.

    A confirm that blocks `session_key` is reported on stderr.
    """
    client, reported_confirm_ids = connect_gateway(), set[str]()
    while True:
        try:
            with client:
                client.send_request(WatchSession(session_key, after_seq))
                client.send_request(AttachClient())
                for push in client.iter_pushes():
                    reject_replaced_box(push, SessionKey.parse(session_key).agent_id)
                    for entry in _extract_entries(push, client, after_seq):
                        if entry.seq > after_seq:
                            after_seq = entry.seq
                            yield LogEntryPush(session_key, entry)
                    for confirm in _extract_confirms(push):
                        if (
                            _is_blocking_confirm(confirm, session_key)
                            and confirm.id not in reported_confirm_ids
                        ):
                            reported_confirm_ids.add(confirm.id)
                            print_stderr(_format_confirm_notice(confirm))
                    if push == SessionRemovedPush(session_key):
                        raise MuntinError(f"{session_key} was deleted.")
                    if not isinstance(push, LogEntryPush):
                        yield push
        except GatewayDisconnectedError:
            client = reconnect_gateway(session_key)


def reject_replaced_box(push: Push, agent_id: str) -> None:
    """Raise `MuntinError` if `push` announces a restore of `agent_id`, which ends the awaited work."""
    if push == BoxReplacedPush(agent_id):
        raise MuntinError(
            f"The agent {agent_id} was restored from a backup, which ended the work in progress. "
            "See its state with: muntin sessions list"
        )


def _extract_entries(push: Push, client: BlockingGatewayClient, after_seq: int) -> Iterator[LogEntry]:
    if isinstance(push, LogEntryPush):
        yield push.entry
    elif isinstance(push, ReplayPush):
        yield from push.entries if push.is_contiguous else iter_entries(client, push.session, after_seq)


def _extract_confirms(push: Push) -> tuple[Confirm, ...]:
    if isinstance(push, ConfirmOpenedPush):
        return (push.confirm,)
    return push.confirms if isinstance(push, OverviewPush) else ()


def _is_blocking_confirm(confirm: Confirm, session_key: str) -> bool:
    """Return whether `confirm` blocks `session_key`.

    Only one of an agent's sessions opens the confirm for the daily limit, and the others wait for it too.
    """
    is_same_agent = SessionKey.parse(confirm.session).agent_id == SessionKey.parse(session_key).agent_id
    return confirm.session == session_key or (is_same_agent and confirm.blocks_agent)


def _format_confirm_notice(confirm: Confirm) -> str:
    return (
        f"Waiting for you to confirm {confirm.tool}: {truncate_line(confirm.body, 80)}\n"
        "  See it whole with: muntin approvals list\n"
        f"  Answer with: muntin approvals allow|deny {confirm.id}"
    )


def reconnect_gateway(subject_name: str) -> BlockingGatewayClient:
    """Reconnect after a disconnect, or raise `MuntinError` if the gateway was stopped deliberately.

    A gateway that crashed is recognized by its leftover socket file, and is restarted.
    """
    home = HomePaths.from_env()
    deadline = time.monotonic() + RESTART_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(GatewayDisconnectedError):
            if connection := launcher.try_connect(home):
                return BlockingGatewayClient(connection)
            if launcher.find_gateway_pid(home):  # it is still stopping or starting
                deadline = time.monotonic() + RESTART_TIMEOUT_SECONDS
            elif home.socket_path.exists():
                return connect_gateway()
    raise MuntinError(f"The gateway was stopped. {subject_name} goes on after: muntin gateway start")


def tail_session(session_key: str, replay_count: int = 100, as_json: bool = False) -> None:
    """Print the last `replay_count` entries of `session_key`, then follow it.

    Return when a sub-agent or cron run ends. Other sessions are followed indefinitely.
    """
    formatter = PlainTextFormatter()
    for push in _follow_until_end(session_key, replay_count):
        if not as_json:
            click.echo(formatter.format_push(push), nl=False)
        elif isinstance(push, LogEntryPush):
            print_json(push.entry, indent=0)


def _follow_until_end(session_key: str, replay_count: int) -> Iterator[Push]:
    with connect_gateway() as client:
        is_run = client.send_request(FindSession(session_key)).kind in ("subagent", "cron")
        recent_entries = client.send_request(ReadHistory(session_key, limit=replay_count + 1)).entries
    after_seq = recent_entries[0].seq if len(recent_entries) > replay_count else 0
    for push in follow_session(session_key, after_seq):
        yield push
        if isinstance(push, LogEntryPush):
            after_seq = push.entry.seq
        elif is_run and _has_session_ended(push, session_key):
            break
    # A slow client receives the final state before the last entries, and the run may be pruned by then.
    with connect_gateway() as client, suppress(MuntinError):
        yield from (
            LogEntryPush(session_key, entry) for entry in iter_entries(client, session_key, after_seq)
        )


def _has_session_ended(push: Push, session_key: str) -> bool:
    """Return whether `push` shows that `session_key` has ended. An overview lists every active session."""
    if isinstance(push, OverviewPush):
        return all(info.state in _TERMINAL_STATES for info in push.sessions if info.key == session_key)
    return (
        isinstance(push, SessionChangedPush)
        and push.session.key == session_key
        and push.session.state in _TERMINAL_STATES
    )
