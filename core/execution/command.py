"""A foreground or background shell command in an execution environment."""

import asyncio
import codecs
from collections.abc import Callable, Mapping
from contextlib import suppress

from ...sandbox.errors import SandboxError
from .output import BoundedOutputBuffer
lazy from .environment import ExecutionEnvironment

_FLUSH_INTERVAL_SECONDS = 0.05
_MAX_PENDING_OUTPUT_BYTES = 8000


class ShellCommand:
    """A started command, with its exit status and its masked, size-limited output."""

    def __init__(
        self,
        environment: ExecutionEnvironment,
        text: str,
        *,
        secrets: Mapping[str, str] | None = None,
        on_output: Callable[[str], object] | None = None,
        stdin: bool = False,
    ) -> None:
        """Start the command `text`. `on_output` receives its latest output at most 20 times per second."""
        self.text = text
        self.environment = environment
        self.secret_names = tuple(secrets or ())
        self.exit_code: int | None = None  # stays None if the command is killed
        self.status_text = "running"  # for display only
        self.is_awaited = False  # a tool call waits for its end, and will report it
        self.is_released = False  # it was still running when its session was killed or ended
        self._is_killed = self._has_timed_out = False
        self._finished = asyncio.Event()
        self._output = BoundedOutputBuffer(environment.secrets)
        self._on_output = on_output
        self._pending_output = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._flush_timer: asyncio.TimerHandle | None = None
        self._initial_connection_count = environment.connection_count
        self.process = environment.start_process(
            text, self._handle_output, env=environment.build_command_env(secrets or {}), stdin=stdin
        )

    @property
    def is_finished(self) -> bool:
        return self._finished.is_set()

    @property
    def used_network(self) -> bool:
        return self.environment.connection_count > self._initial_connection_count

    def get_output(self) -> str:
        """Return the output that the next `drain_output` would."""
        return self._output.get_text()

    def drain_output(self) -> str:
        """Return the output produced since the previous call."""
        return self._output.drain_text(final=not self.process.is_running)

    async def run_to_completion(self, timeout_seconds: float | None) -> None:
        """Wait until the process has terminated. Kill it after `timeout_seconds`, or on cancellation.

        Time spent waiting for a host confirm does not count toward the timeout.
        """
        remaining_seconds = timeout_seconds
        try:
            while self.process.is_running and (remaining_seconds is None or remaining_seconds > 0):
                step_seconds = remaining_seconds and min(remaining_seconds, 1.0)
                await self.process.wait_until_finished(step_seconds)
                if remaining_seconds and step_seconds and not self.environment.is_awaiting_confirm:
                    remaining_seconds -= step_seconds
            if self.process.is_running:
                self._has_timed_out = True
                await self.kill(f"timed out after {timeout_seconds:g} s, and was killed")
            elif not self._is_killed:
                self.exit_code = exit_code = await self.process.wait_for_exit_code()
                self.status_text = f"exit {exit_code}" if exit_code >= 0 else f"ended by signal {-exit_code}"
            await self.environment.refresh_secrets()  # the command may have written a `.env` file
        except SandboxError as error:
            self.status_text = f"{error} The command may have run in part."
        finally:
            self._on_output = None
            await self.kill()
            try:
                await self.environment.git.synchronize_outside_call()
            finally:
                self._finished.set()

    async def wait_until_finished(self, timeout_seconds: float) -> None:
        """Wait until `run_to_completion` returns, for at most `timeout_seconds`."""
        self.is_awaited = True
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), timeout_seconds)
        finally:
            self.is_awaited = self.is_finished

    async def wait_for_unreported_failure(self) -> bool:
        """Wait for the end. Return True if it was a failure or timeout that no tool call reports."""
        await self._finished.wait()
        return self.exit_code != 0 and not self.is_awaited and (self._has_timed_out or not self._is_killed)

    async def kill(self, status_text: str = "killed") -> None:
        if self.process.is_running:
            self._is_killed = True
            self.status_text = status_text
            await self.process.kill()

    def _handle_output(self, data: bytes) -> None:
        data = self._output.append_chunk(data)
        if self._on_output:
            self._pending_output = (self._pending_output + data)[-_MAX_PENDING_OUTPUT_BYTES:]
            if not self._flush_timer:
                self._flush_output()

    def _flush_output(self) -> None:
        self._flush_timer = None
        if self._on_output and self._pending_output:
            self._on_output(self._decoder.decode(self._pending_output))
            self._pending_output = b""
            self._flush_timer = asyncio.get_running_loop().call_later(
                _FLUSH_INTERVAL_SECONDS, self._flush_output
            )
