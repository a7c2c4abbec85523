"""The execution location of each session's tools on real Podman, and the lifetime of its container."""

import os

import pytest

from muntin.core.protocol.agents import RemoveAgent
from muntin.core.protocol.channels import SendAs
from muntin.core.protocol.config import SetConfig
from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, ToolStartedEvent
from muntin.core.protocol.sessions import KillSession, RemoveSession
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.sandbox.process_helpers import build_lock_command, is_file_locked, wait_until

PODMAN_LOCATION = "podman" if os.geteuid() else "podman rootful"


# On the host, ro and none make commands ask: see test_workspace_access_binds_the_host.
@pytest.mark.parametrize(
    ("mode", "access"), [("off", "rw"), ("non-main", "rw"), ("all", "rw"), ("all", "ro"), ("all", "none")]
)
async def test_sandbox_mode_and_workspace_access_determine_tool_access(
    gateway, tools, provider, mode, access
):
    tools.configure_defaults(f'sandbox.mode = "{mode}"', f'sandbox.workspace_access = "{access}"')
    workspace = gateway.get_workspace()
    (workspace / "note").write_text("canary")

    def make_responses(name):
        return (
            make_tool_call_response("read", path=str(workspace / "note")),
            make_tool_call_response("write", path=f"{name}.written", content="x"),
            make_tool_call_response("exec", command=f"touch {name}.touched"),
            make_tool_call_response("exec", command=f"cat {gateway.home.config_file}"),
            make_text_response("done"),
        )

    provider.add_responses("main's job", *make_responses("main"))
    provider.add_responses("child's job", *make_responses("child"))
    await gateway.send_and_wait("main's job")
    await tools("sessions_spawn", task="child's job")
    child_key = (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).child

    for name, session_key, is_sandboxed in (
        ("main", MAIN_SESSION_KEY, mode == "all"),
        ("child", child_key, mode != "off"),
    ):
        read, write, touch, config = (await gateway.get_events(session_key, ToolEndedEvent))[:4]
        locations = {
            tool_start.execution_location
            for tool_start in (await gateway.get_events(session_key, ToolStartedEvent))[:3]
        }
        assert locations == {PODMAN_LOCATION if is_sandboxed else "host"}
        assert (read.output == "canary") == (access != "none")
        assert {write.status, touch.status} == {"failed" if access == "ro" else "ok"}
        assert len(list(workspace.glob(f"{name}.*"))) == (2 if access == "rw" else 0)
        assert config.status == ("failed" if is_sandboxed else "ok")


async def test_tools_fail_with_install_command_without_podman(gateway, tools, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    (note := gateway.get_workspace() / "note").write_text("as it was")
    for tool, arguments in {
        "read": {"path": "note"},
        "write": {"path": "note", "content": "changed"},
        "edit": {"path": "note", "old": "was", "new": "is"},
        "exec": {"command": "echo changed > note"},
    }.items():
        tool_result = await tools(tool, **arguments)
        assert tool_result.status == "failed"
        assert "apt install podman" in tool_result.output
    assert note.read_text() == "as it was"
    assert await gateway.get_events(MAIN_SESSION_KEY, ToolStartedEvent) == []


async def test_guest_has_private_scratch_directory_in_every_mode(gateway, tools, tmp_path, run_git):
    tools.configure_defaults(
        'sandbox.mode = "off"', 'guests.tools.allow = ["exec"]', f'sandbox.mounts = ["{tmp_path}"]'
    )
    sessions = (await gateway.server.agents.get_agent(None)).sessions
    ann, bob = [
        await sessions.open_chat_session(f"agent:main:direct:{name}", "peer", name, name)
        for name in ("ann", "bob")
    ]
    tools.session_key = ann.key
    assert await tools.run_command("echo hers > kept; pwd") == "/scratch"
    for denied_command in (f"ls {gateway.get_workspace()}", f"ls {tmp_path}", "git config user.name"):
        assert await tools.is_command_failing(denied_command)
    tools.session_key = bob.key
    assert await tools.is_command_failing("cat kept")
    tools.session_key = ann.key
    await gateway.send_request(KillSession(ann.key))
    assert await tools.run_command("cat kept") == "hers"
    scratch_directory = next(gateway.home.agents_directory.rglob("kept")).parent
    await gateway.send_request(RemoveSession(ann.key))
    await wait_until(lambda: not scratch_directory.exists())


async def test_container_is_reused_until_permissions_change(gateway, tools):
    await tools.run_command("touch /tmp/same")
    await tools.run_command("touch here; test -e /tmp/same")
    tools.configure_defaults('sandbox.workspace_access = "ro"')
    assert await tools.is_command_failing("test -e /tmp/same")
    assert await tools.is_command_failing("rm here")


async def test_idle_container_is_removed_unless_background_command_runs(gateway, tools):
    tools.configure_defaults("sandbox.idle = 0.05")
    lock_path = gateway.get_workspace() / "lock"
    await tools("exec", command=f"{build_lock_command('lock')} & read line", background=True)
    await wait_until(lambda: lock_path.exists() and is_file_locked(lock_path))
    assert "running" in (await tools("process", action="poll", id=1, wait=0.3)).output
    await tools("process", action="write", id=1, data="end\n")
    await wait_until(lambda: not is_file_locked(lock_path))
    assert await tools.run_command("echo again") == "again"


async def test_subagent_commands_are_killed_before_parent_receives_result(gateway, tools, provider):
    provider.add_responses(
        "child's job",
        make_tool_call_response("exec", command=build_lock_command("lock"), background=True),
        make_tool_call_response("exec", command="while flock -n lock true; do sleep 0.01; done"),
        make_text_response("done"),
    )
    await tools("sessions_spawn", task="child's job")
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "ok"
    assert not is_file_locked(gateway.get_workspace() / "lock")


@pytest.mark.parametrize("mode", ["off", "all"])
async def test_commands_terminate_when_gateway_is_killed(stopped_gateway, provider, mode):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults=f'tools.confirm = "never"\nsandbox.mode = "{mode}"')
    gateway = await stopped_gateway.start()
    provider.add_responses(
        "go",
        make_tool_call_response("exec", command=build_lock_command("lock")),
        make_tool_call_response("exec", command="echo back"),
        make_text_response("done"),
    )
    receipt = await gateway.send_message("go")
    lock_path = gateway.get_workspace() / "lock"
    await wait_until(lambda: lock_path.exists() and is_file_locked(lock_path))
    await gateway.kill_and_restart()
    await wait_until(lambda: not is_file_locked(lock_path))
    await gateway.wait_for_turn_end(receipt)
    assert [
        tool_result.status for tool_result in await gateway.get_events(MAIN_SESSION_KEY, ToolEndedEvent)
    ] == ["unknown", "ok"]


async def test_removing_agent_stops_its_containers(gateway, tools, tmp_path):
    lines = f'tools.confirm = "never"\nsandbox.mounts = "{tmp_path}:rw"'
    gateway.write_config("[agents.main]\n[agents.work]", defaults=lines, agents=("main", "work"))
    tools.session_key = "agent:work:main"
    await tools.start_call("exec", command=build_lock_command(tmp_path / "lock"))
    await gateway.wait_for_stream_text(tools.session_key, "held")
    assert is_file_locked(tmp_path / "lock")

    await gateway.send_request(RemoveAgent("work"))
    assert not is_file_locked(tmp_path / "lock")
    assert not (gateway.home.agents_directory / "work").exists()


async def test_only_permission_change_kills_background_command(gateway, tools):
    lock_path = gateway.get_workspace() / "lock"
    await tools("exec", command=build_lock_command("lock"), background=True)
    await wait_until(lambda: lock_path.exists() and is_file_locked(lock_path))
    await gateway.send_request(SetConfig("sandbox.idle", "20m"))
    await tools.run_command("true")
    assert is_file_locked(lock_path)

    await gateway.send_request(SetConfig("sandbox.workspace_access", "ro"))
    await wait_until(lambda: not is_file_locked(lock_path))


async def test_command_approved_for_container_never_runs_on_host(gateway, tools, tmp_path):
    tools.configure_defaults(confirm="changes")
    receipt = await tools.start_call("exec", command=f"touch {tmp_path}/outside")
    await gateway.answer_next_confirm()
    await gateway.send_request(SetConfig("sandbox.mode", "off"))
    await gateway.send_message("/think low")
    await gateway.wait_until(lambda: gateway.confirms or gateway.sessions[MAIN_SESSION_KEY].state == "idle")
    if gateway.confirms:  # the config change took effect before the answer was used
        assert (await gateway.answer_next_confirm("deny")).execution_location == "host"

    assert (await tools.wait_for_result(receipt)).status != "ok"
    assert not (tmp_path / "outside").exists()


async def test_guest_scratch_directory_is_deleted_with_last_session(gateway, provider):
    settings = 'tools.confirm = "never"\nguests.tools.allow = "write"'
    gateway.write_config('identities.sam = ["telegram:2", "slack:U2"]', defaults=settings)
    provider.add_responses(
        "keep this", make_tool_call_response("write", path="kept", content="x"), make_text_response("Kept.")
    )
    receipts = [
        await gateway.send_request(SendAs("keep this", sender)) for sender in ("telegram:2", "slack:U2")
    ]
    for receipt in receipts:
        await gateway.wait_for_turn_end(receipt)
    (scratch_file,) = gateway.home.agents_directory.glob("main/scratch/*/kept")
    agent = await gateway.server.agents.get_agent()
    first_session = await agent.sessions.find_session(receipts[0].session)
    await gateway.send_request(RemoveSession(first_session.key))
    await agent.environments.discard_session(first_session)
    assert scratch_file.exists()

    await gateway.send_request(RemoveSession(receipts[1].session))
    await wait_until(lambda: not scratch_file.exists())
