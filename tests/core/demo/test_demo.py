import asyncio
from contextlib import ExitStack
from pathlib import Path

from muntin.core import launcher
from muntin.core.paths import HomePaths
from muntin.core.protocol.events import AssistantMessageEvent, ToolStartedEvent
from muntin.core.protocol.sessions import AttachClient
from muntin.tui.cli.demo import start_demo
from tests.driver import MAIN_SESSION_KEY


async def test_demo_runs_scripted_scenario_and_cleans_up(stopped_gateway):
    demo = stopped_gateway  # used only as a client
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, start_demo(speed=20))
        home = HomePaths.from_env()
        build_directory = home.agents_directory / "main" / "workspace" / "build"
        await demo.open_stream(launcher.connect_or_start(home))
        await demo.send_request(AttachClient())
        assert "the model is scripted" in demo.pushes[0].banners[0].text

        assert (await demo.wait_for_confirm()).body == "rm -rf build"
        await demo.send_message("/think off")
        assert build_directory.exists()
        await demo.answer_next_confirm("once")
        await demo.wait_for_event(
            MAIN_SESSION_KEY, AssistantMessageEvent, lambda reply: "The build folder is gone" in reply.text
        )
        await demo.wait_for_event(
            MAIN_SESSION_KEY,
            AssistantMessageEvent,
            lambda reply: "One of three markers matters" in reply.text,
        )
        assert "thinking **off**" in (await demo.send_and_wait("hello")).reply
        await demo.wait_until(
            lambda: any(info.kind == "cron" and info.state == "done" for info in demo.sessions.values())
        )

        audit = await demo.wait_for_session("audit", "done")
        assert audit.thinking == "high"
        assert (await demo.get_events(audit.key, ToolStartedEvent))[0].execution_location.startswith("podman")
        assert not build_directory.exists()
        pid = demo.hello.pid
        await demo.close()

    assert not home.data_directory.exists()
    assert not Path(f"/proc/{pid}/cwd").exists()
