"""Drive the TUI without a terminal, against a real gateway or a `FakeGateway`."""

import asyncio
import re
import socket
import threading
import time
from contextlib import asynccontextmanager, suppress

import msgspec
from textual import events
from textual.keys import _character_to_key

from muntin.core.errors import MuntinError
from muntin.core.protocol import VERSION, wire
from muntin.core.protocol.events import LogEntry
from muntin.core.protocol.pushes import OverviewPush, ReplayPush, SessionChangedPush
from muntin.core.protocol.sessions import SavedDraft, SendResult
from muntin.core.protocol.views import CallEnvironment, Confirm, SessionInfo, StreamSnapshot
from muntin.tui.client import connectors
from muntin.tui.controllers.scheduler import DEFERRED_RENDER_TIMER, RENDER_TIMER
from muntin.tui.state.launch_options import LaunchOptions
from muntin.tui.state.settings import read_settings
from muntin.tui.textual_app import MuntinApp
from tests.driver import MAIN_SESSION_KEY, TIMEOUT_SECONDS

NOW = 1_800_000_000.0
LEADER = "ctrl+x"
RENDER_TIMERS = {RENDER_TIMER, DEFERRED_RENDER_TIMER}


class ScreenDriver:
    """Sends input to the app of `pilot`, and reads its rendered rows."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def view(self):
        return self.app.view_store.view

    @property
    def rows(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def draft(self):
        return self.app.composer.draft.text

    def post_keys(self, *keys):
        """Queue all `keys` before the app can handle any of them."""
        for key in keys:
            character = key if len(key) == 1 else None
            self.app.post_message(events.Key(_character_to_key(key) if character else key, character))

    async def press_keys(self, *keys):
        self.post_keys(*keys)
        await self.wait_for_idle()

    async def type_text(self, text):
        await self.press_keys(*text)

    async def submit_text(self, text):
        await self.press_keys(*text, "enter")

    async def paste_text(self, text):
        self.app.post_message(events.Paste(text))
        await self.wait_for_idle()

    async def wait_for_idle(self):
        """Wait until all received input and pushes have been rendered."""
        for _ in range(2):
            await self.pilot._wait_for_screen()
            await self.wait_until(lambda: not RENDER_TIMERS & self.app.scheduler.pending_timer_names)
            await self.pilot.pause(0)

    async def wait_until(self, predicate):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := predicate()):
            assert time.monotonic() < deadline and self.app.is_running, self.text
            await asyncio.sleep(0.005)
        return value

    async def wait_for_text(self, *texts):
        await self.wait_until(lambda: all(text in self.text for text in texts))

    async def wait_for_text_absent(self, text):
        await self.wait_until(lambda: text not in self.text)


def build_app(home, gateway=None, **launch_options):
    """Build the app, connected to the `FakeGateway` `gateway`, or by default to the gateway of `home`."""
    clock_options = {"get_time": lambda: NOW} if gateway else {}
    return MuntinApp(
        LaunchOptions(home, read_settings(home), **clock_options, **launch_options),
        gateway or connectors.make_local_connector(home),
    )


@asynccontextmanager
async def open_screen(home, gateway=None, size=(200, 50), wait_for_attach=True, **launch_options):
    async with build_app(home, gateway, **launch_options).run_test(size=size) as pilot:
        screen = ScreenDriver(pilot)
        if wait_for_attach:
            await screen.wait_until(lambda: screen.view.panes)
        await screen.wait_for_idle()
        yield screen


def make_session_info(label, state="working", kind="subagent", agent="main", **overrides):
    session_key = f"agent:{agent}:main" if kind == "main" else f"agent:{agent}:{kind}:{label}"
    defaults = {
        "key": session_key,
        "model": "anthropic/claude-haiku-4-5",
        "thinking": "low",
        "updated_at": NOW - 300,
    }
    return SessionInfo(agent=agent, kind=kind, label=label, state=state, **defaults | overrides)


def make_confirm(info, body="rm -rf build/", **overrides):
    defaults = {
        "id": f"c-{info.label}",
        "tool": "exec",
        "reason": "It deletes files.",
        "execution_location": "podman · network off",
        "environment": CallEnvironment(is_sandboxed=True, network="none"),
        "body_kind": "command",
        "choices": ("once", "session", "always", "deny"),
        "created_at": NOW - 60,
    }
    return Confirm(session=info.key, arguments={}, body=body, deadline=NOW + 3600, **defaults | overrides)


class FakeGateway:
    """A scripted gateway, so that snapshots do not depend on any clock, id or price.

    `responses` maps a request name to a result, an error, or a function of the request's arguments.
    """

    def __init__(self, *sessions, confirms=(), banners=(), logs=None, live=None, **responses):
        self.sessions = {info.key: info for info in (make_session_info("main", "idle", "main"), *sessions)}
        self.confirms, self.banners, self.logs, self.live = confirms, banners, logs or {}, live or {}
        self.responses, self.requests, self.watched_keys = responses, [], set()
        self.accepting_connections = threading.Event()
        self.accepting_connections.set()
        self._lock = threading.Lock()

    def __call__(self, start_gateway):
        assert self.accepting_connections.wait(TIMEOUT_SECONDS)
        self._socket, client_socket = socket.socketpair()
        self.watched_keys = set()
        self.push_frames(wire.Hello(wire.PROTOCOL_VERSION, VERSION, 0))
        threading.Thread(target=self._serve_connection, args=[self._socket], daemon=True).start()
        return client_socket

    def push_frames(self, *frames):
        with self._lock, suppress(OSError):
            self._socket.sendall(b"".join(map(wire.encode_frame, frames)))

    def update_sessions(self, *infos):
        self.sessions |= {info.key: info for info in infos}
        self.push_frames(*map(SessionChangedPush, infos))

    def disconnect_client(self):
        self._socket.shutdown(socket.SHUT_RDWR)

    def get_requests(self, operation):
        return [arguments for name, arguments in self.requests if name == operation]

    def _serve_connection(self, connection):
        with connection, connection.makefile("rb") as lines, suppress(OSError):
            for line in lines:
                request = msgspec.json.decode(line)
                self.requests.append((request["operation"], request["arguments"]))
                response = self.responses.get(request["operation"], self._find_handler(request["operation"]))
                result = response(**request["arguments"]) if callable(response) else response
                if isinstance(result, MuntinError):
                    self.push_frames(wire.ResponseFrame(request["id"], error=str(result)))
                else:
                    self.push_frames(
                        wire.ResponseFrame(request["id"], msgspec.Raw(msgspec.json.encode(result)))
                    )

    def _find_handler(self, operation):
        return getattr(self, re.sub("[A-Z]", r"_\g<0>", operation).lower(), None)

    def _attach_client(self):
        agents = tuple(dict.fromkeys(info.agent for info in self.sessions.values()))
        self.push_frames(
            OverviewPush(agents, MAIN_SESSION_KEY, tuple(self.sessions.values()), self.confirms, self.banners)
        )

    def _open_session(self, agent="main", shell_env=None):
        return self.sessions[f"agent:{agent}:main"]

    def _watch_session(self, session, after=0):
        self.watched_keys.add(session)
        entries = [LogEntry(seq, NOW, event) for seq, event in enumerate(self.logs.get(session, ()), 1)]
        self.push_frames(
            ReplayPush(
                session, tuple(entries[after:]), StreamSnapshot(text=self.live.get(session, "")), after > 0
            )
        )
        return self.sessions[session]

    def _unwatch_session(self, session):
        self.watched_keys.discard(session)

    def _mark_seen(self, session):
        self.update_sessions(msgspec.structs.replace(self.sessions[session], seen=True))

    def _send_message(self, text, session):
        return SendResult(session, 0)

    def _load_draft(self, session):
        return SavedDraft("", ())

    def _list_skills(self, agent):
        return []

    def _find_files(self, session, query=""):
        return []

    def _list_sessions(self):
        return list(self.sessions.values())
