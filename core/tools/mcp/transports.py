"""MCP transports: streamable HTTP, SSE, and the stdio of a program in a container or on the host."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

# Lazy, because this private name is needed only by the type checker.
lazy from mcp.client._transport import TransportStreams

from ....sandbox.host import open_host_worker
from ....sandbox.worker_client import WorkerClient
from ...config.agent import AgentConfig
from ...config.mcp import McpServerConfig
from ...config.network_env import create_tls_context, find_proxy_url
from ...errors import MuntinError
from ...execution.errors import translate_sandbox_errors
from ...execution.pool import EnvironmentPool
from ...policy.session_spec import build_chat_spec
from .errors import HttpResponseError

MAX_MESSAGE_BYTES = 16 << 20
MAX_UNREAD_MESSAGES = 10_000
_MAX_STDERR_BYTES = 20_000
_COMMAND_NOT_FOUND_EXIT_CODE = 127
_MISSING_MOUNT_HINT = " (Its container sees only /usr: add the program's directory to the server's mounts.)"


def has_authorization_header(config: McpServerConfig) -> bool:
    return "authorization" in map(str.lower, config.headers)


@asynccontextmanager
async def open_http_transport(config: McpServerConfig, auth: httpx2.Auth) -> AsyncIterator[TransportStreams]:
    """Connect to `config.url`. `auth` is used unless `config` has its own Authorization header."""
    url, uses_oauth = config.url or "", not has_authorization_header(config)

    def create_http_client(**ignored_options: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=config.headers,
            auth=auth if uses_oauth else None,
            timeout=httpx2.Timeout(config.timeout, read=None),
            event_hooks={"response": [partial(_validate_response, uses_oauth)]},
            proxy=find_proxy_url(url),
            verify=create_tls_context(),
            trust_env=False,
        )

    if config.type == "sse":
        client_factory: Any = create_http_client
        async with sse_client(
            url, httpx_client_factory=client_factory, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams:
            yield streams
        return
    async with (
        create_http_client() as http_client,
        streamable_http_client(
            url,
            http_client=http_client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _validate_response(uses_oauth: bool, response: httpx2.Response) -> None:
    """Raise for a rejection that OAuth does not handle, and patch `response.aread` to enforce a size limit.

    The SDK hides the status of a rejection, and reads a response that is not an event stream without limit.
    """
    status_code = response.status_code
    is_challenge = status_code == 401 or "insufficient_scope" in response.headers.get("www-authenticate", "")
    if status_code in (401, 403, 429) and not (uses_oauth and is_challenge):
        hint = "It is limiting requests." if status_code == 429 else "Check its credentials and their rights."
        raise HttpResponseError(f"it rejected the request with status {status_code}. {hint}")

    async def read_bounded_body() -> bytes:
        body = bytearray()
        if status_code == 401:  # The challenge is in the headers.
            await response.aclose()
            return b""
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    raise HttpResponseError(f"it sent over {MAX_MESSAGE_BYTES >> 20} MB in one message.")
        return bytes(body)

    response.aread = read_bounded_body  # type: ignore[method-assign]


@asynccontextmanager
async def open_stdio_transport(
    config: McpServerConfig, agent_config: AgentConfig, environments: EnvironmentPool
) -> AsyncIterator[TransportStreams]:
    """Start the server's program, and kill it on exit. The SDK's own transport supports only the host."""
    incoming_sender, incoming_receiver = anyio.create_memory_object_stream[SessionMessage | Exception](
        MAX_UNREAD_MESSAGES
    )
    outgoing_sender, outgoing_receiver = anyio.create_memory_object_stream[SessionMessage]()
    partial_line, stderr_tail, overflowed = bytearray(), bytearray(), anyio.Event()

    def on_stdout(data: bytes) -> None:
        *line_tails, remainder = data.split(b"\n")
        for line_tail in line_tails:
            line = bytes(partial_line + line_tail)
            partial_line.clear()
            try:  # ignore a line that is not JSON-RPC, such as debug output
                with suppress(ValueError, anyio.ClosedResourceError, anyio.BrokenResourceError):
                    incoming_sender.send_nowait(
                        SessionMessage(types.jsonrpc_message_adapter.validate_json(line))
                    )
            except anyio.WouldBlock:
                overflowed.set()
        partial_line.extend(remainder)
        if len(partial_line) > MAX_MESSAGE_BYTES:
            partial_line.clear()
            overflowed.set()

    def on_stderr(data: bytes) -> None:
        stderr_tail[:] = (stderr_tail + data)[-_MAX_STDERR_BYTES:]

    async def write_messages() -> None:
        async for session_message in outgoing_receiver:
            process.write_stdin(
                session_message.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
            )

    async def watch_for_overflow() -> None:
        await overflowed.wait()
        raise MuntinError(f"it sent over {MAX_MESSAGE_BYTES >> 20} MB in one message, or too many at once.")

    async def watch_for_exit() -> None:
        with translate_sandbox_errors():
            exit_code = await process.wait_for_exit_code()
        lines = stderr_tail.decode(errors="replace").strip().splitlines()
        error_line = next((line for line in reversed(lines) if "error" in line.lower()), "".join(lines[-1:]))
        hint = _MISSING_MOUNT_HINT if config.sandbox and exit_code == _COMMAND_NOT_FOUND_EXIT_CODE else ""
        raise MuntinError(f"it exited with status {exit_code}. {error_line.strip()}{hint}".strip())

    with incoming_sender, incoming_receiver, outgoing_sender, outgoing_receiver:
        async with (
            _open_worker(config, agent_config, environments) as (worker, working_directory),
            anyio.create_task_group() as task_group,
        ):
            argv = [os.path.expanduser(argument) for argument in (config.command or "", *config.args)]  # noqa: PTH111
            working_directory /= Path(config.cwd or "").expanduser()
            process = worker.start_process(
                argv, working_directory, on_stdout, on_stderr=on_stderr, env=config.env, stdin=True
            )
            for task in (write_messages, watch_for_overflow, watch_for_exit):
                task_group.start_soon(task)
            yield incoming_receiver, outgoing_sender
            task_group.cancel_scope.cancel()


@asynccontextmanager
async def _open_worker(
    config: McpServerConfig, agent_config: AgentConfig, environments: EnvironmentPool
) -> AsyncIterator[tuple[WorkerClient, Path]]:
    """Yield a worker and its working directory. It is not shared, since `config.env` may hold secrets."""
    if not config.sandbox:
        with translate_sandbox_errors():
            worker = await open_host_worker(
                (), (), {name: os.environ.get(name, "") for name in ("PATH", "HOME")}
            )
        try:
            # Not the workspace, where npx or `python -m` would run files that the agent wrote.
            yield worker, Path("/")
        finally:
            await worker.close()
        return
    spec = build_chat_spec(agent_config, "main", project=None, guest=None)
    sandbox_overrides = {
        "mounts": (*spec.sandbox.mounts, *config.mounts),
        "network": spec.sandbox.network if config.network is None else config.network,
    }
    environment = await environments.open_standalone_environment(
        spec.model_copy(update={"sandbox": spec.sandbox.model_copy(update=sandbox_overrides)}),
        extra_mounts_only=True,
    )
    try:
        yield environment.worker, environment.mount_plan.working_directory
    finally:
        await environment.close()
