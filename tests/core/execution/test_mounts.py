"""Mount validation, and the paths that stay read-only inside a mount."""

import sys
from pathlib import Path

import pytest

from muntin.core.errors import MuntinError
from muntin.core.execution.mount_validation import validate_project_directory
from muntin.sandbox.runtime import get_runtime_directory


def test_home_and_muntin_directories_are_rejected_as_projects(home, tmp_path, monkeypatch):
    user_home = tmp_path / "user"
    for directory in (
        user_home / "code",
        user_home / ".cache",
        user_home / "dotfiles",
        home.run_directory,
        home.state_directory / "beside",
    ):
        directory.mkdir(parents=True)
    for agent_id in ("main", "work"):
        for storage_area in ("workspace", "state"):
            (home.agents_directory / agent_id / storage_area).mkdir(parents=True)
    get_runtime_directory().mkdir(mode=0o700, exist_ok=True)
    home.config_file.symlink_to(user_home / "dotfiles/muntin.toml")
    (tmp_path / "link").symlink_to(user_home)
    monkeypatch.setenv("HOME", str(user_home))
    for directory, expected_error in {
        "~": f"is your home directory. Use a subdirectory, such as {user_home}/code",
        "/": "contains your home directory",
        tmp_path / "link": "is your home directory",
        user_home / "code/..": "is your home directory",
        user_home / "dotfiles": "contains muntin's config",
        home.config_directory: "is muntin's config",
        home.run_directory: "the gateway's socket",
        home.agents_directory / "main": "box of the agent main",
        home.agents_directory / "main/state": "box of the agent main",
        home.agents_directory / "work/workspace": "box of the agent work",
        get_runtime_directory(): "socket",
        user_home / "missing": "not a directory",
        "nul\0": "not a path",
    }.items():
        with pytest.raises(MuntinError) as exc_info:
            validate_project_directory(home, directory, "main")
        assert expected_error in str(exc_info.value)
    for directory in (
        user_home / "code",
        home.agents_directory / "main/workspace",
        home.state_directory / "beside",
    ):
        assert validate_project_directory(home, directory, "main") == directory


async def test_planted_gitdir_pointer_or_symlink_mounts_nothing_external(tools, project, run_git, tmp_path):
    run_git(project, "worktree", "add", "-q", tmp_path / "branch")
    (planted_directory := tmp_path / "planted").mkdir()
    (planted_directory / ".git").write_text((tmp_path / "branch/.git").read_text())
    run_git(planted_directory.parent, "init", "-q", "--template=", planted_directory / "inner")
    (planted_directory / "inner/.git/hooks").symlink_to(project)
    (planted_directory / "other").mkdir()
    (planted_directory / "other/.git").symlink_to(project / ".git")
    await tools.open_project(planted_directory)
    assert await tools.is_command_failing(f"ls {project}")
    await tools.run_command("touch fine")


async def test_installed_muntin_code_is_read_only_in_project(tools, project, monkeypatch):
    (packages_directory := project / ".venv/lib/site-packages").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages_directory)])
    await tools.open_project(project)
    assert await tools.is_command_failing("touch .venv/lib/site-packages/planted.pth")
    assert await tools.is_command_failing("mv .venv old")
    await tools.run_command("touch fine")


async def test_project_on_import_path_is_read_only_with_hint(tools, project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(project)])
    await tools.open_project(project)
    assert "PYTHONPATH" in (await tools("exec", command="touch sitecustomize.py")).output
    assert not (project / "sitecustomize.py").exists()


async def test_extra_mounts_default_to_read_only_and_extend_path(gateway, tools, tmp_path):
    (tmp_path / "chain/bin").mkdir(parents=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "chain/bin/greet").symlink_to("/bin/echo")
    tools.configure_defaults(f'sandbox.mounts = ["{tmp_path}/chain", "{tmp_path}/cache:RW"]')
    assert await tools.run_command(f"touch {tmp_path}/cache/x; greet hello") == "hello"
    assert await tools.is_command_failing(f"touch {tmp_path}/chain/x")
    for mount, expected_error in ((Path.home(), "home directory"), (tmp_path / "missing", "cannot be read")):
        tools.configure_defaults(f'sandbox.mounts = "{mount}"')
        assert expected_error in (await tools("exec", command="true")).output


async def test_project_replaced_by_symlink_is_rejected(tools, project, tmp_path):
    await tools.open_project(project)
    project.rename(tmp_path / "moved")
    project.symlink_to(tmp_path / "moved")
    assert "is now a link" in (await tools("exec", command="true")).output


async def test_git_failure_caused_by_sandbox_includes_hint(tools, project):
    (project / "part").mkdir()
    await tools.open_project(project / "part")
    assert f"can open {project}]" in (await tools("exec", command="git commit --allow-empty -m Work")).output


async def test_explain_does_not_modify_project(gateway, tools, project):
    await tools.open_project(project)
    assert str(project) in (await gateway.run_cli("explain", tools.session_key)).stdout
    assert not (project / ".git/hooks").exists()


async def test_root_directory_on_import_path_leaves_project_writable(tools, project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, "/"])
    await tools.open_project(project)
    await tools.run_command("touch fine")
    assert (project / "fine").exists()
