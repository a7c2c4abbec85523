import itertools
import subprocess

import pytest

from muntin.core.protocol.events import ToolEndedEvent
from muntin.core.protocol.sessions import OpenSession
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response, make_tool_call_response


class ToolDriver:
    """Runs tool calls through the gateway by scripting the fake provider."""

    def __init__(self, gateway):
        self.gateway, self.session_key = gateway, MAIN_SESSION_KEY
        self._turn_counter = itertools.count()
        self.configure_defaults()

    def configure_defaults(self, *lines, confirm="never"):
        self.gateway.write_config(defaults="\n".join([f'tools.confirm = "{confirm}"', *lines]))

    async def open_project(self, project):
        self.session_key = (await self.gateway.send_request(OpenSession(project=str(project)))).key

    async def start_call(self, tool_name, **arguments):
        text = f"turn {next(self._turn_counter)}."
        self.gateway.provider.add_responses(
            text, make_tool_call_response(tool_name, **arguments), make_text_response("done")
        )
        return await self.gateway.send_message(text, self.session_key)

    async def wait_for_result(self, receipt):
        await self.gateway.wait_for_turn_end(receipt)
        return (await self.gateway.get_events(receipt.session, ToolEndedEvent))[-1]

    async def __call__(self, tool, **arguments):
        return await self.wait_for_result(await self.start_call(tool, **arguments))

    async def run_command(self, command):
        """Run `command`, assert that it succeeds, and return its output."""
        tool_result = await self("exec", command=command)
        assert tool_result.status == "ok", tool_result.output
        return tool_result.output.strip()

    async def is_command_failing(self, command):
        return (await self("exec", command=command)).status == "failed"


@pytest.fixture
def tools(gateway):
    return ToolDriver(gateway)


@pytest.fixture
def run_git(tmp_path, monkeypatch):
    """A function that runs git on the host, as the user Sam."""
    config_path = tmp_path / "gitconfig"
    config_path.write_text(
        '[user]\nname = Sam Å\nemail = sam@example.org\n[protocol "file"]\nallow = always\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config_path))

    def run_git(directory, *arguments):
        return subprocess.check_output(["git", "-C", directory, *arguments], text=True).strip()

    return run_git


@pytest.fixture
def project(tmp_path, run_git):
    (project_directory := tmp_path / "shop").mkdir()
    run_git(project_directory, "init", "--template=")
    run_git(project_directory, "commit", "--allow-empty", "-m", "Start")
    return project_directory
