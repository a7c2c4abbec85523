"""The guard of prompt files, notes and skills.

Text that a marked session writes reaches no other prompt until the owner approves it, whichever command
wrote it. A call that can write is registered with `ContextSnapshot` until its last process has exited.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from secrets import token_hex

from ...sandbox.errors import SandboxError
from ..approvals.confirm_service import ConfirmService
from ..boxes.box import Box
from ..boxes.context_snapshot import ContextChange, format_change_names
from ..boxes.held_text import may_contain_held_text
from ..boxes.untrusted_content import has_shared_text, read_untrusted_lines
from ..errors import MuntinError
from ..execution.pool import EnvironmentPool
from ..policy.action import CONTEXT_WRITE_SCOPES, ToolAction, ToolRequest
from ..policy.errors import DeniedError, ExpiredError, UnansweredError
from ..policy.gate import CONTEXT_TOOL_NAME
from ..protocol.events import FileView
from ..sessions.session import Session
from ..storage.database import StorageError
from ..tasks import BackgroundTasks
from ..text_encoding import decode_text
from .base import ToolOutput
from .diffs import format_unified_diff
from .file_views import compute_digest
from .untrusted_paths import mentions_untrusted_directory
lazy from ..execution.environment import ExecutionEnvironment

type _RunTool = Callable[[], Awaitable[ToolOutput]]

_EXIT_WAIT_SECONDS = 0.05  # enough for the worker to report that a finished command left no process


def format_change_diff(change: ContextChange) -> str:
    old_text = None if change.old_data is None else decode_text(change.old_data)
    return format_unified_diff(change.name, old_text, decode_text(change.new_data or b"")) or (
        f"--- {change.name}\n+++ {change.name}\n"
        f"\\ from {len(change.old_data or b''):,} to {len(change.new_data or b''):,} bytes, same text\n"
    )


class _Writer:
    """The processes of one environment. Once it is untrusted, it stays so, even after `/new`."""

    def __init__(self, session: Session, environment: ExecutionEnvironment) -> None:
        self.release_task: asyncio.Task[None] | None = None
        self.active_call_count = 0
        self.has_untrusted_input = False
        self._session = session
        self._environment = environment
        self._initial_connection_count = environment.connection_count

    def is_untrusted(self) -> bool:
        if (
            self._session.info.untrusted
            or self._environment.connection_count > self._initial_connection_count
        ):
            self.has_untrusted_input = True
        return self.has_untrusted_input


class ContextGuard:
    """Runs one agent's tool calls. `on_pending_changed` is called when the held changes may have changed."""

    def __init__(
        self,
        box: Box,
        environments: EnvironmentPool,
        confirms: ConfirmService,
        tasks: BackgroundTasks,
        on_pending_changed: Callable[[], None],
    ) -> None:
        self._workspace = box.workspace
        self._snapshot = box.context
        self._environments = environments
        self._confirms = confirms
        self._tasks = tasks
        self._on_pending_changed = on_pending_changed
        self._writers: dict[ExecutionEnvironment, _Writer] = {}
        self._unanswered_changes: list[ContextChange] = []  # the owner has already been told of these

    async def run_call(
        self, session: Session, action: ToolAction, run_tool: _RunTool, *, should_confirm: bool = True
    ) -> ToolOutput:
        """Call `run_tool`, whose effect is `action`, and confirm what a marked `session` has changed.

        Unless `should_confirm` is set, the changes are left for `/notes`.
        """
        writes_in_environment = (action.is_command or action.target_path) and action.write_scope != "scratch"
        earlier_changes = []
        if writes_in_environment or action.is_mcp_call or self._writers or self._snapshot.is_pinned:
            earlier_changes = await _run_blocking(self._snapshot.refresh_files)
        if action.is_mcp_call:
            result, is_untrusted = await self._run_mcp_call(run_tool), True
        elif writes_in_environment:
            result, is_untrusted = await self._run_in_environment(session, action, run_tool, earlier_changes)
        else:
            return await self._mark_untrusted_text(session, action, await run_tool(), earlier_changes)
        try:
            note = await self._review_changes(session, should_confirm) if is_untrusted else ""
        except MuntinError as error:  # the call has run, so it keeps its result
            note = f"{error} Any change to those reaches no prompt until the owner approves it with /notes."
        return (
            replace(result, output=f"{result.output}\n[{note}]", refusals=(*result.refusals, note))
            if note
            else result
        )

    async def _run_mcp_call(self, run_tool: _RunTool) -> ToolOutput:
        """Call `run_tool` as an untrusted writer, since a server's text is untrusted in any session."""
        writer_key = object()
        try:
            await _run_blocking(lambda: self._snapshot.add_writer(writer_key, lambda: True))
            return await run_tool()
        finally:
            await _run_blocking(lambda: self._snapshot.remove_writer(writer_key))
            if self._snapshot.is_pinned:
                self._on_pending_changed()

    async def _run_in_environment(
        self, session: Session, action: ToolAction, run_tool: _RunTool, earlier_changes: list[ContextChange]
    ) -> tuple[ToolOutput, bool]:
        """Call `run_tool` as a writer. Return its result, and whether that writer is untrusted."""
        async with self._environments.acquire_environment(session, action.elevated) as environment:
            writer = self._writers.setdefault(environment, _Writer(session, environment))
            if writer.release_task:
                writer.release_task.cancel()
            writer.has_untrusted_input |= mentions_untrusted_directory(action.command or "")
            writer.active_call_count += 1
            try:
                await _run_blocking(lambda: self._snapshot.add_writer(writer, writer.is_untrusted))
                result = await self._mark_untrusted_text(session, action, await run_tool(), earlier_changes)
                writer.has_untrusted_input |= result.untrusted
                if result.file_view and (
                    action.write_scope in CONTEXT_WRITE_SCOPES or not writer.is_untrusted()
                ):
                    await self._approve_written_file(result.file_view, earlier_changes)
            finally:
                writer.active_call_count -= 1
                if not writer.active_call_count:
                    writer.release_task = self._tasks.start_task(self._release_writer(environment, writer))
        if writer.is_untrusted() and writer.release_task:
            await asyncio.wait([writer.release_task], timeout=_EXIT_WAIT_SECONDS)
        return result, writer.is_untrusted()

    async def _mark_untrusted_text(
        self, session: Session, action: ToolAction, result: ToolOutput, changes: list[ContextChange]
    ) -> ToolOutput:
        """Return `result`, marked if it may contain text from `changes` or from an untrusted directory."""
        view = result.file_view
        is_held = bool(changes) and await asyncio.to_thread(
            may_contain_held_text,
            result.output,
            changes,
            self._workspace,
            path=view.path if view and not view.is_written else "",
            command=action.command or "",
        )
        is_untrusted = is_held or (
            bool(result.output)
            and not (result.untrusted or view)  # the file tools decide by path
            and await asyncio.to_thread(self._has_untrusted_file_text, session, result.output)
        )
        return replace(result, untrusted=True) if is_untrusted else result

    def _has_untrusted_file_text(self, session: Session, output: str) -> bool:
        roots = [self._workspace]
        if session.spec.sandbox.workspace_access == "none":  # its inbox is in a scratch directory
            roots += self._workspace.with_name("scratch").glob("*")
        trusted_root = self._snapshot.get_trusted_root()
        return any(has_shared_text(output, read_untrusted_lines(root, trusted_root)) for root in roots)

    async def _approve_written_file(self, view: FileView, earlier_changes: list[ContextChange]) -> None:
        """Trust the file in `view`, which the gate has passed, unless it already had a held change."""
        if not self._snapshot.is_pinned:
            return
        resolved_name = os.path.relpath(view.path, os.path.realpath(self._workspace))
        pending_names = {change.name for change in earlier_changes}
        changes = [
            change
            for change in await _run_blocking(self._snapshot.list_changes)
            if change.name not in pending_names
            and change.version
            and change.version.resolved_name == resolved_name
            and compute_digest(change.new_data or b"") == view.digest
        ]
        await _run_blocking(lambda: self._snapshot.approve_changes(changes))

    async def _release_writer(self, environment: ExecutionEnvironment, writer: _Writer) -> None:
        try:
            await environment.worker.wait_for_all_exits()
        except SandboxError:
            await environment.worker.close()  # returns once its processes have exited
        del self._writers[environment]
        with suppress(MuntinError):  # the snapshot keeps holding
            await _run_blocking(lambda: self._snapshot.remove_writer(writer))
        if writer.is_untrusted():
            self._on_pending_changed()

    async def _review_changes(self, session: Session, should_confirm: bool) -> str:
        """Confirm the held changes in `session`. Return a note for the model unless they are approved."""
        changes = await _run_blocking(self._snapshot.list_changes)
        if not changes or changes == self._unanswered_changes:
            return ""
        self._unanswered_changes = changes
        if not should_confirm:
            self._on_pending_changed()
            return _format_pending_note(changes)
        names = format_change_names(changes)
        diff = await asyncio.to_thread(lambda: "".join(map(format_change_diff, changes)))
        action = ToolAction(f"keep the changes to {names}", "prompt", diff=diff)
        try:
            await self._confirms.authorize_call(
                session, ToolRequest(CONTEXT_TOOL_NAME, action, {"files": names})
            )
        except ExpiredError, UnansweredError, StorageError:
            return _format_pending_note(changes)
        except DeniedError as error:
            self._unanswered_changes = []
            outcome = await _run_blocking(lambda: self._snapshot.reject_changes(changes, token_hex(4)))
            return f"{outcome} {error}"
        else:
            self._unanswered_changes = []
            await _run_blocking(lambda: self._snapshot.approve_changes(changes))
            return ""
        finally:
            self._on_pending_changed()


def _format_pending_note(changes: list[ContextChange]) -> str:
    names = format_change_names(changes)
    return f"The changes to {names} reach no prompt until the owner approves them with /notes."


async def _run_blocking[T](function: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(function)
    except OSError as error:
        raise MuntinError(
            f"Cannot update the snapshot of the prompt files, notes and skills: {error}"
        ) from None
