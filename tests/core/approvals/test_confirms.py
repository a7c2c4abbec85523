"""Confirms and grants. Commands run on the host, because the execution location is not under test."""

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.config import SetConfig
from muntin.core.protocol.confirms import AnswerConfirm, ListConfirms, ListGrants, RevokeGrant
from muntin.core.protocol.events import (
    ConfirmResolvedEvent,
    SubagentResultEvent,
    ToolEndedEvent,
    ToolStartedEvent,
)
from muntin.core.protocol.sessions import InterruptSession, KillSession
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)

SANDBOX_OFF_SETTING = 'sandbox.mode = "off"\n'
DAY_SECONDS = 24 * 3600
APPEND_MARKER_CALL = make_tool_call_response("exec", command="echo x >> marks")


@pytest.fixture(autouse=True)
def sandbox_disabled(stopped_gateway):
    stopped_gateway.write_config(defaults=SANDBOX_OFF_SETTING)


def count_markers(gateway):
    file = gateway.get_workspace() / "marks"
    return file.read_text().count("x") if file.exists() else 0


async def start_turn(gateway, *responses):
    gateway.provider.add_responses("go", *responses, make_text_response("done"))
    return await gateway.send_message("go")


async def spawn_subagent(gateway, *responses, **spawn_arguments):
    gateway.provider.add_responses("child's task", *responses, make_text_response("finished"))
    await gateway.wait_for_turn_end(
        await start_turn(
            gateway,
            make_tool_call_response("sessions_spawn", task="child's task", label="child", **spawn_arguments),
        )
    )


async def test_confirm_shows_command_location_and_reason_and_answer_applies_once(gateway):
    receipt = await start_turn(gateway, APPEND_MARKER_CALL, APPEND_MARKER_CALL)
    confirm = await gateway.wait_for_confirm()
    assert (confirm.tool, confirm.body, confirm.body_kind, confirm.execution_location) == (
        "exec",
        "echo x >> marks",
        "command",
        "host",
    )
    assert confirm.arguments == {"command": "echo x >> marks"} and confirm.reason.startswith("Asked because")
    await gateway.wait_for_session(MAIN_SESSION_KEY, "waiting")
    assert count_markers(gateway) == 0
    await gateway.send_request(AnswerConfirm(f" {confirm.id.upper()} ", "once"))
    await gateway.wait_until(lambda: gateway.confirms and confirm.id not in gateway.confirms)
    with pytest.raises(MuntinError, match="No confirm"):
        await gateway.send_request(AnswerConfirm(confirm.id, "once"))
    await gateway.answer_next_confirm("deny", note="use make")
    await gateway.wait_for_turn_end(receipt)
    assert count_markers(gateway) == 1
    assert [event.choice for event in await gateway.get_events(event_type=ConfirmResolvedEvent)] == [
        "once",
        "deny",
    ]
    assert "use make" in gateway.provider.requests[-1].tool_results[-1]


async def test_reused_call_id_does_not_reuse_answer(gateway):
    duplicate_call = make_raw_call_response("exec", '{"command": "echo x >> marks"}', call_id="same")
    receipt = await start_turn(gateway, duplicate_call, duplicate_call)
    await gateway.answer_next_confirm("once")
    await gateway.answer_next_confirm("deny")
    await gateway.wait_for_turn_end(receipt)
    assert count_markers(gateway) == 1


async def test_always_grant_for_chain_covers_chain_but_not_its_parts(gateway):
    commands = ["touch a && mkdir -p b", "touch a && mkdir -p b", "touch c", "mkdir -p d", "touch a"]
    receipt = await start_turn(
        gateway, *(make_tool_call_response("exec", command=command) for command in commands)
    )
    await gateway.answer_next_confirm("always")
    assert [(await gateway.answer_next_confirm("deny")).body for _ in range(3)] == commands[2:]
    await gateway.wait_for_turn_end(receipt)
    assert [event.choice for event in await gateway.get_events(event_type=ConfirmResolvedEvent)][:2] == [
        "always",
        "granted",
    ]


async def test_wider_grant_must_be_offered_by_confirm(gateway):
    receipt = await start_turn(
        gateway,
        make_tool_call_response("exec", command="touch a"),
        make_tool_call_response("exec", command="touch b"),
    )
    confirm = await gateway.wait_for_confirm()
    assert [option.text for option in confirm.grant_options] == ["any command that starts with: touch"]
    for choice, option_id in (("session", "folder"), ("once", "prefix")):
        with pytest.raises(MuntinError):
            await gateway.send_request(AnswerConfirm(confirm.id, choice, grant_option=option_id))
    await gateway.answer_next_confirm("session", grant_option="prefix")
    await gateway.wait_for_turn_end(receipt)
    assert (gateway.get_workspace() / "b").exists()


async def test_session_grant_applies_to_subagents_until_revoked(gateway):
    receipt = await start_turn(gateway, APPEND_MARKER_CALL)
    await gateway.answer_next_confirm("session")
    await gateway.wait_for_turn_end(receipt)
    barrier = StreamBarrier()
    await spawn_subagent(
        gateway, APPEND_MARKER_CALL, APPEND_MARKER_CALL.with_changes(text="and once more", barrier=barrier)
    )
    await barrier.wait_until_paused()
    (grant,) = await gateway.send_request(ListGrants())
    assert grant.id in (await gateway.send_message("/grants")).output
    await gateway.send_message(f"/grants revoke {grant.id}")
    barrier.resume_stream()
    assert (await gateway.wait_for_confirm()).session == (
        await gateway.wait_for_session("child", "waiting")
    ).key
    assert count_markers(gateway) == 2
    with pytest.raises(MuntinError, match="no grant"):
        await gateway.send_request(RevokeGrant(grant.id))


async def test_subagent_confirm_uses_shared_queue_and_answer_resumes_it(gateway):
    await spawn_subagent(gateway, APPEND_MARKER_CALL)
    await gateway.wait_for_confirm()
    (listed_confirm,) = (await gateway.run_cli("approvals", "list", "--json")).json
    assert listed_confirm["session"] == (await gateway.wait_for_session("child", "waiting")).key
    assert (await gateway.run_cli("approvals", "allow", listed_confirm["id"])).returncode == 0
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "ok"
    assert count_markers(gateway) == 1


async def test_subagent_confirm_outlasts_timeout_then_expires_and_notifies_parent(clock, gateway):
    await spawn_subagent(gateway, APPEND_MARKER_CALL, timeout=60)
    await gateway.wait_for_session("child", "waiting")
    clock.advance_time(DAY_SECONDS - 1)
    assert len(await gateway.send_request(ListConfirms())) == 1
    clock.advance_time(1)
    report = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert report.outcome == "failed" and "expired" in report.summary
    assert not gateway.confirms and count_markers(gateway) == 0


async def test_expired_confirm_in_chat_denies_call_and_turn_continues(clock, gateway):
    receipt = await start_turn(gateway, APPEND_MARKER_CALL)
    await gateway.wait_for_confirm()
    clock.advance_time(DAY_SECONDS)
    assert (await gateway.wait_for_turn_end(receipt)).reply == "done"
    assert [event.status for event in await gateway.get_events(event_type=ToolEndedEvent)] == ["denied"]


@pytest.mark.parametrize("request_type", [InterruptSession, KillSession])
async def test_stopping_session_withdraws_confirm_permanently(gateway, request_type):
    await start_turn(gateway, APPEND_MARKER_CALL)
    await gateway.wait_for_confirm()
    await gateway.send_request(request_type(MAIN_SESSION_KEY))
    assert await gateway.send_request(ListConfirms()) == []
    await gateway.restart()
    assert not gateway.confirms and count_markers(gateway) == 0


@pytest.mark.parametrize("method_name", ["restart", "kill_and_restart"])
async def test_confirm_retains_id_and_deadline_after_restart(stopped_gateway, method_name):
    stopped_gateway.use_subprocess = method_name == "kill_and_restart"
    gateway = await stopped_gateway.start()
    receipt = await start_turn(gateway, APPEND_MARKER_CALL)
    original_confirm = await gateway.wait_for_confirm()
    await getattr(gateway, method_name)()
    await gateway.wait_for_session(MAIN_SESSION_KEY, "waiting")
    assert await gateway.send_request(ListConfirms()) == [original_confirm]
    await gateway.answer_next_confirm()
    await gateway.wait_for_turn_end(receipt)
    assert count_markers(gateway) == 1


async def test_answer_is_invalidated_when_file_changes_after_diff(gateway):
    (gateway.get_workspace() / "SOUL.md").write_text("old\n")
    receipt = await start_turn(gateway, make_tool_call_response("edit", path="SOUL.md", old="old", new="new"))
    assert (await gateway.wait_for_confirm()).body_kind == "diff"
    (gateway.get_workspace() / "SOUL.md").write_text("old, with the owner's edit\n")
    await gateway.answer_next_confirm()
    assert "-old, with the owner's edit" in (await gateway.answer_next_confirm("deny")).body
    await gateway.wait_for_turn_end(receipt)
    assert (gateway.get_workspace() / "SOUL.md").read_text() == "old, with the owner's edit\n"


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        (make_raw_call_response("exec", '{"command": "echo x >> marks"'), "Not run"),
        (make_raw_call_response("exec", '["echo x >> marks"]'), "Not run"),
        (make_tool_call_response("exec", command="echo x >> marks", cwd="/"), "cwd"),
        (make_tool_call_response("exec"), "command: Field required"),
        (make_tool_call_response("exe", command="echo x >> marks"), "Did you mean exec?"),
    ],
)
async def test_malformed_call_is_not_run_and_model_receives_error(gateway, response, expected_error):
    gateway.write_config(defaults=SANDBOX_OFF_SETTING + 'tools.confirm = "never"')
    await gateway.wait_for_turn_end(await start_turn(gateway, response))
    assert expected_error in gateway.provider.requests[-1].tool_results[0]
    assert not await gateway.get_events(event_type=ToolStartedEvent)


async def test_tool_denied_during_turn_does_not_run_despite_approval(gateway, provider):
    provider.add_responses("mark twice", APPEND_MARKER_CALL, APPEND_MARKER_CALL, make_text_response("done"))
    receipt = await gateway.send_message("mark twice")
    await gateway.wait_for_confirm()
    await gateway.send_request(SetConfig("tools.deny", "exec"))
    await gateway.answer_next_confirm()
    await gateway.wait_for_turn_end(receipt)

    assert [tool_result.status for tool_result in await gateway.get_events(event_type=ToolEndedEvent)] == [
        "denied"
    ] * 2
    assert not (gateway.get_workspace() / "marks").exists()
