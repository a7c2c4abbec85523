"""The connection to one MCP server, and the task that maintains it."""

import asyncio
import logging
import shlex
from contextlib import suppress
from typing import Any

import mcp
from mcp.client import oauth

from ...boxes.box import Box
from ...clock import WallClock
from ...config.mcp import McpServerConfig
from ...config.store import AgentConfigView
from ...errors import MuntinError
from ...event_bus import EventBus
from ...execution.pool import EnvironmentPool
from ...execution.secrets import read_required_secret
from ...tasks import BackgroundTasks
from ..base import BaseTool
from . import transports
from .client import create_client, fetch_tools, watch_tool_changes
from .errors import REQUEST_ERRORS, describe_error, find_primary_error
from .oauth import McpAuthorizer
from .secret_masks import ServerMasker
from .selection import ToolSearchTool
from .tool import MAX_DESCRIPTION_CHARS, ListResourcesTool, McpRequest, McpTool, ReadResourceTool
from .workspace_writer import WorkspaceWriter, has_writable_workspace_mount, runs_on_host

FIRST_CONNECT_TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 30
EXIT_GRACE_SECONDS = 5
HEALTH_CHECK_TIMEOUT_SECONDS = 2

logger = logging.getLogger(__name__)


class McpConnection:
    """A connection that the next call restarts. `tools` persists while it is down, so prompt caches hit.

    All sessions share it, so the failure of one request never closes it while another is in flight.
    """

    def __init__(
        self,
        name: str,
        config: McpServerConfig,
        *,
        box: Box,
        config_view: AgentConfigView,
        environments: EnvironmentPool,
        clock: WallClock,
        event_bus: EventBus,
        tasks: BackgroundTasks,
        project: str | None,
    ) -> None:
        self.name, self.config, self.agent_id = name, config, box.id
        self.tools: list[BaseTool[Any]] = []
        self.skipped_tools: dict[str, str] = {}  # the reason, by tool name
        self.instructions = self.error_message = ""
        self._masker = ServerMasker()
        self.mask_secrets = self._masker.mask_text
        self.authorizer = McpAuthorizer(name, box.credentials, self._masker)
        self._login_command = f"muntin mcp login {name} --agent {box.id}"
        self._banner_suffix = f"{box.id}:{name}"
        if project:
            self._login_command += f" --project {shlex.quote(project)}"
            self._banner_suffix += f":{project}"
        self._box = box
        self._config_view = config_view
        self._environments = environments
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        self._sandbox_config = config_view.config.sandbox
        self._search_tool = ToolSearchTool(self)
        self._workspace_writer = WorkspaceWriter(box.context)
        self._runs_on_host = False
        self._secrets: dict[str, str] = {}
        self._client: mcp.Client | None = None
        self._connection_task: asyncio.Task[None] | None = None
        self._connect_finished = asyncio.Event()  # the latest connection attempt has succeeded or failed
        self._has_awaited_first_connect = self._is_stopped = self._has_completed_handshake = False
        self._in_flight_count = 0
        self._retry_at = 0.0

    @property
    def is_outdated(self) -> bool:
        config = self._config_view.config
        return (config.mcp.get(self.name), config.sandbox) != (self.config, self._sandbox_config)

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    async def ensure_tools_loaded(self) -> None:
        """Connect if `tools` is empty and a retry is due.

        Only the first attempt is awaited, for at most `FIRST_CONNECT_TIMEOUT_SECONDS`.
        """
        if not self.tools and self._clock.get_time() >= self._retry_at:
            self._start_connection()
        if not self._has_awaited_first_connect:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connect_finished.wait(), FIRST_CONNECT_TIMEOUT_SECONDS)
            self._has_awaited_first_connect = True

    async def connect(self) -> mcp.Client:
        if self._connection_task and self._connection_task.cancelling():
            await asyncio.wait([self._connection_task])
        if not (self._client or self._is_stopped):
            self._start_connection()
            await self._connect_finished.wait()
        if self._is_stopped or not self._client:
            raise MuntinError(
                self.error_message or f"The MCP server {self.name} was stopped: its config changed."
            )
        return self._client

    async def disconnect(self) -> None:
        """Close the connection, so that the next request opens one with the current credentials."""
        if self._connection_task:
            self._connection_task.cancel()
            await asyncio.wait([self._connection_task])

    async def send_request[ResultT](self, request: McpRequest[ResultT]) -> ResultT:
        """Send `request` at most once. Each progress notification restarts its timeout."""
        client, loop = await self.connect(), asyncio.get_running_loop()
        is_waiting = True

        async def restart_timeout(progress: float, total: float | None, message: str | None) -> None:
            if is_waiting and not timeout.expired():
                timeout.reschedule(loop.time() + self.config.timeout)

        self._in_flight_count += 1
        try:
            try:
                async with asyncio.timeout(self.config.timeout) as timeout:
                    return await request(client, restart_timeout)
            finally:
                is_waiting = False
                self._in_flight_count -= 1
        except TimeoutError, mcp.RequestTimeoutError:
            reason = f"did not answer within {self.config.timeout:g} s."
            if await self._check_health(client, HEALTH_CHECK_TIMEOUT_SECONDS):
                await self._close_if_idle(client, reason)
        except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
            reason = f"failed before it answered: {self.describe_error(error)}"
            if self._connection_task and not self.config.url:  # The task reports the exit status.
                await asyncio.wait([self._connection_task], timeout=EXIT_GRACE_SECONDS)
        except REQUEST_ERRORS as error:
            raise MuntinError(self._format_error(f"failed: {self.describe_error(error)}")) from None
        message = self.error_message if self._client is not client else ""
        raise MuntinError(f"{message or self._format_error(reason)} The call may have taken effect.")

    async def ensure_ready(self) -> None:
        """Reconnect before a call if a secret has changed or an HTTP server has dropped the MCP session."""
        client, secret_names = await self.connect(), self.config.secret_names
        secrets = {name: await self._box.credentials.read_secret(name) for name in secret_names}
        if {name: value for name, value in secrets.items() if value} != self._secrets:
            await self.disconnect()
        elif self.config.url and (error := await self._check_health(client, self.config.timeout)):
            await self._close_if_idle(client, f"failed: {self.describe_error(error)}")
        await self.connect()

    async def prepare_call(self) -> None:
        """Connect for a tool call, which may make a server on the host write files after it has returned."""
        await self.ensure_ready()
        if self._runs_on_host:
            await self._workspace_writer.register()

    async def resolve_config(self) -> McpServerConfig:
        """Return `config` with each ${NAME} replaced by its secret. It must never be logged or shown."""
        secrets = {
            name: await read_required_secret(self._box, name)
            for name, is_required in self.config.secret_names.items()
            if is_required or await self._box.credentials.read_secret(name)
        }
        self._masker.add_secrets(secrets)
        if not self._client:
            self._secrets = secrets
        return self.config.substitute_secrets(secrets)

    def stop(self) -> None:
        self._is_stopped = True
        self._set_error("")
        self._show_skipped_tools({})
        if self._connection_task:
            self._connection_task.cancel()

    def _start_connection(self) -> None:
        if not self._is_stopped and (not self._connection_task or self._connection_task.done()):
            connect_finished = self._connect_finished = asyncio.Event()
            self._connection_task = self._tasks.start_task(self._run_connection())
            self._connection_task.add_done_callback(lambda _: connect_finished.set())

    async def _check_health(self, client: mcp.Client, timeout_seconds: float) -> Exception | None:
        """Send a request that has no side effect, and return its error, or None if it succeeds."""
        capabilities = client.server_capabilities
        fetch_list = client.list_prompts if capabilities.prompts else client.list_resources
        has_tools = capabilities.tools or not (capabilities.prompts or capabilities.resources)
        try:
            async with asyncio.timeout(timeout_seconds):
                await (client.list_tools() if has_tools else fetch_list())
        except (TimeoutError, *REQUEST_ERRORS) as error:
            return error
        return None

    async def _close_if_idle(self, client: mcp.Client, error_message: str) -> None:
        if self._client is client and not self._in_flight_count:
            self._set_error(error_message)
            await self.disconnect()

    async def _run_connection(self) -> None:
        self._has_completed_handshake = False
        try:
            async with asyncio.timeout(self.config.timeout) as startup_timeout:
                try:
                    await self._run_client_session(startup_timeout, self.config.type != "sse")
                except Exception:
                    if self._has_completed_handshake or startup_timeout.expired():
                        raise
                    # Some older servers exit, or reject the connection, when they receive `server/discover`.
                    await self._run_client_session(startup_timeout, should_discover=False)
        except TimeoutError:
            self._set_error(f"did not start within {self.config.timeout:g} s.")
        except Exception as error:
            self._set_error(f"failed: {self.describe_error(error)}")
        finally:
            self._retry_at = self._clock.get_time() + RETRY_DELAY_SECONDS
            await self._workspace_writer.unregister()

    async def _run_client_session(self, startup_timeout: asyncio.Timeout, should_discover: bool) -> None:
        tools_changed, config = asyncio.Event(), await self.resolve_config()
        self._runs_on_host = runs_on_host(config)
        mount_specs = (*self._sandbox_config.mounts, *config.mounts)
        if (
            config.command
            and config.sandbox
            and has_writable_workspace_mount(mount_specs, self._box.workspace)
        ):
            await self._workspace_writer.register()
        skipped_tools: dict[str, str] = {}
        transport = (
            transports.open_http_transport(config, await self.authorizer.load_auth(config))
            if config.url
            else transports.open_stdio_transport(config, self._config_view.config, self._environments)
        )
        async with (
            create_client(
                transport,
                config,
                should_discover=should_discover,
                tools_changed=tools_changed,
                skipped_tools=skipped_tools,
            ) as client,
            asyncio.TaskGroup() as task_group,
        ):
            self._has_completed_handshake = True
            try:
                await self._load_tools(client, skipped_tools)
                startup_timeout.reschedule(None)
                task_group.create_task(watch_tool_changes(client, tools_changed))
                self._client = client
                self._set_error("")
                self._connect_finished.set()
                while await tools_changed.wait():
                    tools_changed.clear()
                    try:
                        await self._load_tools(client, skipped_tools)
                        self._set_error("")
                    except REQUEST_ERRORS as error:
                        self._set_error(f"did not list its changed tools: {self.describe_error(error)}")
            finally:
                self._client = None
                self._connect_finished.clear()

    async def _load_tools(self, client: mcp.Client, skipped_tools: dict[str, str]) -> None:
        skipped_tools.clear()
        tools: list[BaseTool[Any]] = [McpTool(self, tool) for tool in await fetch_tools(client)]
        if client.server_capabilities.resources:
            tools += [ListResourcesTool(self), ReadResourceTool(self)]
        tools_by_name: dict[str, BaseTool[Any]] = {}
        for tool in [*tools, self._search_tool]:
            tools_by_name.setdefault(tool.name, tool)
        self.tools = list(tools_by_name.values())
        self.instructions = self.mask_secrets(client.instructions or "")[:MAX_DESCRIPTION_CHARS]
        self._show_skipped_tools(dict(skipped_tools))

    def describe_error(self, error: BaseException) -> str:
        error = find_primary_error(error)
        if isinstance(error, oauth.AuthorizationRequiredError):
            self.authorizer.challenge = error.challenge or self.authorizer.challenge
        return self.mask_secrets(describe_error(error, self._login_command))[:2000]

    def _format_error(self, predicate: str) -> str:
        return self.mask_secrets(f"The MCP server {self.name} {predicate}")

    def _show_skipped_tools(self, skipped_tools: dict[str, str]) -> None:
        self.skipped_tools = skipped_tools
        summary = "; ".join(f"{name}, because {reason}" for name, reason in skipped_tools.items())[:1000]
        banner_text = summary and self._format_error(f"has tools that cannot be used: {summary}.")
        self._event_bus.set_banner(f"mcp-tools:{self._banner_suffix}", banner_text, "warning")

    def _set_error(self, error_message: str) -> None:
        self.error_message = error_message and self._format_error(error_message)
        self._event_bus.set_banner(f"mcp:{self._banner_suffix}", self.error_message, "warning")
        if error_message:
            logger.warning("Agent %s: %s", self.agent_id, self.error_message)
