"""Push and fetch through the gateway, against a real sshd on loopback."""

import pytest

from tests.terminals import run_sshd


@pytest.fixture
def remote(project, run_git, tmp_path, home, monkeypatch):
    """A bare repository that is the `origin` of `project` over SSH."""
    (ssh_directory := tmp_path / "ssh").mkdir()
    run_git(project, "branch", "-M", "main")
    run_git(tmp_path, "clone", "-q", "--bare", project, "remote.git")
    run_git(project, "remote", "add", "origin", f"far:{tmp_path}/remote.git")
    with run_sshd(ssh_directory, home):
        monkeypatch.setenv("GIT_SSH_COMMAND", str(ssh_directory / "ssh"))
        yield tmp_path / "remote.git"


async def test_push_sends_only_confirmed_commit_and_fetch_works(gateway, tools, project, remote, run_git):
    await gateway.stop()
    gateway.use_subprocess = True  # its event loop is uvloop, whose servers and subprocesses differ
    await gateway.start()
    (project / ".git/hooks").mkdir()
    (project / ".git/hooks/pre-push").write_text("#!/bin/sh\nuname -n >> hook-hosts\n")
    (project / ".git/hooks/pre-push").chmod(0o755)
    await tools.open_project(project)
    receipt = await tools.start_call(
        "exec", command="git commit -q --allow-empty -m Work; git push origin main"
    )
    await gateway.answer_next_confirm("deny")
    assert "did not confirm" in (await tools.wait_for_result(receipt)).output
    assert run_git(remote, "log", "-1", "--format=%s") == "Start"

    receipt = await tools.start_call("exec", command="git push -u origin main")
    confirm = await gateway.answer_next_confirm("once")
    assert (await tools.wait_for_result(receipt)).status == "ok"
    commit_id = run_git(remote, "rev-parse", "main")
    assert f"push to far:{remote}\nrefs/heads/main: {commit_id} (fast-forward" in confirm.body
    assert confirm.body.endswith(" Work")
    assert run_git(project, "rev-parse", "@{upstream}") == commit_id
    assert set((project / "hook-hosts").read_text().split()) == {"sandbox"}
    assert "up-to-date" in await tools.run_command("git push")

    receipt = await tools.start_call(
        "exec", command="git commit -q --amend --allow-empty -m Other; git push -f"
    )
    assert "MAY DISCARD COMMITS" in (await gateway.answer_next_confirm("deny")).body
    await tools.wait_for_result(receipt)

    run_git(remote, "branch", "upstream", run_git(remote, "commit-tree", "-m", "New", "main^{tree}"))
    receipt = await tools.start_call("exec", command="git fetch -q")
    assert (await gateway.answer_next_confirm("once")).tool == "network"
    await tools.wait_for_result(receipt)
    assert run_git(project, "log", "-1", "--format=%s", "origin/upstream") == "New"
    assert await tools.is_command_failing(f"ls {remote.parent}/ssh/user || printenv SSH_AUTH_SOCK")
    await gateway.stop()
    assert "Traceback" not in gateway.home.log_file.read_text()


async def test_other_remotes_and_commands_get_no_connection(gateway, tools, project, remote):
    await tools.open_project(project)
    await tools.run_command(f"git remote add other far:{remote}/other")
    receipt = await tools.start_call("exec", command="git push other main")
    assert (await gateway.answer_next_confirm("deny")).body == f"connect to far:{remote}/other"
    await tools.wait_for_result(receipt)
    assert (
        "Only git's fetch and push"
        in (await tools("exec", command="git push --receive-pack=id origin main")).output
    )
    tools.configure_defaults('sandbox.network = "none"')
    assert (
        "sandbox.network does not allow far" in (await tools("exec", command="git push origin main")).output
    )
    assert not (remote.parent / "ssh/ssh.pid").exists()
