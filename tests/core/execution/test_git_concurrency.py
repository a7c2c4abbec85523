"""The owner's repository loses nothing while the host and several containers change it at once."""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from muntin.core.execution.git import directory_watcher
from muntin.core.execution.git.config import SettingsPolicy
from muntin.core.execution.git.file_tree import FileTree
from muntin.core.execution.git.report import GitReport
from muntin.core.execution.git.retention import prune_storage
from muntin.core.execution.git.scanner import RepositoryScanner
from muntin.core.execution.git.shadow_git import ShadowGitDirectory
from tests.core.execution.test_git import get_notice_text, start_paused_command, write_hook


async def resume_command(tools, project, receipt):
    (project / "go").touch()
    return (await tools.wait_for_result(receipt)).output


async def test_gc_in_sandbox_keeps_new_host_commits(tools, project, run_git):
    await tools.open_project(project)
    receipt = await start_paused_command(
        tools, "true", "git gc -q --prune=now && echo ok; git prune; git repack -ad"
    )
    run_git(project, "commit", "-q", "--allow-empty", "-m", "Host")
    assert "ok\n" in await resume_command(tools, project, receipt)
    run_git(project, "fsck")
    assert "precious" not in (project / ".git/config").read_text().lower()


async def test_gc_on_host_leaves_no_ref_to_missing_commit(tools, project, run_git):
    await tools.open_project(project)
    receipt = await start_paused_command(tools, "git commit -q --allow-empty -m Pruned", "true")
    run_git(project, "gc", "-q", "--prune=now")
    assert "does not exist" in await resume_command(tools, project, receipt)
    assert run_git(project, "log", "--format=%s") == "Start"


async def test_host_wins_conflicts_of_stashes_settings_ref_names_and_operations(tools, project, run_git):
    await tools.open_project(project)
    receipt = await start_paused_command(
        tools,
        "touch a; git add a; git stash -qm Sandbox; git branch fix; git config pull.ff only;"
        "git commit -q --allow-empty -m Two; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD~;"
        "touch .git/rebase-merge/signoff",
        "true",
    )
    (project / "b").touch()
    run_git(project, "add", "b")
    run_git(project, "stash", "-qm", "Host")
    run_git(project, "branch", "fix/parser")
    run_git(project, "config", "pull.ff", "false")
    run_git(project, "-c", "sequence.editor=echo break >", "rebase", "-qi", "HEAD")
    await resume_command(tools, project, receipt)
    assert not (project / ".git/rebase-merge/signoff").exists()
    run_git(project, "rebase", "--continue")
    assert [line.split()[-1] for line in run_git(project, "stash", "list").splitlines()] == [
        "Host",
        "Sandbox",
    ]
    assert run_git(project, "config", "pull.ff") == "false"
    assert await tools.run_command("git branch --list 'fix*'") == "fix/parser"
    assert "not yet synchronized" not in await get_notice_text(tools)


async def test_index_is_exported_once_host_releases_its_lock(gateway, tools, project, run_git):
    await tools.open_project(project)
    (project / ".git/index.lock").touch()
    await tools.run_command("touch a; git add a")
    (project / ".git/index.lock").unlink()
    await gateway.stop()
    assert run_git(project, "status", "-s") == "A  a"


async def test_sessions_in_two_worktrees_keep_each_others_index(tools, project, run_git, tmp_path):
    run_git(project, "worktree", "add", "-q", linked := tmp_path / "linked")
    run_git(project, "worktree", "add", "-q", project / "inside")
    await tools.open_project(linked)
    receipt = await start_paused_command(
        tools, "git checkout -qb next; touch a; git add a; git worktree prune", "true"
    )
    await tools.open_project(project)
    await tools.run_command("true")
    await resume_command(tools, linked, receipt)
    assert run_git(linked, "status", "-sb") == "## next\nA  a"
    assert run_git(project / "inside", "branch", "--show-current") == "inside"


def test_damaged_mirror_is_rebuilt_and_deletes_nothing(project, run_git, tmp_path):
    policy = SettingsPolicy([project], tmp_path / "data")
    for is_directory_kept in (True, False, True):
        ShadowGitDirectory(project / ".git", tmp_path / "data", policy, GitReport()).synchronize(
            policy, GitReport()
        )
        assert run_git(project, "log", "--format=%s") == "Start"
        shutil.rmtree(tmp_path / "data/mirror")
        if is_directory_kept:
            (tmp_path / "data/mirror").mkdir()


async def test_owner_clone_beside_server_keeps_template_hooks_and_is_restored_by_confirm(
    gateway, tools, project, run_git, tmp_path
):
    write_hook(tmp_path / "template/hooks/pre-push")
    run_git(project, "config", "--global", "init.templateDir", tmp_path / "template")
    await tools.open_project(project)
    await tools("exec", command="sleep 600", background=True)
    run_git(tmp_path, "clone", "-q", "-c", "core.editor=vi", project, "clone")
    write_hook(tmp_path / "clone/.git/hooks/pre-commit", "#!/bin/sh\n# owner\n")
    clone = (tmp_path / "clone").rename(project / "clone")
    confirm = await gateway.wait_for_confirm()
    assert "core.editor = vi" in confirm.body and "# owner" in confirm.body and "pre-push" not in confirm.body
    run_git(clone, "config", "pull.ff", "only")
    await gateway.answer_next_confirm("once")
    await tools.run_command("until [ -x clone/.git/hooks/pre-commit ]; do sleep 0.02; done")
    assert run_git(clone, "config", "--get-regexp", "editor|pull") == "core.editor vi\npull.ff only"
    assert sorted(path.name for path in (clone / ".git/hooks").iterdir()) == ["pre-commit", "pre-push"]


@pytest.mark.parametrize("watch_share", [1 / 3, 0])
def test_scan_follows_changes_and_visits_no_unchanged_watched_directory(tmp_path, monkeypatch, watch_share):
    monkeypatch.setattr(directory_watcher, "_MAX_WATCH_SHARE", watch_share)
    for name in ("a/b/.git", "node_modules/x/y"):
        (tmp_path / name).mkdir(parents=True)
    scanner = RepositoryScanner(FileTree(tmp_path), use_watches=True)

    def list_repositories():
        result = scanner.scan_directories(restore_access=True)
        return [*result.inode_by_git_directory, *result.pointers]

    assert list_repositories() == ["a/b/.git/"]
    (tmp_path / "a").rename(tmp_path / "node_modules/x/a")
    (tmp_path / "a/b").mkdir(parents=True)
    assert list_repositories() == ["node_modules/x/a/b/.git/"]
    (tmp_path / "a/b/.git").touch()
    shutil.rmtree(tmp_path / "node_modules/x/a/b")
    assert list_repositories() == ["a/b/.git"]
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 4 + 1):
        (tmp_path / "a/b/.git").rename(tmp_path / "a/moved").rename(tmp_path / "a/b/.git")
    (tmp_path / "node_modules/x/y/.git").mkdir()  # after the event queue has overflowed
    assert list_repositories() == ["node_modules/x/y/.git/", "a/b/.git"]
    with patch("os.lstat", wraps=os.lstat) as lstat:
        list_repositories()
    assert lstat.called == (watch_share == 0)


def test_pruning_keeps_recent_files_and_mirrors_of_existing_repositories(project, run_git, tmp_path):
    storage, policy = tmp_path / "data", SettingsPolicy([project], tmp_path / "data")
    run_git(tmp_path, "clone", "-q", project, "deleted")
    for name in ("shop", "deleted"):
        shadow = ShadowGitDirectory(tmp_path / name / ".git", storage / "shadows" / name, policy, GitReport())
        shadow.synchronize(policy, GitReport())
        os.utime(storage / "shadows" / name / "state.json", (0, 0))
    shutil.rmtree(tmp_path / "deleted")
    for name in ("old", "recent"):
        write_hook(storage / "quarantine" / name)
    os.utime(storage / "quarantine/old", (0, 0))
    prune_storage(storage, ())
    assert sorted(path.name for path in storage.glob("*/*")) == ["recent", "shop"]


def test_synchronization_during_pack_refs_deletes_no_ref(project, run_git, tmp_path, monkeypatch):
    policy, mirror = SettingsPolicy([project], tmp_path / "data"), tmp_path / "data/mirror"
    shadow = ShadowGitDirectory(project / ".git", tmp_path / "data", policy, GitReport())
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(project / ".git/objects"))
    run_git(project, "tag", "-am", "Release", "v1")
    shadow.synchronize(policy, GitReport())
    run_git(mirror, "pack-refs", "--all", "--no-prune")
    shadow.synchronize(policy, GitReport())
    (mirror / "refs/tags/v1").unlink()  # the second half of `git pack-refs`
    shadow.synchronize(policy, GitReport())
    assert run_git(project, "tag") == run_git(mirror, "describe") == "v1"
    run_git(project, "tag", "-d", "v1")
    shadow.synchronize(policy, GitReport())
    assert run_git(project, "tag") == run_git(mirror, "tag") == ""
