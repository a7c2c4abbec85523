"""Incremental scans of a watched tree."""

import subprocess

from muntin.core.execution.directory_snapshot import scan_directory
from muntin.core.execution.git.directory_watcher import DirectoryWatcher
from muntin.core.execution.watched_scanner import WatchedScanner

MAX_ENTRY_COUNT = 1000
COMMANDS = (
    "echo more >> a/b/c/file",
    "chmod +x a/b/c/file",
    "mkdir -p a/new/deep; touch a/new/deep/file",
    "echo more >> a/new/deep/file",
    "mv a moved",
    "echo more >> moved/b/c/file",
    "mv moved/b b; mv other moved/b",
    "echo more >> moved/b/file; rm b/c/file",
    "echo c/ > .gitignore",
    "echo > .gitignore; touch b/c/file",
    "chmod 0 b",
    "chmod 700 b",
    "rm -r b; mkdir -p b/c",
    "touch b/c/last",
    "cd ..; mv project old; mkdir -p project/b/c",
    "touch b/c/new",
    "cd ..; rm -r project; mkdir project",
    "mkdir b",
    "touch b/file",
)


def run_shell(directory, command):
    subprocess.run(["sh", "-ec", command], cwd=directory, check=True)


def create_scanner(tmp_path):
    run_shell(tmp_path, "mkdir project; cd project; mkdir -p a/b/c other; touch a/b/c/file other/file")
    root = tmp_path / "project"
    return root, WatchedScanner(root, scan_directory(root, MAX_ENTRY_COUNT, {}))


def assert_equals_full_scan(scanner, root):
    actual, expected = (
        {prefix: (listing.files, sorted(listing.subdirectories)) for prefix, listing in snapshot.items()}
        for snapshot in (scanner.scan_tree(MAX_ENTRY_COUNT), scan_directory(root, MAX_ENTRY_COUNT, {}))
    )
    assert actual == expected


def test_each_scan_equals_a_full_scan(tmp_path):
    root, scanner = create_scanner(tmp_path)
    for command in COMMANDS:
        assert_equals_full_scan(scanner, root)
        run_shell(root, command)
        assert_equals_full_scan(scanner, root)
    assert scanner.is_active


def test_unchanged_directory_is_not_listed_again(tmp_path):
    root, scanner = create_scanner(tmp_path)
    before = scanner.scan_tree(MAX_ENTRY_COUNT)
    run_shell(root, "echo more >> other/file")
    after = scanner.scan_tree(MAX_ENTRY_COUNT)
    assert after["a/b/c/"] is before["a/b/c/"]
    assert after["other/"].files != before["other/"].files


def test_watch_limit_falls_back_to_full_scans(tmp_path, monkeypatch):
    monkeypatch.setattr(DirectoryWatcher, "add_watch", lambda *_: False)
    root, scanner = create_scanner(tmp_path)
    scanner.scan_tree(MAX_ENTRY_COUNT)
    run_shell(root, "echo more >> other/file")
    assert_equals_full_scan(scanner, root)
    assert not scanner.is_active
