"""What the screen reports about commands, sessions and projects."""

import re
import threading

import pytest
from msgspec.structs import replace

from muntin.core.protocol.cron import AddJob, JobSettings, RunJob
from muntin.core.protocol.events import (
    AssistantMessageEvent,
    FileChange,
    FilesChangedEvent,
    TokenUsage,
    ToolCall,
    ToolEndedEvent,
)
from muntin.core.protocol.pushes import ConfirmOpenedPush
from muntin.core.protocol.sessions import KillSession
from muntin.core.protocol.views import BackgroundCommandInfo, ForwardedPort, PlanStep
from muntin.tui.transcript.commonmark import render_commonmark
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response
from tests.tui.screen_driver import (
    LEADER,
    MAIN_SESSION_KEY,
    FakeGateway,
    make_confirm,
    make_session_info,
    open_screen,
)

pytestmark = pytest.mark.usefixtures("isolated_env")


def make_project_session(name, **fields):
    return make_session_info(
        name, "idle", "main", key=f"agent:main:project:{name}", project=f"/srv/{name}", **fields
    )


def list_styled_texts(screen, roles):
    style = screen.app.current_theme.get_style(roles)
    strips = screen.app.screen._compositor.render_strips()
    return [
        segment.text.strip()
        for strip in strips
        for segment in strip
        if segment.style and (segment.style.color, segment.style.bgcolor) == (style.color, style.bgcolor)
    ]


async def test_piped_command_shows_output_refusal_changed_files_and_branch(gateway, provider, tmp_path):
    project = tmp_path / "shop"
    (project / ".git/objects").mkdir(parents=True)
    (project / ".git/HEAD").write_text("ref: refs/heads/fix-parser\n")
    (project / "old.txt").write_text("old")
    gateway.write_config(defaults='tools.confirm = "never"\nsandbox.network = ["allowed.invalid"]')
    command = (
        f"mv old.txt new.txt; curl -s --noproxy '' {provider.origin} >/dev/null; no-such-runner 2>&1 | tail"
    )
    provider.add_responses(
        "run it", make_tool_call_response("exec", command=command), make_text_response("Finished.")
    )
    async with open_screen(gateway.home, project=str(project)) as screen:
        await screen.wait_for_text("branch fix-parser · small")
        await screen.submit_text("run it")
        await screen.wait_for_text(
            "Finished.",
            "no-such-runner: command not found",
            "! muntin: network: ",
            "created new.txt",
            "deleted old.txt",
        )
        assert screen.text.count("network: ") == 1
        assert "ok" in list_styled_texts(screen, "warning")
        assert re.search(r"context \d+% full", screen.text)
        assert not re.search("podman|cost unknown", screen.text)
        await screen.press_keys(LEADER, "i")
        await screen.wait_for_text("rootless Podman", "does not know", "fix-parser.")


async def test_cards_are_sentences_with_scripts_on_own_lines(gateway, provider):
    gateway.write_config(defaults='tools.confirm = "always"\nsandbox.network = "ask"')
    job_arguments = {
        "name": "watch",
        "every": "1h",
        "message": "Summarise",
        "check": "cd logs\ngrep ERROR app.log",
    }
    provider.add_responses(
        "set it up",
        make_tool_call_response("exec", command="touch a"),
        make_tool_call_response("cron", action="add", **job_arguments),
        make_text_response("Scheduled."),
    )
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("set it up")
        await screen.wait_for_text("Run this command in the sandbox, with network on request?")
        assert (await gateway.answer_next_confirm("deny")).execution_location == "podman · network ask"
        await screen.wait_for_text("It runs every hour", "It first runs this script")
        assert {"cd logs", "grep ERROR app.log"} <= {row.strip("│ ") for row in screen.rows}
        await gateway.answer_next_confirm()
        await screen.wait_for_text("Scheduled.")
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("watch", "runs every hour", "only if this script prints")
        assert {"cd logs", "grep ERROR app.log"} <= {row.strip("│ ") for row in screen.rows}


async def test_killed_child_is_killed_on_screen_and_in_cli(gateway, provider):
    provider.add_responses(
        "look around", make_text_response("never ends", barrier=(barrier := StreamBarrier()))
    )
    provider.add_responses("Status: killed", make_text_response("Noted."))
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("/spawn look around")
        await barrier.wait_until_paused()
        await gateway.send_request(KillSession("look around"))
        await screen.wait_until(lambda: re.search(r"look around · killed \d+ \w+ \d\d:\d\d", screen.text))
        await screen.wait_for_text("look around  ■ killed")
        assert "killed" in (await gateway.send_message("/sessions")).output
    assert re.search("look around +killed", (await gateway.run_cli("sessions", "list")).stdout)
    child = (await gateway.run_cli("sessions", "list", "--json")).json[-1]
    assert (child["state"], child["outcome"]) == ("failed", "killed")


async def test_killed_cron_run_is_killed_in_run_list(gateway, provider):
    provider.add_responses("brief me", make_text_response("never ends", barrier=(barrier := StreamBarrier())))
    await gateway.send_request(AddJob("briefing", JobSettings(every="1h", message="brief me")))
    run = await gateway.send_request(RunJob("briefing"))
    await barrier.wait_until_paused()
    await gateway.send_request(KillSession(run.session))
    async with open_screen(gateway.home) as screen:
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("runs every hour", "the last run was killed", "■")
        await screen.press_keys("enter")
        await screen.wait_for_text("killed · run by hand")


async def test_queued_messages_show_in_pane_until_sent(gateway, provider):
    provider.add_responses("first", make_text_response("working on it", barrier=(barrier := StreamBarrier())))
    provider.add_responses("third", make_text_response("All answered."))
    async with open_screen(gateway.home, size=(80, 24)) as screen:
        await screen.submit_text("first")
        await barrier.wait_until_paused()
        await screen.submit_text("second")
        await screen.submit_text("third")
        await screen.wait_for_text("queued  second", "queued  third")
        barrier.resume_stream()
        await screen.wait_for_text("All answered.")
        await screen.wait_for_text_absent("queued")


async def test_owner_command_shows_while_waiting_and_running(gateway, provider):
    gateway.write_config(defaults='sandbox.mode = "off"')
    provider.add_responses("first", make_text_response("working on it", barrier=(barrier := StreamBarrier())))
    async with open_screen(gateway.home, size=(80, 24)) as screen:
        await screen.submit_text("first")
        await barrier.wait_until_paused()
        await screen.submit_text("!sleep 600")
        await screen.wait_for_text("runs next  !sleep 600")
        barrier.resume_stream()
        await screen.wait_for_text("running  !sleep 600")
        await screen.press_keys("escape", "escape")
        await screen.wait_for_text("you ran sleep 600")
        await screen.wait_for_text_absent("!sleep 600")


async def test_owner_command_shows_changed_files(gateway):
    gateway.write_config(defaults='sandbox.mode = "off"')
    async with open_screen(gateway.home, size=(80, 24)) as screen:
        await screen.submit_text("!touch mine.txt; false")
        await screen.wait_for_text("you ran touch mine.txt", "changed mine.txt")


async def test_sandboxed_server_shows_command_and_port_until_killed(gateway, provider):
    gateway.write_config(defaults='tools.confirm = "never"')
    provider.add_responses(
        "serve it",
        make_tool_call_response("exec", command="python3 -m http.server 8123 # **raw**", background=True),
        make_text_response("Serving."),
    )
    async with open_screen(gateway.home, size=(80, 24)) as screen:
        await screen.submit_text("serve it")
        await screen.wait_for_text("Serving.", "in the background  python3", "port 8123  http://127.0.0.1:")
        await screen.submit_text("/stop all")
        await screen.wait_for_text("background command 1 · killed", "│ python3 -m http.server 8123 # **raw**")
        await screen.wait_for_text_absent("● in the background")
        await screen.wait_for_text_absent("● port 8123")


async def test_diff_has_syntax_colors_and_marks_changed_words(home):
    diff = "--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n"
    diff += "-return load(path, loose)\n-import os\n+return load(path, strict)\n+x = 1\n"
    events = [
        AssistantMessageEvent("m", calls=(ToolCall("1", "edit", "{}"),)),
        ToolEndedEvent("1", "", diff=diff),
    ]
    async with open_screen(home, FakeGateway(logs={MAIN_SESSION_KEY: events})) as screen:
        await screen.wait_for_text("strict")
        assert list_styled_texts(screen, "removed_word") == ["loose"]
        assert list_styled_texts(screen, "added_word") == ["strict"]
        assert list_styled_texts(screen, "keyword added") == ["return"]


async def test_long_reply_is_rendered_as_commonmark_in_thread(home, monkeypatch):
    rendering_threads = set()

    def record_thread(*arguments):
        rendering_threads.add(threading.current_thread())
        return render_commonmark(*arguments)

    monkeypatch.setattr("muntin.tui.transcript.markdown.render_commonmark", record_thread)
    events = [AssistantMessageEvent("m", text="Some *text*.\n\n" * 2000 + "1. first\n1. second")]
    async with open_screen(home, FakeGateway(logs={MAIN_SESSION_KEY: events})) as screen:
        await screen.wait_for_text("2. second")
    assert threading.current_thread() not in rendering_threads


async def test_changed_path_shows_invisible_characters(home):
    events = [
        AssistantMessageEvent("m", calls=(ToolCall("1", "exec", "{}"),)),
        FilesChangedEvent("1", (FileChange("a\x1b[2J\n.py", "deleted"),), is_approximate=True),
    ]
    async with open_screen(home, FakeGateway(logs={MAIN_SESSION_KEY: events})) as screen:
        await screen.wait_for_text("deleted a<U+001B>[2J<U+000A>.py", "may be inexact")


async def test_policy_denial_is_shown_in_full(home):
    reason = "\n".join(f"Reason {index}." for index in range(6))
    events = [
        AssistantMessageEvent("m", calls=(ToolCall("1", "read", "{}"),)),
        ToolEndedEvent("1", reason, "denied"),
    ]
    async with open_screen(home, FakeGateway(logs={MAIN_SESSION_KEY: events})) as screen:
        await screen.wait_for_text("! Reason 0.", "Reason 5.")


async def test_each_project_has_own_panes_and_attention_mark(home):
    shop, api = make_project_session("shop"), make_project_session("api")
    shop_child = make_session_info("lint", project="/srv/shop")
    api_child = make_session_info("migrate", project="/srv/api")
    gateway = FakeGateway(shop, api, shop_child, api_child, OpenSession=shop)
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("1 lint", "^t main  api ●")
        assert "migrate" not in screen.text
        await screen.press_keys(LEADER, "1", "ctrl+t", "ctrl+t")
        await screen.wait_for_text("0 api", "1 migrate", "^t shop ●")
        assert "lint" not in screen.text
        await screen.press_keys("ctrl+t")
        assert screen.view.focused_session == shop_child

        gateway.update_sessions(replace(api_child, state="waiting"))
        gateway.push_frames(ConfirmOpenedPush(make_confirm(api_child)))
        await screen.wait_for_text("^t main  api !", "migrate asks to run this command in the sandbox")
        await screen.press_keys(LEADER, "a")
        await screen.wait_for_text("0 api", "Run this command in the sandbox, with no network?")
        await screen.press_keys("escape")
        assert screen.view.focused_session == shop_child

        await screen.pilot.click(offset=(screen.rows[-1].index("api !"), 49))
        await screen.wait_for_text("0 api")
        await screen.wait_until(
            lambda: any("/srv/shop" in saved["value"] for saved in gateway.get_requests("SaveLayout"))
        )
        saved_layout = gateway.get_requests("SaveLayout")[-1]["value"]
    async with open_screen(
        home, FakeGateway(shop, api, shop_child, api_child, OpenSession=shop, LoadLayout=saved_layout)
    ) as screen:
        await screen.wait_for_text("0 shop", "1 lint")
        assert screen.view.windows["/srv/api"].panes[1].session == api_child.key


async def test_away_summary_includes_other_projects(home):
    finished_child = make_session_info("migrate", "done", project="/srv/api", seen=False)
    async with open_screen(home, FakeGateway(make_project_session("api"), finished_child)) as screen:
        await screen.wait_for_text("While you were away", "migrate done", "^t api ✓")


async def test_strip_numbers_panes_in_spawn_order_with_distinct_labels(home):
    names = ["parser", "payments", "lexer", "module 10", "module 11"]
    children = [
        make_session_info(f"fix the tests in {name}", created_at=index) for index, name in enumerate(names)
    ]
    async with open_screen(home, gateway := FakeGateway(), size=(80, 24)) as screen:
        gateway.update_sessions(*reversed(children))
        await screen.wait_until(lambda: screen.rows[-1].count("●") == len(names))
        labels = re.findall(r" \d (\S.*?) ●", screen.rows[-1].partition("main")[2])
        assert len(set(labels)) == len(names)
        assert labels[0].startswith("…par") and labels[1].startswith("…pay") and labels[4].endswith("11")


async def test_pane_shows_plan_ports_background_commands_and_pause(home, monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.1 1 192.0.2.2 22")
    child = make_session_info(
        "web",
        "waiting",
        paused=True,
        usage=TokenUsage(900, unpriced_tokens=900),
        plan=tuple(PlanStep(f"step {index}", "done" if index < 20 else "pending") for index in range(40)),
        ports=(ForwardedPort(3000, 43000),),
        background_commands=(BackgroundCommandInfo(1, "npm run dev\x1b[2J"),),
    )
    async with open_screen(home, FakeGateway(child)) as screen:
        await screen.wait_for_text(
            "! paused",
            "20 of 40 done",
            "○ step 20",
            "npm run dev",
            "http://127.0.0.1:43000",
            "-L 43000:127.0.0.1:43000",
        )
        assert "\x1b" not in screen.text and "unknown" not in screen.text
