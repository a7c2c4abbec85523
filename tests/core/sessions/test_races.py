"""Requests that race with turns, and with each other."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import suppress

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol import sessions as session_requests
from muntin.core.protocol.events import SubagentResultEvent, UserMessageEvent
from tests.chaos import is_session_inactive
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_parallel_calls_response, make_text_response, make_tool_call_response

USER_INPUTS = [
    "the job",
    "the job",
    "/spawn middle",
    "/spawn leaf",
    "hurry",
    "/stop",
    "/stop all",
    "/new",
    "/compact",
]


def add_subagent_tree_responses(gateway):
    limits = "subagents.max_depth = 2\nsubagents.max_concurrent = 2\nlimits.repeats = 10"
    gateway.write_config(defaults=limits)
    spawn_retained, spawn_deleted = (
        make_tool_call_response("sessions_spawn", task="leaf", cleanup=option)
        for option in ("keep", "delete")
    )
    steer, kill = (
        make_tool_call_response("subagents", action=option, target="leaf", message="hurry")
        for option in ("steer", "kill")
    )
    gateway.provider.add_responses(
        "the job",
        make_parallel_calls_response(
            make_tool_call_response("sessions_spawn", task="middle"), spawn_retained
        ),
        steer,
        make_text_response("Started."),
    )
    gateway.provider.add_responses(
        "middle", spawn_deleted, kill, spawn_retained, make_text_response("Waiting.")
    )
    gateway.provider.add_responses(
        "leaf", make_tool_call_response("memory_search", query="x"), make_text_response("Found.")
    )
    gateway.provider.add_responses("ended. Status", make_text_response("Noted."))
    gateway.provider.add_responses("are you well?", make_text_response("Yes."))
    gateway.provider.add_responses("Assistant", make_text_response("a summary"))


def is_session_settled(info):
    """Return whether the session in `info` is inactive or paused, or only waits for its children."""
    return is_session_inactive(info) or info.paused or info.status == "waiting for its sub-agents"


async def send_random_requests(gateway, rng, receipts, *, can_remove_main):
    client = await gateway.connect_client()
    for _ in range(12):
        busy_keys = [
            session_key for session_key, info in gateway.sessions.items() if not is_session_inactive(info)
        ]
        session_key = rng.choice([MAIN_SESSION_KEY, *busy_keys])
        requests = [
            session_requests.SendMessage(rng.choice(USER_INPUTS), rng.choice([MAIN_SESSION_KEY, session_key]))
            for _ in range(5)
        ]
        requests += [
            session_requests.KillSession(session_key),
            session_requests.InterruptSession(session_key),
            *[session_requests.RemoveSession(session_key)]
            * (can_remove_main or session_key != MAIN_SESSION_KEY),
        ]
        try:
            response = await client.send_request(rng.choice(requests))
        except MuntinError as error:
            assert "internal error" not in str(error)
        else:
            receipts += (
                [response] if isinstance(response, session_requests.SendResult) and response.message else []
            )
        target_push_count = len(gateway.pushes) + rng.randrange(20)
        await gateway.wait_until(
            lambda push_count=target_push_count: (
                len(gateway.pushes) >= push_count or all(map(is_session_settled, gateway.sessions.values()))
            )
        )


@pytest.mark.parametrize(("seed", "can_remove_main"), [(1, False), (2, False), (3, True)])
async def test_concurrent_requests_lose_no_messages_and_leave_no_session_stuck(
    gateway, provider, caplog, seed, can_remove_main
):
    """The seed fixes the requests. Their timing relative to the work is nondeterministic."""
    add_subagent_tree_responses(gateway)
    receipts = []
    for round_index in range(2):
        rngs = [random.Random(f"{seed} {round_index} {client_index}") for client_index in range(3)]
        await asyncio.gather(
            *(send_random_requests(gateway, item, receipts, can_remove_main=can_remove_main) for item in rngs)
        )
        await gateway.restart()
    while not all(map(is_session_inactive, gateway.sessions.values())):
        await gateway.wait_until(
            lambda: (
                all(map(is_session_inactive, gateway.sessions.values()))
                or any(info.paused for info in gateway.sessions.values())
            )
        )
        for paused_key in [key for key, info in gateway.sessions.items() if info.paused]:
            with suppress(MuntinError):  # its parent's kill may have deleted it
                await gateway.send_request(session_requests.KillSession(paused_key))

    assert (await gateway.send_and_wait("are you well?")).outcome == "ok"
    assert provider.validation_errors == []
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    sessions = {info.key: info for info in await gateway.send_request(session_requests.ListSessions())}
    result_counts = Counter(
        [
            (item.child, item.run)
            for key in sessions
            for item in await gateway.get_events(key, SubagentResultEvent)
        ]
    )
    assert set(result_counts.values()) <= {1}
    if not can_remove_main:
        assert {key for key, info in sessions.items() if info.parent in sessions} <= {
            key for key, _ in result_counts
        }
        messages = await gateway.get_events(event_type=UserMessageEvent)
        assert sum(message.sender == "owner" for message in messages) == 1 + sum(
            item.session == MAIN_SESSION_KEY for item in receipts
        )
