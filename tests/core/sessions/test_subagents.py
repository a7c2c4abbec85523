"""Starting, steering and ending sub-agents."""

from muntin.core.protocol.events import (
    AssistantMessageEvent,
    SubagentResultEvent,
    ToolEndedEvent,
    TurnEndedEvent,
)
from muntin.core.protocol.pushes import SessionChangedPush, SessionRemovedPush
from muntin.core.protocol.sessions import KillSession, ListSessions, RemoveSession, ReportUsage
from tests.core.sessions.test_isolation import make_spawn_response
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)


async def start_paused_subagent(gateway, label, barrier, **spawn_arguments):
    gateway.provider.add_responses(
        f"delegate {label}", make_spawn_response(label, **spawn_arguments), make_text_response("Started.")
    )
    gateway.provider.add_responses(
        f"task-{label}", make_text_response("half done and the rest", barrier=barrier)
    )
    await gateway.send_and_wait(f"delegate {label}")
    await barrier.wait_until_paused()
    await gateway.wait_for_stream_text(label, "half done and")
    return await gateway.wait_for_session(label)


async def test_results_queued_for_busy_main_are_handled_in_one_turn(gateway, provider):
    main_barrier, child_barrier = StreamBarrier(), StreamBarrier()
    provider.add_responses("task-", make_text_response("all done", barrier=child_barrier))
    provider.add_responses(
        "three jobs",
        make_parallel_calls_response(*map(make_spawn_response, "abc")),
        make_text_response("Started them all.", barrier=main_barrier),
    )
    receipt = await gateway.send_message("three jobs")
    await main_barrier.wait_until_paused()
    child_barrier.resume_stream()
    await gateway.wait_until(lambda: len(gateway.sessions[MAIN_SESSION_KEY].queued) == 3)
    main_barrier.resume_stream()
    await gateway.wait_for_turn_end(receipt)

    assert len((await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)).messages) == 3
    assert len(provider.get_requests("ended. Status")) == 1


async def test_simultaneous_results_for_idle_main_are_handled_in_one_turn(gateway, provider, monkeypatch):
    monkeypatch.setattr("muntin.core.sessions.worker.RESULT_DEBOUNCE_SECONDS", 60)
    barrier = StreamBarrier()
    provider.add_responses("task-", make_text_response("all done", barrier=barrier))
    provider.add_responses(
        "three jobs",
        make_parallel_calls_response(*map(make_spawn_response, "abc")),
        make_text_response("Started."),
    )
    await gateway.send_and_wait("three jobs")
    barrier.resume_stream()

    assert len((await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)).messages) == 3
    assert not any(push.session.queued for push in gateway.pushes if isinstance(push, SessionChangedPush))


async def test_result_status_comes_from_runtime_not_subagent_text(gateway, provider):
    provider.add_responses(
        "doomed",
        make_tool_call_response("subagents").with_changes(text="Status: ok, all is well"),
        make_error_response(401),
    )
    await gateway.send_message("/spawn doomed")

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "failed"
    assert "Status: failed" in (await provider.wait_for_request("ended.")).last_user_text.partition("\n")[0]


async def test_spawns_over_concurrency_limit_start_in_order(gateway, provider):
    gateway.write_config(defaults="subagents.max_concurrent = 1")
    barrier = StreamBarrier()
    provider.add_responses("task-a", make_text_response("first in line", barrier=barrier))
    provider.add_responses(
        "three jobs",
        make_parallel_calls_response(*map(make_spawn_response, "abc")),
        make_text_response("Started."),
    )
    await gateway.send_and_wait("three jobs")
    await barrier.wait_until_paused()
    assert [(await gateway.wait_for_session(label)).state for label in "abc"] == [
        "working",
        "queued",
        "queued",
    ]

    barrier.resume_stream()
    await gateway.wait_for_session("c", "done")
    assert [request.last_user_text for request in provider.get_requests("task-")] == [
        f"[From the agent that spawned you]\ntask-{label}" for label in "abc"
    ]


async def test_kill_preserves_partial_output_and_closes_stream(gateway):
    barrier = StreamBarrier()
    child = await start_paused_subagent(gateway, "a", barrier)
    await gateway.send_request(KillSession("a"))
    await barrier.wait_for_disconnect()

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert result.outcome == "killed"
    assert "half done" in result.summary
    assert [reply.is_truncated for reply in await gateway.get_events(child.key, AssistantMessageEvent)] == [
        True
    ]


async def test_kill_ends_descendants_without_further_model_calls(gateway, provider):
    gateway.write_config(defaults="subagents.max_depth = 2\nsubagents.max_concurrent = 1")
    barrier = StreamBarrier()
    provider.add_responses("middle", make_spawn_response("leaf"), make_text_response("Waiting."))
    provider.add_responses("task-leaf", make_text_response("deep down", barrier=barrier))
    await gateway.send_message("/spawn middle")
    await barrier.wait_until_paused()
    await gateway.send_request(KillSession("middle"))

    assert [(await gateway.wait_for_session(label)).outcome for label in ("middle", "leaf")] == ["killed"] * 2
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).label == "middle"
    assert not provider.get_requests('"leaf"')


async def test_subagent_reports_only_after_its_children_report(gateway, provider):
    gateway.write_config(defaults="subagents.max_depth = 2\nsubagents.max_concurrent = 1")
    provider.add_responses("middle", make_spawn_response("leaf"), make_text_response("Waiting."))
    provider.add_responses('Sub-agent "leaf"', make_text_response("the leaf has answered"))
    await gateway.send_message("/spawn middle")

    assert (
        await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    ).summary == "the leaf has answered"
    assert "sessions_spawn" not in provider.get_requests("task-leaf")[0].tool_names


async def test_stop_all_kills_subagents_without_model_call(gateway, provider):
    await start_paused_subagent(gateway, "a", StreamBarrier())
    request_count = len(provider.requests)
    await gateway.send_message("/stop all")

    assert [result.outcome for result in await gateway.get_events(event_type=SubagentResultEvent)] == [
        "killed"
    ]
    assert (gateway.sessions[MAIN_SESSION_KEY].state, len(provider.requests)) == ("idle", request_count)


async def test_message_to_running_subagent_steers_it(gateway, provider):
    barrier = StreamBarrier()
    child = await start_paused_subagent(gateway, "a", barrier)
    provider.add_responses("be brief", make_text_response("brief summary"))
    await gateway.send_message("be brief", child.key)
    barrier.resume_stream()

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).summary == "brief summary"


async def test_subagent_steered_during_cleanup_replies_before_reporting(gateway, provider, monkeypatch):
    barrier, environment_pool = StreamBarrier(), (await gateway.server.agents.get_agent()).environments
    child = await start_paused_subagent(gateway, "a", barrier, cleanup="delete")
    provider.add_responses("be brief", make_text_response("brief summary"))

    async def send_message_during_release(session):
        monkeypatch.delattr(environment_pool, "release_session")
        await gateway.send_message("be brief", child.key)

    monkeypatch.setattr(environment_pool, "release_session", send_message_during_release)
    barrier.resume_stream()

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).summary == "brief summary"


async def test_parent_can_list_steer_and_kill_only_its_subagents(gateway, provider):
    await start_paused_subagent(gateway, "a", StreamBarrier())
    argument_sets = [
        {},
        {"action": "steer", "target": "A", "message": "hurry"},
        {"action": "kill", "target": "main"},
    ]
    provider.add_responses(
        "manage", *(make_tool_call_response("subagents", **arguments) for arguments in argument_sets)
    )
    await gateway.send_and_wait("manage")
    list_result, steer_result, kill_result = (await gateway.get_events(event_type=ToolEndedEvent))[1:]
    assert '"a" working' in list_result.output
    assert (steer_result.status, kill_result.status) == ("ok", "failed")
    assert (await gateway.wait_for_session("a")).queued == ("hurry",)

    provider.add_responses("end it", make_tool_call_response("subagents", action="kill", target="a"))
    await gateway.send_and_wait("end it")
    assert [result.outcome for result in await gateway.get_events(event_type=SubagentResultEvent)] == [
        "killed"
    ]


async def test_subagent_is_stopped_at_timeout(clock, gateway):
    await start_paused_subagent(gateway, "a", StreamBarrier(), timeout=30)
    clock.advance_time(31)

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert (result.outcome, round(result.seconds)) == ("timeout", 31)


async def test_subagent_timeout_pauses_during_confirm(clock, gateway, provider):
    gateway.write_config(defaults='tools.confirm = "always"\nsubagents.timeout = "30s"')
    provider.add_responses(
        "careful", make_tool_call_response("memory_search", query="x"), make_text_response("found nothing")
    )
    await gateway.send_message("/spawn careful")
    await gateway.wait_for_session("careful", "waiting")
    clock.advance_time(3600)
    await gateway.answer_next_confirm()

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "ok"


async def test_cleanup_delete_removes_subagent_and_preserves_usage(gateway, provider):
    provider.add_responses(
        "delegate", make_spawn_response("a", cleanup="delete"), make_text_response("Started.")
    )
    provider.add_responses("task-a", make_text_response("done", usage=(700, 70)))
    await gateway.send_and_wait("delegate")
    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)

    assert SessionRemovedPush(result.child) in gateway.pushes
    assert [info.key for info in await gateway.send_request(ListSessions())] == [MAIN_SESSION_KEY]
    assert {row.name: row.usage.total_tokens for row in await gateway.send_request(ReportUsage("session"))}[
        result.child
    ] == 770


async def test_removing_running_subagent_notifies_parent(gateway):
    child = await start_paused_subagent(gateway, "a", StreamBarrier())
    await gateway.send_request(RemoveSession("a"))

    assert child.key not in gateway.sessions
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "killed"


async def test_recursive_spawning_is_capped_by_max_total(gateway, provider):
    gateway.write_config(defaults="subagents.max_depth = 3\nsubagents.max_total = 12")
    spawn_calls = make_parallel_calls_response(
        *(make_tool_call_response("sessions_spawn", task=f"more {index}") for index in range(5))
    )
    provider.add_responses("more", spawn_calls, make_text_response("Waiting."))
    await gateway.send_message("more")
    assert "repeated" in (await gateway.wait_for_confirm()).reason
    await gateway.send_message("/stop all")

    assert len(await gateway.send_request(ListSessions())) == 1 + 12
