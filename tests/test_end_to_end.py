"""The main workflow through the installed command, with real tmux, real Podman and a fake provider."""

import json

from muntin.core import launcher
from tests.fakes.provider import (
    StreamBarrier,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)
from tests.terminals import TmuxDriver


async def test_subagents_confirm_and_cron_run_complete_across_client_disconnect(stopped_gateway):
    gateway, provider = stopped_gateway, stopped_gateway.provider
    gateway.write_config(defaults='thinking = "high"')
    scan_barrier, briefing_barrier = StreamBarrier(), StreamBarrier()
    spawn_calls = (
        make_tool_call_response("sessions_spawn", task=f"Do the {label} job", label=label)
        for label in ("scan", "tidy")
    )
    provider.add_responses(
        "Two jobs, please", make_parallel_calls_response(*spawn_calls), make_text_response("I started both.")
    )
    provider.add_responses(
        "Do the scan job",
        make_tool_call_response("exec", command="cat /proc/1/comm /proc/net/dev"),
        make_text_response("Scanning is half-done, and now it's finished.", barrier=scan_barrier),
    )
    provider.add_responses(
        "Do the tidy job",
        make_tool_call_response("exec", command="rm -rf build"),
        make_text_response("The build folder is gone."),
    )
    provider.add_responses("How is it going", make_text_response("Both are at work."))
    provider.add_responses("The build folder is gone.", make_text_response("Tidy says the build is gone."))
    provider.add_responses("now it's finished.", make_text_response("The scan is over too."))
    provider.add_responses(
        "Brief me", make_text_response("Three meetings today, all before noon.", barrier=briefing_barrier)
    )

    try:
        with TmuxDriver(gateway.home) as tmux:
            tmux.start_muntin(COLUMNS=80, LINES=24)  # some shells export stale values
            await tmux.wait_for_text("You are talking to main")
            (build_directory := gateway.get_workspace() / "build").mkdir()

            tmux.send_keys("Two jobs, please", "Enter")
            await tmux.wait_for_text("I started both.")
            tmux.send_keys("How is it")
            await tmux.wait_for_text("1 scan  ● working", "Scanning is half-done,", "2 tidy  ! needs you")
            await tmux.wait_for_text(
                "$ rm -rf build", "Run this command in the sandbox", "deletes", "1 to confirm"
            )
            tmux.send_keys(" going", "Enter")
            await tmux.wait_for_text("you  How is it going", "Both are at work.")
            output = provider.get_requests("Do the scan job")[1].messages[-1].text
            assert "lo:" in output and "eth" not in output

            tmux.send_keys("/think off", "Enter")
            await tmux.wait_for_text("thinking off")
            add_result = await gateway.run_cli(
                "cron", "add", "briefing", "--at", "in 1s", "--message", "Brief me"
            )
            assert add_result.returncode == 0, add_result.stderr
            await tmux.wait_for_text("3 briefing", "Three meetings today,")
            tmux.send_keys("half a thought")
            await tmux.wait_for_text("❯ half a thought")

            tmux.disconnect_client()
            briefing_barrier.resume_stream()
            tmux.start_muntin()
            await tmux.wait_for_text(
                "1 scan", "Scanning is half-done,", "2 tidy  ! needs you", "$ rm -rf build", "3 briefing"
            )
            await tmux.wait_for_text("all before noon.")
            assert build_directory.exists()

            tmux.send_keys("C-x", "a")
            await tmux.wait_for_text("Esc later")
            tmux.send_keys("y")
            await tmux.wait_for_text(
                "allowed once", "✓ tidy · done", "tokens", "Tidy says the build is gone."
            )
            assert not build_directory.exists()
            scan_barrier.resume_stream()
            await tmux.wait_for_text("✓ scan · done", "The scan is over too.")
            assert tmux.text.count("thinking high") == 3

            tmux.send_keys("C-x", "d")
            assert await tmux.wait_for_exit_status() == 0
        sessions = (await gateway.run_cli("sessions", "list", "--json")).json
    finally:
        launcher.stop_gateway(gateway.home)

    assert [(info["kind"], info["state"], info["thinking"]) for info in sessions] == [
        ("main", "idle", "off"),
        ("subagent", "done", "high"),
        ("subagent", "done", "high"),
        ("cron", "done", "high"),
    ]
    efforts = {
        text: json.loads(provider.get_requests(text)[-1].raw).get("reasoning_effort")
        for text in ("Do the tidy job", "now it's finished.")
    }
    assert efforts["Do the tidy job"] == "high" != efforts["now it's finished."]
    assert not provider.validation_errors
