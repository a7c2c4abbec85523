"""The `exec` tool, and the `process` tool for its background commands."""

import asyncio
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from ..errors import MuntinError
from ..execution.command import ShellCommand
from ..execution.git.repository import select_revision_names
from ..execution.mount_plan import format_execution_location, get_command_write_scope
from ..execution.pool import EnvironmentPool
from ..models.conversation import ToolSchema
from ..policy.action import ToolAction
from ..policy.command_analysis import classify_command
from ..policy.git_risks import find_checkout_operand, may_select_other_repository
from ..sessions.session import Session
from ..tasks import BackgroundTasks
from .base import GATEWAY_LOCATION, BaseTool, ToolArguments, ToolContext, ToolOutput
from .command_report import report_command_failure
from .untrusted_paths import mentions_untrusted_directory

DEFAULT_TIMEOUT_SECONDS = 120
MAX_COMMAND_BYTES = 120_000  # Linux limits a single argument to 128 KiB
MAX_BACKGROUND_COMMANDS = 32
_INITIAL_OUTPUT_WAIT_SECONDS = 0.25  # so that the result of a start or a write includes the first output


class ExecArguments(ToolArguments):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description=f"seconds, default {DEFAULT_TIMEOUT_SECONDS}")
    background: bool = False
    elevated: bool = Field(False, description="ask to run on the host, outside the sandbox")
    secrets: tuple[str, ...] = ()


class ExecTool(BaseTool[ExecArguments]):
    """Runs a shell command in the session's environment, or on the host if it is elevated."""

    name = "exec"
    description = "Run a bash command. Each starts afresh in the working folder."
    arguments_model = ExecArguments

    def __init__(self, environments: EnvironmentPool, tasks: BackgroundTasks) -> None:
        self._environments = environments
        self._tasks = tasks

    def build_schema(self, session: Session) -> ToolSchema:
        """Return the schema without the arguments that `session` cannot use."""
        schema, spec = super().build_schema(session), session.spec
        properties = dict(schema.parameters["properties"])
        if not (spec.sandboxed and spec.elevated):
            del properties["elevated"]
        secrets_property = properties.pop("secrets")
        if secret_names := ", ".join(spec.sandbox.secrets):
            properties["secrets"] = secrets_property | {
                "description": f"variables it needs, of: {secret_names}"
            }
        return replace(schema, parameters=schema.parameters | {"properties": properties})

    async def plan_action(self, context: ToolContext, arguments: ExecArguments) -> ToolAction:
        spec, command = context.session.spec, arguments.command
        if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise MuntinError(
                f"command must have no NUL and at most {MAX_COMMAND_BYTES:,} bytes. Write a script."
            )
        if unknown_secrets := [name for name in arguments.secrets if name not in spec.sandbox.secrets]:
            raise MuntinError(f"sandbox.secrets does not have {unknown_secrets[0]}.")
        elevated = arguments.elevated and spec.sandboxed
        return ToolAction(
            command,
            get_command_write_scope(spec, elevated),
            format_execution_location(spec, elevated),
            command=command,
            elevated=elevated,
            is_sandboxed=spec.sandboxed and not elevated,
            secret_names=arguments.secrets,
            revision_names=await _find_revision_names(spec.project, command),
        )

    async def prepare_environment(self, context: ToolContext, arguments: ExecArguments) -> str:
        async with self._environments.acquire_environment(context.session, arguments.elevated) as environment:
            return environment.worker.label

    async def run(self, context: ToolContext, arguments: ExecArguments) -> ToolOutput:
        session, pool = context.session, self._environments
        async with (
            pool.acquire_environment(session, arguments.elevated) as environment,
            environment.git.track_changes(),
        ):
            secrets = {name: await environment.load_secret(name) for name in arguments.secrets}
            await environment.refresh_secrets()
            if environment.proxy:
                environment.proxy.clear_host_decisions()
            if arguments.background:
                background_commands = pool.get_background_commands(session)
                _evict_finished_command(background_commands)
                process_id = max(background_commands, default=0) + 1
                background_commands[process_id] = ShellCommand(
                    environment, arguments.command, secrets=secrets, stdin=True
                )
                pool.track_background_command(session, background_commands[process_id], arguments.timeout)
                self._tasks.start_task(
                    report_command_failure(session, process_id, background_commands[process_id])
                )
                return await _poll_command(
                    process_id, background_commands[process_id], _INITIAL_OUTPUT_WAIT_SECONDS
                )
            command = ShellCommand(
                environment,
                arguments.command,
                secrets=secrets,
                on_output=lambda text: session.stream_delta("output", text, context.call_id),
            )
            try:
                await command.run_to_completion(arguments.timeout or DEFAULT_TIMEOUT_SECONDS)
            finally:
                if environment.proxy and all(
                    background_command.is_finished
                    for background_command in pool.get_background_commands(session).values()
                ):
                    environment.proxy.cancel_host_confirms()
        output = command.drain_output()
        return _build_result(
            command, output, command.status_text if command.exit_code != 0 or not output else ""
        )


async def _find_revision_names(project: str | None, command: str) -> frozenset[str]:
    """Return the operands of `git checkout` in `command` that run in `project` and name a revision."""
    if not project or "checkout" not in command or may_select_other_repository(command, project):
        return frozenset()
    operands = (find_checkout_operand(effect.argv) for effect in classify_command(command).effects)
    names = list(filter(None, operands))
    return await asyncio.to_thread(select_revision_names, Path(project), names) if names else frozenset()


def _evict_finished_command(background_commands: dict[int, ShellCommand]) -> None:
    """Free a slot in a full `background_commands`. Raise `MuntinError` if every command is running."""
    if len(background_commands) >= MAX_BACKGROUND_COMMANDS:
        oldest_finished_id = next(
            (
                process_id
                for process_id in background_commands
                if not background_commands[process_id].process.is_running
            ),
            None,
        )
        if oldest_finished_id is None:
            raise MuntinError(
                f"{MAX_BACKGROUND_COMMANDS} commands already run in the background. Kill one first."
            )
        del background_commands[oldest_finished_id]


def _build_result(command: ShellCommand, output: str, status_line: str) -> ToolOutput:
    refusals = (*command.environment.list_failure_hints(output), *command.environment.drain_secret_warnings())
    for line in filter(None, (*refusals, status_line)):
        output += f"[{line}]" if output.endswith("\n") or not output else f"\n[{line}]"
    failed = command.is_finished and command.exit_code != 0
    has_untrusted_path = any(map(mentions_untrusted_directory, (command.text, output)))
    return ToolOutput(output, failed, untrusted=command.used_network or has_untrusted_path, refusals=refusals)


async def _poll_command(process_id: int, command: ShellCommand, timeout_seconds: float) -> ToolOutput:
    await command.wait_until_finished(timeout_seconds)
    return _build_result(command, command.drain_output(), f"process {process_id}: {command.status_text}")


class ProcessArguments(ToolArguments):
    action: Literal["list", "poll", "write", "kill"]
    id: int | None = None
    data: str = Field("", description="for stdin; empty closes it")
    wait: float = Field(0, ge=0, le=600, description="seconds to wait for its end")


class ProcessTool(BaseTool[ProcessArguments]):
    """Lists, polls, writes to and kills the session's background commands."""

    name = "process"
    description = "Manage background commands. poll gives new output."
    arguments_model = ProcessArguments

    def __init__(self, environments: EnvironmentPool) -> None:
        self._environments = environments

    async def plan_action(self, context: ToolContext, arguments: ProcessArguments) -> ToolAction:
        if arguments.action == "list":
            return ToolAction("list background commands")
        command = self._get_command(context, arguments.id)
        if arguments.action != "write":
            return ToolAction(f"{arguments.action} {command.text}")
        spec = context.session.spec
        elevated = command.environment.on_host and spec.sandboxed
        return ToolAction(
            f"type into {command.text}",
            get_command_write_scope(command.environment.spec, elevated),
            format_execution_location(spec, elevated),
            # The gate analyzes the input together with the command that receives it.
            command=f"printf %s {shlex.quote(arguments.data)} | ({command.text}\n)",
            elevated=elevated,
            is_sandboxed=spec.sandboxed and not elevated,
            secret_names=command.secret_names,
        )

    async def prepare_environment(self, context: ToolContext, arguments: ProcessArguments) -> str:
        return (
            GATEWAY_LOCATION
            if arguments.action == "list"
            else self._get_command(context, arguments.id).environment.worker.label
        )

    async def run(self, context: ToolContext, arguments: ProcessArguments) -> ToolOutput:
        if arguments.action == "list":
            background_commands = self._environments.get_background_commands(context.session)
            lines = (
                f"{process_id}: {command.status_text}: {command.text[:200]}"
                for process_id, command in background_commands.items()
            )
            return ToolOutput("\n".join(lines) or "[no background commands]")
        command = self._get_command(context, arguments.id)
        assert arguments.id is not None
        if arguments.action == "kill":
            await command.kill()
            return replace(
                await _poll_command(arguments.id, command, _INITIAL_OUTPUT_WAIT_SECONDS), failed=False
            )
        if arguments.action == "write":
            if not command.process.is_running:
                raise MuntinError(f"Process {arguments.id} has ended: {command.status_text}.")
            command.process.write_stdin(arguments.data or None)
            return await _poll_command(arguments.id, command, arguments.wait or _INITIAL_OUTPUT_WAIT_SECONDS)
        return await _poll_command(arguments.id, command, arguments.wait)

    def _get_command(self, context: ToolContext, process_id: int | None) -> ShellCommand:
        background_commands = self._environments.get_background_commands(context.session)
        if process_id is None or process_id not in background_commands:
            known_ids = ", ".join(map(str, background_commands)) or "none"
            raise MuntinError(f"id must be the id of a background command. This session has: {known_ids}.")
        return background_commands[process_id]
