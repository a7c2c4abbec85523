"""The real llama.cpp and a real model. Downloads are cached in the user's cache directory."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest

from muntin.core.models.local.server import IDLE_TIMEOUT_SECONDS
from muntin.core.protocol.events import AssistantMessageEvent, ToolEndedEvent, TurnEndedEvent
from muntin.core.protocol.models import ChooseModel, GetDownloadSize, ModelSource
from muntin.core.protocol.sessions import InterruptSession
from tests import driver
from tests.driver import MAIN_SESSION_KEY

CACHE_DIRECTORY = Path.home() / ".cache" / "muntin-test" / "local"


def list_server_processes(home):
    """Return the command lines of the processes that serve the weights in `home`."""
    command_lines = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command_lines.append((process / "cmdline").read_text(errors="replace"))
    return [line for line in command_lines if f"{home.data_directory}/local/models/" in line]


@pytest.mark.timeout(900)
async def test_local_model_downloads_calls_tool_and_stops_when_idle(clock, gateway, monkeypatch):
    monkeypatch.setattr(driver, "TIMEOUT_SECONDS", 800)
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (gateway.home.data_directory / "local").symlink_to(CACHE_DIRECTORY)
    gateway.write_config(defaults='tools.allow = ["read"]\nsandbox.mode = "off"')

    name = await gateway.send_request(
        ChooseModel(ModelSource("local"), "HuggingFaceTB/SmolLM2-360M-Instruct")
    )
    assert name == "local/smollm2-360m"
    assert await gateway.send_request(GetDownloadSize("smollm2-360m")) == 0

    (gateway.get_workspace() / "note.txt").write_text("plum")
    for _ in range(5):  # the model is tiny, and its output is sampled
        await gateway.send_message("/new")
        event_count = len(await gateway.get_events(event_type=ToolEndedEvent | TurnEndedEvent))
        receipt = await gateway.send_message('Call the read tool with the path "note.txt".')
        await gateway.wait_for_event(MAIN_SESSION_KEY, ToolEndedEvent | TurnEndedEvent, count=event_count + 1)
        await gateway.send_request(InterruptSession(MAIN_SESSION_KEY))
        await gateway.wait_for_turn_end(receipt)
        if any(
            "plum" in tool_result.output
            for tool_result in await gateway.get_events(event_type=ToolEndedEvent)
        ):
            break
    else:
        pytest.fail(f"It never read the note: {await gateway.get_events()}")
    assert not (await gateway.get_events(event_type=AssistantMessageEvent))[0].usage.estimated

    assert list_server_processes(gateway.home)
    await clock.wait_for_sleeper(IDLE_TIMEOUT_SECONDS)
    clock.advance_time(IDLE_TIMEOUT_SECONDS + 1)
    while list_server_processes(gateway.home):
        await asyncio.sleep(0.05)
