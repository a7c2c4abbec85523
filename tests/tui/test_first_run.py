"""First-run options other than an API key or a server."""

import json

import pytest

from muntin.core.paths import write_private_file
from muntin.core.protocol.models import DetectedProviders, LocalModelInfo
from tests.fakes.provider import make_text_response
from tests.terminals import TmuxDriver
from tests.tui.screen_driver import FakeGateway, make_session_info, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")


def make_unconfigured_gateway(**responses):
    detected_providers = DetectedProviders(
        "", (), (LocalModelInfo("tiny", "a toy", 950),), None, "Install it."
    )
    return FakeGateway(
        make_session_info("main", "idle", "main", model=""), DetectProviders=detected_providers, **responses
    )


async def test_model_download_shows_size_and_requires_confirmation(home):
    gateway = make_unconfigured_gateway(ChooseModel="local/tiny")
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("Local: tiny")
        await screen.press_keys(*"tiny", "enter")
        await screen.wait_for_text("950 MB to download")
        assert not gateway.get_requests("ChooseModel")
        await screen.press_keys("y")
        await screen.wait_for_text("local/tiny works")


async def test_relative_gguf_path_resolves_against_client_working_directory(home, tmp_path):
    gateway = make_unconfigured_gateway(GetDownloadSize=0)
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("a GGUF file")
        await screen.press_keys(*"gguf", "enter", *"'mine.gguf'", "enter")
        await screen.wait_for_text("Nothing is downloaded")
    assert gateway.get_requests("GetDownloadSize")[0]["model"] == str(tmp_path / "mine.gguf")


async def test_choosing_host_mode_returns_to_provider_list(home):
    gateway = make_unconfigured_gateway(EnableHostExecution=None)
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("Install it.")
        await screen.press_keys(*"without", "enter", "y")
        await screen.wait_for_text("Now choose a model", "Anthropic")
    assert gateway.get_requests("EnableHostExecution")


async def test_openclaw_import_requires_confirmation_then_restores_screen(
    stopped_gateway, provider, tmp_path, monkeypatch
):
    write_private_file(stopped_gateway.home.config_file, "")
    openclaw_config = {
        "models": {"providers": {"old": {"baseUrl": provider.url}}},
        "agents": {"defaults": {"model": "old/small"}},
    }
    write_private_file(tmp_path / "claw" / "openclaw.json", json.dumps(openclaw_config))
    provider.add_responses("hello", make_text_response("Hi there."))
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "claw"))
    await stopped_gateway.start()
    with TmuxDriver(stopped_gateway.home) as tmux:
        tmux.start_muntin()
        for expected_text, keys in [
            ("Import from OpenClaw", ["Enter"]),
            ("y import", ["y"]),
            ("Press Enter to go back", ["Enter"]),
            ("You are talking to", ["hello"]),
            ("❯ hello", ["Enter"]),
        ]:
            await tmux.wait_for_text(expected_text)
            tmux.send_keys(*keys)
        await tmux.wait_for_text("Hi there.")
