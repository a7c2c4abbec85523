"""Attribution of changed files to the commands that changed them."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from ..policy.action import ToolAction
from ..policy.session_spec import SessionSpec
from ..protocol.events import FileChange, FilesChangedEvent, LogEvent, NoticeEvent
from ..tasks import BackgroundTasks
from .directory_snapshot import DirectorySnapshot, EntryLimitError, scan_directory
from .snapshot_diff import SnapshotDiff
lazy from ..policy.command_analysis import classify_command
lazy from .watched_scanner import WatchedScanner

MAX_ENTRY_COUNT = 300_000
MAX_LISTED_CHANGES = 200
MIN_WATCHED_ENTRY_COUNT = 300  # a smaller tree is scanned in about 1 ms, so it takes no inotify instance
_MAX_IDLE_TREE_COUNT = 4
_PREFETCH_DELAY_SECONDS = 0.02  # a scan would compete for the GIL with the model request that is being sent
_MIN_PREFETCH_AGE_NS = 1_000_000_000


class TrackedSession(Protocol):
    """The part of `Session` that the tracker needs."""

    key: str
    spec: SessionSpec

    def queue_event(self, event: LogEvent) -> None: ...


@dataclass(slots=True, eq=False)
class _RunningCommand:
    is_ambiguous: bool = False
    edited_paths: set[str] = field(default_factory=set)  # written meanwhile by a file tool


class _TrackedTree:
    """The latest snapshot of the directory `root`, and the commands that run in it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.commands: list[_RunningCommand] = []
        self.snapshot: DirectorySnapshot = {}
        self.prefetch_task: asyncio.Task[None] | None = None
        self.last_call_ended_at_ns = 0
        self.is_over_limit = False
        self._scanner: WatchedScanner | None = None
        self._scanner_lock = asyncio.Lock()

    @property
    def is_watched(self) -> bool:
        """True if every scan is current, even an incremental one."""
        return self._scanner is not None and self._scanner.is_active

    async def take_snapshot(self, *, is_incremental: bool = True) -> DirectorySnapshot:
        """Scan `root` in a thread. If `is_incremental`, only directories that have changed are listed."""
        if not self.is_over_limit:
            try:
                self.snapshot = await self._scan_tree(is_incremental)
            except EntryLimitError:
                self.snapshot, self.is_over_limit, self._scanner = {}, True, None
        return self.snapshot

    async def prefetch_snapshot(self) -> None:
        """Scan `root` after a delay, unless a call is running or has just ended."""
        await asyncio.sleep(_PREFETCH_DELAY_SECONDS)
        if not self.commands and time.time_ns() - self.last_call_ended_at_ns > _MIN_PREFETCH_AGE_NS:
            was_watched = self.is_watched
            await self.take_snapshot()
            if self.is_watched and not was_watched:  # the first watched scan is a full one
                await self.take_snapshot()

    async def _scan_tree(self, is_incremental: bool) -> DirectorySnapshot:
        if (scanner := self._scanner) and scanner.is_active:
            async with self._scanner_lock:
                return await asyncio.to_thread(scanner.scan_tree, MAX_ENTRY_COUNT)
        previous = self.snapshot if is_incremental else {}
        snapshot = await asyncio.to_thread(scan_directory, self.root, MAX_ENTRY_COUNT, previous)
        entry_count = sum(len(listing.files) + 1 for listing in snapshot.values())
        if not self._scanner and entry_count >= MIN_WATCHED_ENTRY_COUNT:
            self._scanner = await asyncio.to_thread(WatchedScanner, self.root, snapshot)
        return snapshot

    def add_command(self) -> _RunningCommand:
        self.commands.append(command := _RunningCommand())
        for running_command in self.commands:
            running_command.is_ambiguous |= len(self.commands) > 1
        return command


class BaselineScan(NamedTuple):
    """The scan that starts just before a command, and the last snapshot that was complete by then."""

    tree: _TrackedTree
    earlier_snapshot: DirectorySnapshot
    task: asyncio.Task[DirectorySnapshot]


class FileChangeTracker:
    """Logs a `FilesChangedEvent` after each command that changed files in its project or in `workspace`.

    No call waits for a scan. Those at a command's start and end list only the directories that have changed,
    so they normally finish before anything else changes. `SnapshotDiff` detects when they did not.
    """

    def __init__(self, workspace: Path, tasks: BackgroundTasks) -> None:
        self._workspace = workspace
        self._tasks = tasks
        self._trees: dict[Path, _TrackedTree] = {}  # the least recently used first
        self._session_keys_by_task: dict[asyncio.Task[None], str] = {}
        self._notified_session_keys: set[str] = set()

    def prefetch_snapshot(self, session: TrackedSession) -> None:
        """Start a scan of the tree of `session`, unless the last one that this method started is running."""
        tree = self._get_tree(session)
        if not tree.prefetch_task or tree.prefetch_task.done():
            tree.prefetch_task = self._tasks.start_task(tree.prefetch_snapshot())

    def start_baseline_scan(self, session: TrackedSession, action: ToolAction) -> BaselineScan | None:
        """Start the scan that `action` is compared with. Return None if it is no command that can write."""
        if not _may_change_files(action, session.spec):
            return None
        tree = self._get_tree(session)
        return BaselineScan(tree, tree.snapshot, self._tasks.start_task(tree.take_snapshot()))

    @asynccontextmanager
    async def track_call(
        self, session: TrackedSession, call_id: str, action: ToolAction, baseline: BaselineScan | None
    ) -> AsyncIterator[None]:
        """Attribute the changes made during the block to `call_id`, even if it fails or is cancelled."""
        if baseline is None:
            self._record_edit(action)
            try:
                yield
            finally:
                self._record_edit(action)
            return
        tree, started_at_ns = baseline.tree, time.time_ns()
        command, previous_call_ended_at_ns = tree.add_command(), tree.last_call_ended_at_ns
        try:
            yield
        finally:
            tree.commands.remove(command)
            tree.last_call_ended_at_ns = time.time_ns()
            times_ns = (previous_call_ended_at_ns, started_at_ns, tree.last_call_ended_at_ns)
            if not self._tasks.is_closing:
                task = self._tasks.start_task(
                    self._log_changes(session, call_id, command, baseline, times_ns)
                )
                self._session_keys_by_task[task] = session.key
                task.add_done_callback(self._session_keys_by_task.pop)

    async def wait_for_scans(self, session_key: str) -> None:
        """Wait until the changes of every finished command of `session_key` have been queued."""
        if tasks := [task for task, key in self._session_keys_by_task.items() if key == session_key]:
            await asyncio.wait(tasks)

    def _get_tree(self, session: TrackedSession) -> _TrackedTree:
        root = Path(session.spec.project or os.path.realpath(self._workspace))
        self._trees[root] = tree = self._trees.pop(root, None) or _TrackedTree(root)
        for idle_root in [
            root for root in list(self._trees)[:-_MAX_IDLE_TREE_COUNT] if not self._trees[root].commands
        ]:
            del self._trees[idle_root]
        return tree

    def _record_edit(self, action: ToolAction) -> None:
        """Exclude the file that `action` writes, if any, from the changes of every running command."""
        if not action.target_path:
            return
        for tree in self._trees.values():
            if Path(action.target_path).is_relative_to(tree.root):
                tree.last_call_ended_at_ns = time.time_ns()
                for command in tree.commands:
                    command.edited_paths.add(os.path.relpath(action.target_path, tree.root))

    async def _log_changes(
        self,
        session: TrackedSession,
        call_id: str,
        command: _RunningCommand,
        baseline: BaselineScan,
        times_ns: tuple[int, int, int],
    ) -> None:
        tree = baseline.tree
        is_watched = tree.is_watched
        at_end = await tree.take_snapshot()
        latest = at_end if is_watched else await tree.take_snapshot(is_incremental=False)
        diff = SnapshotDiff(baseline.earlier_snapshot, await baseline.task, at_end, latest, *times_ns)
        if not tree.is_over_limit:
            if event := await asyncio.to_thread(_build_event, call_id, command, diff):
                session.queue_event(event)
        elif session.key not in self._notified_session_keys:
            self._notified_session_keys.add(session.key)
            session.queue_event(
                NoticeEvent(
                    f"The files that commands change are not listed: {tree.root} has more than "
                    f"{MAX_ENTRY_COUNT:,} entries outside the directories that .gitignore names."
                )
            )


def _may_change_files(action: ToolAction, spec: SessionSpec) -> bool:
    if action.is_sandboxed and spec.sandbox.workspace_access != "rw":
        return False
    if action.command is None or action.write_scope == "nothing":
        return False
    return not classify_command(action.command).is_read_only


def _build_event(call_id: str, command: _RunningCommand, diff: SnapshotDiff) -> FilesChangedEvent | None:
    changes = sorted(
        (change for change in diff.iter_changes() if change.path not in command.edited_paths),
        key=lambda change: change.path,
    )
    if not (changes or diff.is_approximate):
        return None
    listed_changes = tuple(
        FileChange(os.fsencode(change.path).decode(errors="replace"), change.status)
        for change in changes[:MAX_LISTED_CHANGES]
    )
    return FilesChangedEvent(
        call_id, listed_changes, len(changes) - len(listed_changes), command.is_ambiguous, diff.is_approximate
    )
