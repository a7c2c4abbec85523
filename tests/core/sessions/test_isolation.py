"""Sub-agents are isolated from the session that spawned them."""

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.events import (
    AssistantMessageEvent,
    CompactionEvent,
    SubagentResultEvent,
    ToolEndedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.sessions import ListSessions, ReportUsage
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)


def make_spawn_response(label, **spawn_arguments):
    return make_tool_call_response("sessions_spawn", task=f"task-{label}", label=label, **spawn_arguments)


def add_paused_subagent_responses(provider, label, barrier, summary="done"):
    """Script a sub-agent `label` that pauses at `barrier` in its first step, then takes a second step."""
    first_response = make_tool_call_response("read", path="AGENTS.md").with_changes(
        text="reading the rules", barrier=barrier
    )
    provider.add_responses(f"task-{label}", first_response, make_text_response(summary))


@pytest.fixture(autouse=True)
def sandbox_disabled(stopped_gateway):
    stopped_gateway.write_config(defaults='sandbox.mode = "off"\nthinking = "high"')


async def test_disabling_thinking_in_main_does_not_affect_running_subagents(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses(
        "two jobs",
        make_parallel_calls_response(make_spawn_response("a"), make_spawn_response("b")),
        make_text_response("Started both."),
    )
    add_paused_subagent_responses(provider, "a", barrier, "summary of a")
    add_paused_subagent_responses(provider, "b", barrier, "summary of b")
    await gateway.send_and_wait("two jobs")

    await gateway.send_message("/think off")
    assert (await gateway.send_and_wait("keep chatting")).reply == "ok"
    barrier.resume_stream()
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)

    assert provider.get_requests("keep chatting")[0].get("reasoning_effort") in (None, "none")
    for label in "ab":
        assert [request["reasoning_effort"] for request in provider.get_requests(f"task-{label}")] == [
            "high"
        ] * 2
        assert (await gateway.wait_for_session(label)).thinking == "high"


async def test_subagent_does_not_share_context_with_main(gateway, provider):
    provider.add_responses("delegate", make_spawn_response("a"), make_text_response("Started."))
    provider.add_responses(
        "task-a",
        make_text_response("working notes", thinking="private thought").with_changes(
            calls=make_tool_call_response("read", path=".").calls
        ),
    )
    await gateway.send_and_wait("a secret of main")
    await gateway.send_and_wait("delegate")
    parent_request = await provider.wait_for_request("ended. Status: ok")

    assert all("secret of main" not in request.text for request in provider.get_requests("task-a"))
    assert "working notes" not in parent_request.text
    assert "private thought" not in parent_request.text


async def test_later_model_config_and_prompt_changes_do_not_affect_subagent(gateway, provider):
    barrier, rules_path = StreamBarrier(), gateway.get_workspace() / "AGENTS.md"
    rules_path.write_text("the first rules")
    provider.add_responses("delegate", make_spawn_response("a"), make_text_response("Started."))
    add_paused_subagent_responses(provider, "a", barrier)
    await gateway.send_and_wait("delegate")
    await barrier.wait_until_paused()

    rules_path.write_text("the second rules")
    gateway.write_config(defaults='tools.allow = []\nsandbox.mode = "all"')
    await gateway.send_message("/model lab/large")
    await gateway.send_and_wait("and now")
    await gateway.restart()
    barrier.resume_stream()
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)

    main_request, first_request, last_request = (
        provider.get_requests("and now")[0],
        *provider.get_requests("task-a")[::2],
    )
    assert (main_request.model, main_request.tool_names) == ("large", [])
    assert "the second rules" in main_request.system_prompt
    assert (last_request.model, last_request.system_prompt, last_request.tool_names) == (
        "small",
        first_request.system_prompt,
        first_request.tool_names,
    )
    assert "the first rules" in last_request.system_prompt
    assert "the second rules" in last_request.tool_results[0]


async def test_subagents_run_in_parallel_while_main_stays_responsive(gateway, provider):
    barriers = {label: StreamBarrier() for label in "abc"}
    provider.add_responses(
        "three jobs",
        make_parallel_calls_response(*map(make_spawn_response, barriers)),
        make_text_response("Started."),
    )
    for label, barrier in barriers.items():
        provider.add_responses(f"task-{label}", make_text_response("still going", barrier=barrier))
    await gateway.send_and_wait("three jobs")
    for barrier in barriers.values():
        await barrier.wait_until_paused()

    assert (await gateway.send_and_wait("something else")).outcome == "ok"
    assert [(await gateway.wait_for_session(label)).state for label in barriers] == ["working"] * 3


async def test_usage_is_tracked_per_session_and_totaled_per_agent(gateway, provider):
    provider.add_responses(
        "delegate",
        make_spawn_response("a").with_changes(usage=(10, 1)),
        make_text_response("Started.", usage=(20, 2)),
    )
    provider.add_responses("task-a", make_text_response("done", usage=(700, 70)))
    provider.add_responses("ended. Status", make_text_response("It is done.", usage=(30, 3)))
    await gateway.send_and_wait("delegate")
    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    await gateway.wait_for_event(MAIN_SESSION_KEY, AssistantMessageEvent, count=3)

    usage = {
        info.label: (info.usage.input, info.usage.output)
        for info in await gateway.send_request(ListSessions())
    }
    assert usage == {"main": (60, 6), "a": (700, 70)}
    assert result.usage.total_tokens == 770
    assert "770 tokens" in provider.requests[-1].last_user_text
    assert [row.usage.total_tokens for row in await gateway.send_request(ReportUsage("agent"))] == [836]


async def test_subagent_can_override_model_and_thinking(gateway, provider):
    with (gateway.home.agents_directory / "main/state/models.toml").open("a") as models_file:
        models_file.write('[aliases]\nsonnet = "lab/cheap"\n')
    provider.add_responses(
        "delegate",
        make_parallel_calls_response(
            make_spawn_response("a", model="sonnet", thinking="low"), make_spawn_response("b")
        ),
        make_text_response("Started."),
    )
    await gateway.send_and_wait("delegate")

    overridden_request, inherited_request = (
        await provider.wait_for_request("task-a"),
        await provider.wait_for_request("task-b"),
    )
    assert (overridden_request.model, overridden_request["reasoning_effort"]) == ("cheap", "low")
    assert (inherited_request.model, inherited_request["reasoning_effort"]) == ("small", "high")
    assert (await gateway.wait_for_session("a")).model == "lab/cheap"


@pytest.mark.parametrize(
    "override",
    [{"model": "sonet"}, {"model": "nowhere/x"}, {"thinking": "loud"}, {"agent": "x"}, {"timeout": 0}],
)
async def test_invalid_spawn_override_fails_call_and_creates_no_session(gateway, provider, override):
    provider.add_responses("delegate", make_spawn_response("a", **override))
    await gateway.send_and_wait("delegate")

    assert [tool_result.status for tool_result in await gateway.get_events(event_type=ToolEndedEvent)] == [
        "failed"
    ]
    assert [info.key for info in await gateway.send_request(ListSessions())] == [MAIN_SESSION_KEY]


async def test_unsupported_thinking_level_is_rejected(gateway, provider):
    gateway.write_config(provider_settings="supports_thinking = false")
    provider.add_responses("delegate", make_spawn_response("a", thinking="high"))
    await gateway.send_and_wait("delegate")

    assert "takes no thinking level" in (await gateway.get_events(event_type=ToolEndedEvent))[0].output
    assert "now off. lab/small takes no" in (await gateway.send_message("/think high")).output
    await gateway.send_message("/spawn look around")
    assert (await gateway.wait_for_session("look around")).thinking == "off"


async def test_subagent_rejects_setting_changes(gateway):
    await gateway.send_message("/spawn look around")
    with pytest.raises(MuntinError, match="keeps the settings"):
        await gateway.send_message("/think off", (await gateway.wait_for_session("look around")).key)


async def test_subagent_cannot_message_schedule_or_spawn(gateway, provider):
    gateway.write_config(defaults='tools.allow = ["*"]')
    provider.add_responses("look around", make_tool_call_response("message", to="telegram:1", text="hello"))
    await gateway.send_message("/spawn look around")
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)

    assert {"message", "cron", "sessions_spawn"}.isdisjoint(provider.requests[0].tool_names)
    assert "read" in provider.requests[0].tool_names
    assert "Not allowed" in provider.requests[1].tool_results[0]


@pytest.mark.parametrize("disrupting_input", ["/new", "/compact", "/stop", "fail now"])
async def test_subagent_reports_once_despite_main_session_disruption(gateway, provider, disrupting_input):
    barrier = StreamBarrier()
    provider.add_responses("delegate", make_spawn_response("a"), make_text_response("Started."))
    provider.add_responses("task-a", make_text_response("the findings", barrier=barrier))
    provider.add_responses("fail now", make_error_response(400))
    provider.add_responses("Assistant called", make_text_response("a summary"))
    await gateway.send_and_wait("delegate")
    await gateway.send_and_wait("more talk")

    await (gateway.send_message if disrupting_input.startswith("/") else gateway.send_and_wait)(
        disrupting_input
    )
    barrier.resume_stream()
    await provider.wait_for_request("the findings")

    assert [result.summary for result in await gateway.get_events(event_type=SubagentResultEvent)] == [
        "the findings"
    ]
    assert bool(await gateway.get_events(event_type=CompactionEvent)) == (disrupting_input == "/compact")
    assert [message.sender for message in await gateway.get_events("a", UserMessageEvent)] == ["parent"]


async def test_main_prompt_has_delegation_guidance_and_subagent_gets_only_agents_md(gateway, provider):
    for name in ("AGENTS", "SOUL", "USER", "MEMORY"):
        (gateway.get_workspace() / f"{name}.md").write_text(f"canary-{name}")
    await gateway.send_and_wait("hello")
    await gateway.send_message("/spawn look around")
    main_prompt, child_prompt = (
        provider.requests[0].system_prompt,
        (await provider.wait_for_request("look around")).system_prompt,
    )

    assert "over 30 seconds" in main_prompt
    assert "inline" in main_prompt
    assert main_prompt.count("canary-") == 4
    assert child_prompt.count("canary-") == child_prompt.count("canary-AGENTS") == 1
