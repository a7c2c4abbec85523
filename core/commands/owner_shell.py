"""`!command`: the owner's own shell command in a session's sandbox, whose output the model then sees."""

import re
from contextlib import AsyncExitStack, suppress

from ..errors import MuntinError, UsageError
from ..execution.command import ShellCommand
from ..execution.file_changes import FileChangeTracker
from ..execution.mount_plan import get_command_write_scope
from ..execution.pool import EnvironmentPool
from ..policy.action import ToolAction
from ..protocol.events import DeliveryEvent
from ..protocol.views import OwnerCommandInfo
from ..sessions.session import Session
from ..tasks import BackgroundTasks
from ..tools.base import ToolOutput
from ..tools.context_guard import ContextGuard
from ..tools.project_files import ProjectFiles
from ..tools.shell import MAX_COMMAND_BYTES
from ..tools.untrusted_paths import mentions_untrusted_directory

TIMEOUT_SECONDS = 3600
MAX_PREVIEW_CHARS = 200
_CALL_ID = "!"  # matches no tool call, so clients show the `FilesChangedEvent` on its own line
_COMMAND_PATTERN = re.compile(r"!(?![\[!])\s*(\S.*)", re.DOTALL)  # "![" starts a markdown image


def parse_shell_command(text: str) -> str | None:
    """Return the command in `text`, or None if it is a message. A leading space makes it a message."""
    match = _COMMAND_PATTERN.fullmatch(text.rstrip())
    return match[1] if match else None


class OwnerShell:
    """Runs the owner's commands between turns, without a confirm. An interrupt kills the command.

    They are guarded as the model's commands are, because they can run a script that a marked session wrote.
    """

    def __init__(
        self,
        environments: EnvironmentPool[Session],
        tasks: BackgroundTasks,
        context_guard: ContextGuard,
        project_files: ProjectFiles,
        file_changes: FileChangeTracker,
    ) -> None:
        self._file_changes = file_changes
        self._context_guard = context_guard
        self._project_files = project_files
        self._environments = environments
        self._tasks = tasks

    def start_command(self, session: Session, text: str) -> None:
        """Start `text` once `session` has no running turn. Exactly one `DeliveryEvent` reports its end."""
        if "\0" in text or len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise UsageError(f"A command must have no NUL and at most {MAX_COMMAND_BYTES:,} bytes.")
        self._tasks.start_task(self._run_tracked_command(session, text))

    async def _run_tracked_command(self, session: Session, text: str) -> None:
        """Run `text`, and scan for changed files after its `DeliveryEvent` is enqueued."""
        async with AsyncExitStack() as exit_stack:
            await self._run_command(session, text, exit_stack)

    async def _run_command(self, session: Session, text: str, exit_stack: AsyncExitStack) -> None:
        command: ShellCommand | None = None
        guard_result = ToolOutput("")
        command_info = OwnerCommandInfo(preview := text[:MAX_PREVIEW_CHARS])
        session.update_transient_info(owner_commands=(*session.info.owner_commands, command_info))

        async def run_guarded() -> None:
            nonlocal guard_result, command_info
            _replace_command_info(session, command_info, command_info := OwnerCommandInfo(preview, True))
            await session.refresh_spec()
            action = ToolAction(text, get_command_write_scope(session.spec, False), command=text)
            self._project_files.pin_sections(session, action)
            if baseline_scan := self._file_changes.start_baseline_scan(session, action):
                await exit_stack.enter_async_context(
                    self._file_changes.track_call(session, _CALL_ID, action, baseline_scan)
                )
            guard_result = await self._context_guard.run_call(
                session, action, run_in_environment, should_confirm=False
            )

        async def run_in_environment() -> ToolOutput:
            nonlocal command
            async with (
                self._environments.acquire_environment(session) as environment,
                environment.git.track_changes(),
            ):
                await environment.refresh_secrets()
                if environment.proxy:
                    environment.proxy.clear_host_decisions()
                command = ShellCommand(environment, text)
                await command.run_to_completion(TIMEOUT_SECONDS)
                return ToolOutput(command.get_output())

        try:
            result = await session.worker.run_between_turns(run_guarded())
        finally:
            _replace_command_info(session, command_info, None)
        output = command.drain_output() if command else ""
        is_successful = command is not None and command.exit_code == 0
        remarks = [*command.environment.list_failure_hints(output)] if command else []
        remarks += guard_result.refusals
        if not is_successful:
            remarks.append(command.status_text if command else result.reason or "not run")
        output = "\n".join(filter(None, (output.rstrip("\n"), *(f"[{remark}]" for remark in remarks))))
        is_untrusted = (
            guard_result.untrusted
            or bool(command and command.used_network)
            or mentions_untrusted_directory(text + output)
        )
        event = DeliveryEvent(
            "!", output, outcome="ok" if is_successful else "failed", untrusted=is_untrusted, command=text
        )
        session.refresh_branch()
        with suppress(MuntinError):  # the session has been removed
            await session.enqueue_message(event)


def _replace_command_info(
    session: Session, old_info: OwnerCommandInfo, new_info: OwnerCommandInfo | None
) -> None:
    """Publish `new_info` instead of `old_info` among the commands of `session`, or remove it if None."""
    command_infos = (new_info if info is old_info else info for info in session.info.owner_commands)
    session.update_transient_info(owner_commands=tuple(filter(None, command_infos)))
