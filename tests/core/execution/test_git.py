"""Everyday git in the sandbox, and the boundary around what git runs on the host."""

import os
import shutil

import pytest

from muntin.core.protocol.events import NoticeEvent

HOOK_TEXT = "#!/bin/sh\nexit 0\n"
# The command prints a line once it runs, and continues when the host creates the file `go`.
WAIT_FOR_HOST = "echo waiting; until [ -e go ]; do sleep 0.02; done; rm go"


def write_hook(path, text=HOOK_TEXT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def format_hook_command(path):
    return f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\necho planted\\n' > {path}; chmod +x {path}"


async def run_with_confirm(tools, command, choice):
    """Run `command`, answer its confirm with `choice`, and return the confirm and the result."""
    receipt = await tools.start_call("exec", command=command)
    confirm = await tools.gateway.answer_next_confirm(choice)
    return confirm, await tools.wait_for_result(receipt)


async def start_paused_command(tools, before, after):
    receipt = await tools.start_call("exec", command=f"{before}; {WAIT_FOR_HOST}; {after}")
    await tools.gateway.wait_for_stream_text(tools.session_key, "waiting")
    return receipt


async def get_notice_text(tools):
    return "\n".join(notice.text for notice in await tools.gateway.get_events(tools.session_key, NoticeEvent))


@pytest.fixture
def clone(project, run_git, tmp_path):
    """A clone of `project`, whose branch is main."""
    run_git(project, "branch", "-M", "main")
    run_git(tmp_path, "clone", "-q", project, "clone")
    return tmp_path / "clone"


async def test_branches_stashes_tags_and_remotes_reach_host(tools, clone, run_git):
    await tools.open_project(clone)
    await tools.run_command(
        "set -e; git checkout -qb x --track origin/main; echo 1 > a; git add a; git commit -qm Add;"
        "git branch -m x feature/y; git tag v1; echo 2 > a; git stash -q;"
        "git remote add far https://example.org/far.git; git gc -q"
    )
    assert run_git(clone, "status", "-sb") == "## feature/y...origin/main [ahead 1]"
    assert run_git(clone, "log", "-1", "--format=%an %s", "v1") == "Sam Å Add"
    assert run_git(clone, "remote") == "far\norigin"
    run_git(clone, "stash", "pop", "-q")
    run_git(clone, "commit", "-qam", "Host")
    run_git(clone, "pack-refs", "--all")
    output = await tools.run_command(
        "set -e; git log -1 --format=%s; git stash list; git checkout -q main; git branch -qD feature/y;"
        "git branch feature; git tag -d v1 >/dev/null; git remote remove far"
    )
    assert output == "Host"
    assert run_git(clone, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").split() == [
        "refs/heads/feature",
        "refs/heads/main",
    ]
    assert (run_git(clone, "status", "-s"), run_git(clone, "remote")) == ("", "origin")
    run_git(clone, "fsck", "--no-dangling")
    assert await get_notice_text(tools) == ""


async def test_submodules_worktrees_and_nested_repositories_work(tools, project, run_git, tmp_path):
    run_git(tmp_path, "clone", "-q", "--bare", project, project / "library.git")
    run_git(project, "submodule", "-q", "add", project / "library.git", "vendor/library")
    run_git(project, "commit", "-qm", "Add library")
    run_git(project, "submodule", "-q", "deinit", "-f", "--all")
    shutil.rmtree(project / ".git/modules")
    run_git(project, "worktree", "add", "-q", tmp_path / "outside")
    for name in ("build/clone", "apps/web", os.fsdecode(b"caf\xe9")):
        run_git(project, "clone", "-q", ".", name)
    write_hook(project / "apps/web/.git/hooks/pre-commit")
    await tools.open_project(project)
    await tools.run_command(
        "set -e; git -c protocol.file.allow=always submodule -q update --init; rm -rf build;"
        "git -C vendor/library commit -q --allow-empty -m Inner; git worktree prune;"
        "git worktree add -q inside;"
        "touch apps/a; git add apps/a; git mv apps/a a; mv apps moved; git clone -q . fresh"
    )
    assert run_git(project / "vendor/library", "log", "-1", "--format=%s") == "Inner"
    assert run_git(project / "inside", "branch", "--show-current") == "inside"
    assert run_git(tmp_path / "outside", "branch", "--show-current") == "outside"
    assert (project / "moved/web/.git/hooks/pre-commit").read_text() == HOOK_TEXT
    await tools.run_command("git worktree remove inside")
    assert [path.name for path in (project / ".git/worktrees").iterdir()] == ["outside"]
    assert await get_notice_text(tools) == ""


async def test_owner_ignores_apply_in_sandbox(tools, project, run_git, tmp_path):
    (tmp_path / "ignores").write_text(".idea/\n")
    run_git(project, "config", "--global", "core.excludesFile", tmp_path / "ignores")
    await tools.open_project(project)
    command = "mkdir -p .idea; touch .idea/a kept b.log; git add -An"
    assert await tools.run_command(command) == "add 'b.log'\nadd 'kept'"
    (tmp_path / "ignores").write_text(".idea/\n*.log\n")
    assert await tools.run_command(command) == "add 'kept'"


async def test_hooks_and_executable_settings_need_confirm_under_never(tools, project, run_git):
    await tools.open_project(project)
    command = (
        f"{format_hook_command('.git/hooks/pre-commit')}; git config core.pager evil; git config pull.ff only"
    )
    confirm, result = await run_with_confirm(tools, command, "deny")
    assert "+echo planted" in confirm.body and "core.pager = evil" in confirm.body
    assert "Quarantined" in result.output
    assert not (project / ".git/hooks/pre-commit").exists()
    assert "evil" not in (project / ".git/config").read_text()
    assert run_git(project, "config", "pull.ff") == "only"
    assert await tools.is_command_failing("ls .git/hooks/pre-commit || git config core.pager")
    await run_with_confirm(tools, command, "once")
    assert os.access(project / ".git/hooks/pre-commit", os.X_OK)
    assert await tools.run_command("git config core.pager; .git/hooks/pre-commit") == "evil\nplanted"
    receipt = await tools.start_call("write", path=".git/hooks/pre-push", content="x")
    await tools.gateway.answer_next_confirm("deny")
    assert "Quarantined" in (await tools.wait_for_result(receipt)).output
    assert not (project / ".git/hooks/pre-push").exists()


async def test_redirection_and_rebase_commands_do_not_reach_host(tools, project, run_git):
    await tools.open_project(project)
    await tools.run_command(
        "git commit -q --allow-empty -m Two; git rebase -q --exec false --exec 'touch ran' HEAD~;"
        "ln -sf ../hooks/pre-commit .git/logs/HEAD; true"
    )
    assert not (project / ".git/rebase-merge/git-rebase-todo").exists()
    assert not (project / ".git/logs/HEAD").is_symlink()
    await tools.run_command("git rebase --continue; echo ../elsewhere > .git/commondir")
    assert not (project / ".git/rebase-merge").exists() and not (project / ".git/commondir").exists()
    assert run_git(project, "status", "-s") == "?? ran"


async def test_host_git_during_background_command_neither_exposes_config_nor_kills_it(
    tools, project, run_git
):
    await tools.open_project(project)
    command = f"{WAIT_FOR_HOST}; git config core.pager evil; touch done; sleep 600"
    await tools("exec", command=command, background=True)
    run_git(project, "remote", "add", "far", "https://example.org/far.git")
    run_git(project, "config", "core.editor", "vi")
    _, result = await run_with_confirm(
        tools, "git remote; touch go; until [ -e done ]; do sleep 0.02; done", "deny"
    )
    assert result.output.startswith("far\n")
    assert "evil" not in (project / ".git/config").read_text()
    assert run_git(project, "config", "core.editor") == "vi"
    assert "1: running" in (await tools("process", action="list")).output


async def test_concurrent_host_changes_are_merged_without_losing_commits(tools, project, run_git):
    await tools.open_project(project)
    receipt = await start_paused_command(
        tools, "touch a; git add a; git commit -qm Sandbox; git branch side", "true"
    )
    (project / "b").touch()
    run_git(project, "add", "b")
    run_git(project, "commit", "-qm", "Host")
    run_git(project, "pack-refs", "--all")
    (project / "go").touch()
    assert "refs/muntin/conflicts/" in (await tools.wait_for_result(receipt)).output
    assert run_git(project, "log", "-1", "--format=%s") == "Host"
    assert (
        run_git(project, "for-each-ref", "--format=%(subject)", "refs/muntin", "refs/heads/side")
        == "Sandbox\nSandbox"
    )
    assert run_git(project, "status", "-s") == await tools.run_command("git status -s") == "A  a"


async def test_tracked_hooks_and_linked_files_change_only_after_confirm(tools, project, run_git):
    write_hook(project / "tools/hooks/pre-commit")
    write_hook(project / "check.sh")
    (project / "shared.gitconfig").touch()
    (project / "tools/hooks/pre-push").symlink_to("../../check.sh")
    run_git(project, "add", "-A")
    run_git(project, "commit", "-qm", "Hooks")
    write_hook(project / "tools/hooks/pre-commit", f"{HOOK_TEXT}# newer\n")
    run_git(project, "commit", "-qam", "Newer")
    run_git(project, "config", "core.hooksPath", "tools/hooks")
    run_git(project, "config", "include.path", "../shared.gitconfig")
    await tools.open_project(project)
    receipt = await tools.start_call("exec", command="git checkout -q HEAD~")
    await tools.gateway.wait_for_confirm()
    assert "newer" in (project / "tools/hooks/pre-commit").read_text()
    await tools.gateway.answer_next_confirm("once")
    await tools.wait_for_result(receipt)
    assert (
        run_git(project, "status", "-sb")
        == await tools.run_command("git status -sb")
        == "## HEAD (no branch)"
    )
    plant_hook = format_hook_command("tools/hooks/post-commit")
    command = f"echo '#evil' | tee -a check.sh shared.gitconfig; mv tools old; {plant_hook}"
    await run_with_confirm(tools, command, "deny")
    assert (project / "check.sh").read_text() == HOOK_TEXT
    assert (project / "shared.gitconfig").read_text() == ""
    assert not (project / "tools/hooks/post-commit").exists()


async def test_host_checkout_can_remove_and_restore_tracked_hooks_beside_server(tools, project, run_git):
    write_hook(project / ".githooks/pre-commit")
    run_git(project, "add", "-A")
    run_git(project, "commit", "-qm", "Hooks")
    run_git(project, "config", "core.hooksPath", ".githooks")
    await tools.open_project(project)
    await tools("exec", command="sleep 600", background=True)
    run_git(project, "checkout", "-q", "HEAD~")
    assert await tools.is_command_failing("ls .githooks")
    run_git(project, "checkout", "-q", "-")
    assert await tools.run_command("ls .githooks") == "pre-commit"
    assert "1: running" in (await tools("process", action="list")).output


async def test_stopped_rebase_can_be_finished_on_host(tools, project, run_git):
    await tools.open_project(project)
    assert await tools.is_command_failing(
        "git branch side; echo 1 > f; git add f; git commit -qm One; git checkout -q side;"
        "echo 2 > f; git add f; git commit -qm Two; git rebase -"
    )
    run_git(project, "add", "f")
    run_git(project, "-c", "core.editor=true", "rebase", "--continue")
    output = await tools.run_command("git status -sb; git log --format=%s; test ! -e .git/rebase-merge")
    assert output.split("\n") == ["## side", "Two", "One", "Start"]


async def test_nested_repository_changes_are_quarantined_but_owner_changes_stay(tools, project, run_git):
    await tools.open_project(project)
    await tools.run_command("true")
    late = project / "node_modules/deep/late"
    run_git(project, "clone", "-q", ".", late)
    write_hook(late / ".git/hooks/pre-commit")
    run_git(late, "config", "core.editor", "vi")
    write_hook(project / "src/pre-commit")
    await tools.run_command(
        f"cd {late}; {format_hook_command('.git/hooks/pre-commit')}; git config core.editor evil;"
        f"git config core.hooksPath {project}/src; git config user.name Kim; cd {project};"
        f"git init -q hidden/new; {format_hook_command('hidden/new/.git/hooks/post-checkout')};"
        "chmod 555 hidden/new/.git/hooks; chmod 111 hidden; mkdir link; echo 'gitdir: /tmp/x' > link/.git"
    )
    assert (
        (late / ".git/hooks/pre-commit").read_text() == (project / "src/pre-commit").read_text() == HOOK_TEXT
    )
    assert (
        run_git(late, "config", "--local", "--get-regexp", "editor|hookspath|user")
        == "core.editor vi\nuser.name Kim"
    )
    assert not (project / "hidden/new/.git/hooks/post-checkout").exists()
    assert not (project / "link/.git").exists()
    notice_text = await get_notice_text(tools)
    assert "core.editor = evil" in notice_text and f"{late}/.git/hooks/pre-commit" in notice_text


async def test_detached_process_is_audited_after_its_command(gateway, tools, project):
    await tools.open_project(project)
    plant_hook = format_hook_command("inner/.git/hooks/pre-commit")
    await tools.run_command(f"git init -q inner; ({WAIT_FOR_HOST}; {plant_hook}) >/dev/null 2>&1 &")
    (project / "go").touch()
    await gateway.wait_for_event(tools.session_key, NoticeEvent, lambda notice: "pre-commit" in notice.text)
    assert not (project / "inner/.git/hooks/pre-commit").exists()


async def test_gateway_crash_loses_no_commit_and_trusts_no_hook(gateway, tools, project, run_git):
    await gateway.stop()
    gateway.use_subprocess = True
    await gateway.start()
    await tools.open_project(project)
    receipt = await start_paused_command(
        tools, "git commit -q --allow-empty -m Kept; git init -q inner", "true"
    )
    write_hook(project / "inner/.git/hooks/pre-commit")  # indistinguishable from the running command's
    await gateway.kill_and_restart()
    await tools.wait_for_result(receipt)
    await tools.run_command("true")
    assert run_git(project, "log", "-1", "--format=%s") == "Kept"
    assert not (project / "inner/.git/hooks/pre-commit").exists()


async def test_repository_created_after_container_start_is_shadowed(gateway, tools, run_git):
    await tools.run_command("true")
    run_git(gateway.get_workspace(), "init", "-q")
    await run_with_confirm(tools, "git config core.pager evil", "deny")
    assert "evil" not in (gateway.get_workspace() / ".git/config").read_text()


async def test_git_works_in_worktree_without_exposing_main_checkout(tools, project, run_git, tmp_path):
    (project / "untracked").touch()
    run_git(project, "worktree", "add", "-q", tmp_path / "branch")
    await tools.open_project(tmp_path / "branch")
    await tools.run_command("touch a; git add a; git commit -qm Work")
    assert run_git(project, "log", "-1", "--format=%s", "branch") == "Work"
    assert await tools.is_command_failing(f"echo >> .git || ls {project}/untracked")
    await tools.run_command(f"echo /tmp > {project}/.git/worktrees/branch/commondir")
    assert run_git(tmp_path / "branch", "status", "-s") == ""


async def test_file_tools_on_host_cannot_write_hooks(tools, project):
    tools.configure_defaults('sandbox.mode = "off"')
    await tools.open_project(project)
    assert (await tools("write", path=".git/hooks/pre-push", content="x")).status == "failed"
