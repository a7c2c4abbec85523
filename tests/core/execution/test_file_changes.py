"""The files that commands change, and the project's branch."""

import asyncio
import os
import shutil
import subprocess
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from muntin.core.execution import file_changes
from muntin.core.execution.directory_snapshot import scan_directory
from muntin.core.execution.file_changes import FileChangeTracker
from muntin.core.execution.git_branch import read_branch
from muntin.core.policy.action import ToolAction
from muntin.core.tasks import BackgroundTasks

COMMAND_ACTION = ToolAction("make", "project", command="make")


class RecordingSession:
    def __init__(self, key, project):
        self.key, self.spec, self.events = key, SimpleNamespace(project=str(project)), []

    def queue_event(self, event):
        self.events.append(event)

    def list_changes(self):
        return [[(change.path, change.status) for change in event.changes] for event in self.events]


def write_files(root, *paths, text="text"):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@pytest.fixture
async def tracker(tmp_path):
    tasks = BackgroundTasks()
    yield FileChangeTracker(tmp_path, tasks)
    await tasks.close()


@pytest.fixture
def session(tmp_path):
    return RecordingSession("first", tmp_path)


@asynccontextmanager
async def track_command(tracker, session, *, is_scan_complete=True):
    baseline = tracker.start_baseline_scan(session, COMMAND_ACTION)
    if is_scan_complete:
        await baseline.task
    async with tracker.track_call(session, "call", COMMAND_ACTION, baseline):
        yield


async def run_command(tracker, session, change_files, **options):
    async with track_command(tracker, session, **options):
        change_files()
    await tracker.wait_for_scans(session.key)


async def test_added_modified_and_deleted_files_are_logged(tracker, session, tmp_path):
    write_files(tmp_path, "kept.py", "src/edited.py", "old/deep/gone.py")
    write_files(tmp_path, ".gitignore", text="build/\n[invalid\n!\n" + "*a" * 30 + "b\n")
    await run_command(tracker, session, lambda: None)

    def change_files():
        write_files(
            tmp_path,
            "src/edited.py",
            "build/a.o",
            "build/b.o",
            "src/__pycache__/x.pyc",
            ".git/index",
            text="new",
        )
        write_files(tmp_path, os.fsdecode(b"caf\xe9"), "a" * 200 + "/x")
        shutil.rmtree(tmp_path / "old")

    await run_command(tracker, session, change_files)
    assert session.list_changes() == [
        [
            ("a" * 200 + "/x", "added"),
            ("build/", "added"),
            ("caf\ufffd", "added"),
            ("old/deep/gone.py", "deleted"),
            ("src/edited.py", "modified"),
        ]
    ]


async def test_changes_between_commands_and_by_file_tools_are_excluded(tracker, session, tmp_path):
    await run_command(tracker, session, lambda: None)
    write_files(tmp_path, "owner.txt")
    other_session = RecordingSession("second", tmp_path)
    edit_action = ToolAction("write", "project", target_path=str(tmp_path / "sibling.txt"))
    async with track_command(tracker, session):
        async with tracker.track_call(other_session, "edit", edit_action, None):
            write_files(tmp_path, "sibling.txt")
        write_files(tmp_path, "command.txt")
    await tracker.wait_for_scans(session.key)
    assert session.list_changes() == [[("command.txt", "added")]]
    assert not session.events[0].is_ambiguous


async def test_deletions_in_large_tree_belong_to_their_command(tracker, session, tmp_path):
    write_files(tmp_path, *(f"src/{index}" for index in range(600)), "old/a")
    await run_command(tracker, session, lambda: None)
    (tmp_path / "src/0").unlink()
    write_files(tmp_path, "src/owner")

    def change_files():
        for name in ("src/1", "src/owner"):
            (tmp_path / name).unlink()
        (tmp_path / "old").rename(tmp_path / "new")

    await run_command(tracker, session, change_files)
    assert session.list_changes() == [
        [("new/a", "added"), ("old/a", "deleted"), ("src/1", "deleted"), ("src/owner", "deleted")]
    ]
    assert not session.events[0].is_approximate


@pytest.mark.parametrize(
    ("has_earlier_snapshot", "expected_changes"), [(True, [("src/a", "deleted")]), (False, [])]
)
async def test_command_does_not_wait_for_scan_and_late_scan_is_marked(
    tracker, session, tmp_path, monkeypatch, has_earlier_snapshot, expected_changes
):
    write_files(tmp_path, "src/a")
    if has_earlier_snapshot:
        await run_command(tracker, session, lambda: None)
    command_ended = threading.Event()

    def scan_after_command(*arguments):
        assert command_ended.wait(30)
        return scan_directory(*arguments)

    monkeypatch.setattr(file_changes, "scan_directory", scan_after_command)
    async with track_command(tracker, session, is_scan_complete=False):
        (tmp_path / "src/a").unlink()
    command_ended.set()
    await tracker.wait_for_scans(session.key)
    assert session.list_changes() == [expected_changes]
    assert session.events[0].is_approximate


async def test_overlapping_commands_are_marked_ambiguous(tracker, session, tmp_path):
    async with track_command(tracker, session):
        await run_command(tracker, RecordingSession("second", tmp_path), lambda: write_files(tmp_path, "a"))
    await tracker.wait_for_scans(session.key)
    assert session.events[0].is_ambiguous


async def test_cancelled_command_still_logs_changes(tracker, session, tmp_path):
    with pytest.raises(asyncio.CancelledError):
        async with track_command(tracker, session):
            write_files(tmp_path, "partial.txt")
            raise asyncio.CancelledError
    await tracker.wait_for_scans(session.key)
    assert session.list_changes() == [[("partial.txt", "added")]]


async def test_scan_follows_no_symlink_and_opens_no_fifo(tracker, tmp_path):
    write_files(tmp_path, "outside/secret", "project/a")
    session = RecordingSession("first", tmp_path / "project")

    def change_files():
        (tmp_path / "project/link").symlink_to(tmp_path / "outside")
        os.mkfifo(tmp_path / "project/.gitignore")

    await run_command(tracker, session, change_files)
    assert session.list_changes() == [[(".gitignore", "added"), ("link", "added")]]


async def test_tree_over_limit_is_reported_once(tracker, session, tmp_path, monkeypatch):
    monkeypatch.setattr(file_changes, "MAX_ENTRY_COUNT", 2)
    write_files(tmp_path, *"abc")
    for _ in range(2):
        await run_command(tracker, session, lambda: None)
    (notice,) = session.events
    assert "more than 2 entries" in notice.text


def test_branch_is_read_for_subdirectory_worktree_and_detached_head(tmp_path):
    def run_git(*arguments):
        identity = ["-c", "user.name=Sam", "-c", "user.email=sam@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=repository, text=True).strip()

    write_files(repository := tmp_path / "repository", "src/a")
    assert read_branch(str(repository)) == ""
    run_git("init", "-qb", "fix/parser")
    run_git("commit", "-qm", "Start", "--allow-empty")
    run_git("worktree", "add", "-qb", "linked", "../worktree")
    assert read_branch(str(repository / "src")) == "fix/parser"
    assert read_branch(str(tmp_path / "worktree")) == "linked"
    run_git("checkout", "-q", "--detach")
    assert read_branch(str(repository)) == run_git("rev-parse", "HEAD")[:7]


async def test_each_command_in_watched_tree_logs_its_own_changes(tracker, session, tmp_path):
    write_files(tmp_path, *(f"src/{index}" for index in range(file_changes.MIN_WATCHED_ENTRY_COUNT)))
    await run_command(tracker, session, lambda: None)
    for text in ("first", "second"):
        write_files(tmp_path, "src/0", text="owner")
        await run_command(tracker, session, lambda: None)
        session.events.clear()
        await run_command(tracker, session, lambda text=text: write_files(tmp_path, "src/1", text=text))
        assert session.list_changes() == [[("src/1", "modified")]]
