"""Drive a gateway through its socket, as a client does."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from muntin.core import launcher
from muntin.core.clock import WallClock
from muntin.core.gateway.__main__ import create_listener
from muntin.core.gateway.server import run_server
from muntin.core.paths import ensure_private_directory, write_private_file
from muntin.core.protocol import sessions as session_requests
from muntin.core.protocol import wire
from muntin.core.protocol.confirms import AnswerConfirm
from muntin.core.protocol.events import TurnEndedEvent
from muntin.core.protocol.pushes import (
    ConfirmClosedPush,
    ConfirmOpenedPush,
    LogEntryPush,
    OverviewPush,
    ReplayPush,
    SessionChangedPush,
    SessionRemovedPush,
)

MAIN_SESSION_KEY = "agent:main:main"
MUNTIN_EXECUTABLE = str(Path(sys.executable).with_name("muntin"))
TIMEOUT_SECONDS = 60


class GatewayTestClient:
    """An attached client. `sessions` and `confirms` hold current state, and `pushes` every received push."""

    async def open_stream(self, socket):
        self.pushes, self.sessions, self.confirms = [], {}, {}
        self._responses, self._request_ids, self._frame_received = {}, itertools.count(1), asyncio.Event()
        reader, self._writer = await asyncio.open_unix_connection(sock=socket, limit=wire.MAX_FRAME_BYTES)
        self.transport = self._writer.transport
        self.hello = wire.decode_hello(await reader.readline())
        self._reader_task = asyncio.create_task(self._read_frames(reader))
        return self

    async def close(self):
        self._reader_task.cancel()
        self._writer.close()
        await asyncio.gather(self._reader_task, self._writer.wait_closed(), return_exceptions=True)

    async def send_request(self, request):
        request_id = next(self._request_ids)
        self._writer.write(wire.encode_request(request_id, request))
        return wire.decode_result(
            request, await self.wait_until(lambda: self._responses.pop(request_id, None))
        )

    async def wait_until(self, predicate):
        """Return the first truthy result of `predicate`, which is evaluated after each received frame."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not (value := predicate()):
                if self._reader_task.done():
                    raise ConnectionError("The gateway has gone.")
                await self._frame_received.wait()
        return value

    async def _read_frames(self, reader):
        try:
            while line := await reader.readline():
                self._apply_frame(wire.decode_frame(line))
                self._frame_received.set()
                self._frame_received.clear()
        finally:
            self._frame_received.set()

    def _apply_frame(self, frame):
        if isinstance(frame, wire.ResponseFrame):
            self._responses[frame.id] = frame
            return
        self.pushes.append(frame)
        match frame:
            case OverviewPush():
                self.sessions = {info.key: info for info in frame.sessions}
                self.confirms = {confirm.id: confirm for confirm in frame.confirms}
            case SessionChangedPush(info):
                self.sessions[info.key] = info
            case SessionRemovedPush(session_key):
                self.sessions.pop(session_key, None)
            case ConfirmOpenedPush(confirm):
                self.confirms[confirm.id] = confirm
            case ConfirmClosedPush(confirm_id):
                self.confirms.pop(confirm_id, None)

    def get_pushed_entries(self, session_key):
        """Return the entries pushed for the watched session `session_key`, in order."""
        entries = []
        for push in self.pushes:
            if isinstance(push, LogEntryPush) and push.session == session_key:
                entries.append(push.entry)
            elif isinstance(push, ReplayPush) and push.session == session_key:
                entries += push.entries
        return entries


class GatewayHarness(GatewayTestClient):
    """A home, its gateway, and a client. The gateway runs in this process unless `use_subprocess` is set."""

    def __init__(self, home, provider):
        self.home, self.provider, self.clock, self.use_subprocess = home, provider, WallClock(), False
        self.server = None
        self._exit_stack = None
        self.write_config()

    def write_config(
        self, toml="", *, defaults="", agents=("main",), provider_settings="", context_window=400_000
    ):
        """Write the config, with `defaults` in `[defaults]` and `provider_settings` in `[providers.lab]`."""
        default_settings = {"model": '"lab/small"', "thinking": '"off"'}
        overridden_keys = {line.partition("=")[0].strip() for line in defaults.splitlines()}
        default_lines = "".join(
            f"{key} = {value}\n" for key, value in default_settings.items() if key not in overridden_keys
        )
        write_private_file(self.home.config_file, f"{toml}\n[defaults]\n{default_lines}{defaults}\n")
        auth_line = "" if "auth" in provider_settings else 'auth = "none"'
        for agent_id in agents:
            write_private_file(
                self.home.agents_directory / agent_id / "state" / "models.toml",
                f'providers.ollama.base_url = "{self.provider.origin}/absent"\n'  # probed by first-run setup
                f'providers.llamacpp.base_url = "{self.provider.origin}/absent"\n'
                f'[providers.lab]\napi = "openai-chat"\nbase_url = "{self.provider.url}"\n'
                f"context_window = {context_window}\n{auth_line}\n{provider_settings}\n",
            )

    async def start(self):
        self._exit_stack = AsyncExitStack()
        if self.use_subprocess:
            self._exit_stack.push_async_callback(asyncio.to_thread, launcher.stop_gateway, self.home)
        else:
            ensure_private_directory(self.home.run_directory)
            server_context = run_server(self.home, self.clock, create_listener(self.home))
            self.server = await self._exit_stack.enter_async_context(server_context)
        await self.open_stream(await asyncio.to_thread(launcher.connect_or_start, self.home))
        self._exit_stack.push_async_callback(self.close)
        await self.send_request(session_requests.AttachClient())
        return self

    async def stop(self):
        if self._exit_stack:
            await self._exit_stack.aclose()
            self._exit_stack = None

    async def restart(self):
        await self.stop()
        await self.start()

    async def kill_and_restart(self):
        """Send SIGKILL to the gateway, and start another. Requires `use_subprocess`."""
        os.kill(self.hello.pid, signal.SIGKILL)
        await self.restart()

    async def connect_client(self):
        """Return an additional client that is not yet attached. It is closed with the gateway."""
        client = await GatewayTestClient().open_stream(launcher.try_connect(self.home))
        self._exit_stack.push_async_callback(client.close)
        return client

    async def run_cli(self, *arguments, input="", env=None):
        """Run the installed command against this home. `.json` is its parsed output, given `--json`."""
        process_env = os.environ | {"MUNTIN_HOME": str(self.home.state_directory)} | (env or {})
        result = await asyncio.to_thread(
            subprocess.run,
            [MUNTIN_EXECUTABLE, *arguments],
            input=input,
            env=process_env,
            capture_output=True,
            text=True,
        )
        result.json = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
        return result

    def get_workspace(self, agent_id="main"):
        return self.home.agents_directory / agent_id / "workspace"

    async def send_message(self, text, session_key=None, agent_id=None):
        return await self.send_request(session_requests.SendMessage(text, session_key, agent_id))

    async def send_and_wait(self, text, session_key=None, agent_id=None):
        """Send `text`, and return the `TurnEndedEvent` of the turn that handles it."""
        return await self.wait_for_turn_end(await self.send_message(text, session_key, agent_id))

    async def wait_for_turn_end(self, receipt):
        return await self.wait_for_event(
            receipt.session, TurnEndedEvent, lambda turn_end: receipt.message in turn_end.messages
        )

    async def wait_for_event(self, session_key, event_type, predicate=lambda event: True, count=1):
        """Wait for the `count`th event of `event_type` that satisfies `predicate`, and return it."""
        await self.send_request(session_requests.WatchSession(session_key, limit=2000))

        def list_matching_events():
            events = {entry.seq: entry.event for entry in self.get_pushed_entries(session_key)}
            return [
                event
                for _, event in sorted(events.items())
                if isinstance(event, event_type) and predicate(event)
            ][count - 1 :]

        return (await self.wait_until(list_matching_events))[0]

    async def wait_for_stream_text(self, session_name, text):
        """Wait until a session streams `text` in a reply or tool output, and return its `StreamSnapshot`."""
        while True:
            await self.send_request(session_requests.WatchSession(session_name))
            push_count = len(self.pushes)
            live = next(
                push for push in reversed(self.pushes) if isinstance(push, ReplayPush)
            ).stream_snapshot
            if text in "".join([live.text, *live.output.values()]):
                return live
            if isinstance(self.pushes[-1], ReplayPush):
                await self.wait_until(lambda push_count=push_count: len(self.pushes) > push_count)

    async def get_events(self, session_key=MAIN_SESSION_KEY, event_type=object):
        page = await self.send_request(session_requests.ReadHistory(session_key, limit=2000))
        return [entry.event for entry in page.entries if isinstance(entry.event, event_type)]

    async def wait_for_session(self, session_name, *states):
        """Wait for the session whose key or label is `session_name`, in one of `states` if any are given."""

        def find_session():
            matching_sessions = (
                info for info in self.sessions.values() if session_name in (info.key, info.label)
            )
            return next((info for info in matching_sessions if not states or info.state in states), None)

        return await self.wait_until(find_session)

    async def wait_for_confirm(self):
        """Wait for a confirm, and return the oldest."""
        return await self.wait_until(lambda: next(iter(self.confirms.values()), None))

    async def answer_next_confirm(self, choice="once", **fields):
        """Wait for a confirm, answer it with `choice`, and return it."""
        confirm = await self.wait_for_confirm()
        await self.send_request(AnswerConfirm(confirm.id, choice, **fields))
        await self.wait_until(lambda: confirm.id not in self.confirms)
        return confirm
