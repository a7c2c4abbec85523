"""A temporary home with a real gateway, a fake provider, and the TUI on a headless terminal."""

import asyncio
import os
import random
import sqlite3
import tempfile
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import msgspec

from muntin.core.paths import HomePaths
from muntin.core.protocol.events import AssistantMessageEvent, UserMessageEvent
from tests.driver import MUNTIN_EXECUTABLE, GatewayHarness
from tests.fakes.provider import FakeProvider

from .metrics import summarize_latencies, wait_until
from .peers.mock_server import VOCABULARY
from .terminal import HeadlessTerminal

os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"


@asynccontextmanager
async def run_gateway(**config):
    with tempfile.TemporaryDirectory(prefix="muntin-") as home_directory, FakeProvider() as provider:
        gateway = GatewayHarness(HomePaths.from_directory(Path(home_directory)), provider)
        gateway.use_subprocess = True
        gateway.write_config(**config)
        try:
            yield await gateway.start()
        finally:
            await gateway.stop()


def generate_text(word_count, rng=random):
    return " ".join(rng.choices(VOCABULARY, k=word_count))


async def populate_history(gateway, message_count, agent_id="main"):
    """Stop `gateway`, insert `message_count` messages into the main session of `agent_id`, and restart."""
    rng = random.Random(message_count)

    def iter_events():
        for index in range(message_count):
            text = f"Message {index}: {generate_text(40 if index % 2 else 10, rng)}"
            yield AssistantMessageEvent("lab/small", text) if index % 2 else UserMessageEvent(text)

    await gateway.stop()
    with (
        closing(sqlite3.connect(gateway.home.agents_directory / agent_id / "box.db")) as connection,
        connection,
    ):
        connection.execute(
            """INSERT INTO events (session, at, type, event)
            SELECT ?, ?, json_extract(value, '$.type'), value FROM json_each(?)""",
            (f"agent:{agent_id}:main", time.time(), msgspec.json.encode(list(iter_events())).decode()),
        )
    await gateway.start()


class BenchmarkScreen:
    """The TUI at 200x50. A method that takes `pattern` returns the seconds until `pattern` was drawn."""

    def __init__(self, gateway):
        self._env = os.environ | {"MUNTIN_HOME": str(gateway.home.state_directory), "TERM": "xterm-256color"}
        self.terminal = None

    async def measure_launch(self, pattern):
        self.terminal = HeadlessTerminal([MUNTIN_EXECUTABLE], self._env, "/")
        self.terminal.watch_patterns(pattern)
        return await self._wait_for_pattern(pattern) - self.terminal.started_at

    async def measure_key_press(self, keys, pattern):
        self.terminal.watch_patterns(pattern)
        pressed_at = self.terminal.send_keys(keys)
        return await self._wait_for_pattern(pattern) - pressed_at

    async def measure_resize(self, column_count, pattern):
        self.terminal.watch_patterns(pattern)
        resized_at = self.terminal.resize_window(column_count)
        return await self._wait_for_pattern(pattern) - resized_at

    async def measure_echo_latency(self, key_count=60, interval_seconds=0.1):
        """Type `key_count` keys, and return percentiles of the delay from each key to its echo."""
        delays = []
        for count in range(1, key_count + 1):
            delays.append(await self.measure_key_press("Z", "Z" * count))
            await asyncio.sleep(interval_seconds)
        self.terminal.send_keys("\x15")
        return summarize_latencies(delays)

    def close(self):
        self.terminal.process.terminate()
        self.terminal.process.wait()

    async def _wait_for_pattern(self, pattern):
        def get_match_time():
            return self.terminal.get_match_time(pattern)

        try:
            return await asyncio.to_thread(wait_until, get_match_time, 60, repr(pattern))
        except TimeoutError:
            print(self.terminal.get_text())
            raise
