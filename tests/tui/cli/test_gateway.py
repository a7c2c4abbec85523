import os

import pytest

from muntin.core import launcher, systemd
from muntin.core.paths import HomePaths
from muntin.core.protocol import wire
from muntin.core.protocol.agents import ListAgents
from tests.driver import MUNTIN_EXECUTABLE


async def test_gateway_commands_control_process_and_status_does_not_start_one(stopped_gateway):
    assert (await stopped_gateway.run_cli("gateway", "status", "--json")).json == {
        "running": False,
        "pid": None,
    }
    try:
        await stopped_gateway.run_cli("gateway", "start")
        initial_status = (await stopped_gateway.run_cli("gateway", "status", "--json")).json
        assert (await stopped_gateway.run_cli("gateway", "run")).returncode == 1
        await stopped_gateway.run_cli("gateway", "restart")
        assert initial_status["running"] and launcher.find_gateway_pid(stopped_gateway.home) not in (
            None,
            initial_status["pid"],
        )
    finally:
        await stopped_gateway.run_cli("gateway", "stop")
    assert "Stopped" in (await stopped_gateway.run_cli("logs", "-n", "1")).stdout
    assert launcher.find_gateway_pid(stopped_gateway.home) is None


async def test_gateway_stdio_relays_frames_and_exits_at_eof(gateway):
    request_frame = wire.encode_request(1, ListAgents()).decode()
    hello, response_frame = (
        (await gateway.run_cli("gateway", "stdio", input=request_frame)).stdout.encode().splitlines()
    )
    assert wire.decode_hello(hello) == gateway.hello
    assert [agent.id for agent in wire.decode_result(ListAgents(), wire.decode_frame(response_frame))] == [
        "main"
    ]


async def test_gateway_install_writes_unit_for_home_without_secrets(stopped_gateway, tmp_path):
    unit_file = tmp_path / "systemd/user/muntin.service"
    env = {
        "XDG_CONFIG_HOME": str(tmp_path),
        "MUNTIN_HOME": str(tmp_path / "100% mine"),
        "OPENAI_API_KEY": "sk-x",
        "https_proxy": "http://proxy.example:3128",
    }
    assert "loginctl enable-linger" in (await stopped_gateway.run_cli("gateway", "install", env=env)).stdout
    assert f'ExecStart="{MUNTIN_EXECUTABLE}" gateway run' in unit_file.read_text()
    assert f'"MUNTIN_HOME={tmp_path}/100%% mine"' in unit_file.read_text()
    assert '"https_proxy=http://proxy.example:3128"' in unit_file.read_text()
    assert "sk-x" not in unit_file.read_text()

    unit_file.write_text("changed by hand")
    assert (await stopped_gateway.run_cli("gateway", "install", env=env)).returncode == 1
    assert unit_file.read_text() == "changed by hand"


@pytest.fixture
async def systemctl_log(gateway, tmp_path, monkeypatch):
    """The call log of a fake systemctl, which reports that the unit installed for `gateway` is active."""
    script_path = tmp_path / "systemctl"
    script_path.write_text('#!/bin/sh\necho "$*" >> "$0.log"\n')
    script_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    await gateway.run_cli("gateway", "install")
    return tmp_path / "systemctl.log"


async def test_gateway_is_restarted_and_started_through_its_systemd_unit(gateway, systemctl_log, tmp_path):
    assert (await gateway.run_cli("gateway", "restart")).returncode == 0
    assert systemd.try_start_unit(gateway.home)
    assert not systemd.try_start_unit(HomePaths.from_directory(tmp_path / "other"))
    verbs = [line.split()[1] for line in systemctl_log.read_text().splitlines()]
    assert verbs == ["is-active", "restart", "is-active", "start"]
