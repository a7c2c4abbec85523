"""The cache of the owner's git settings."""

import pytest

from muntin.core.execution.git import user_settings
from muntin.core.execution.git.user_settings import read_user_settings


@pytest.fixture(autouse=True)
def cache_new_files(monkeypatch):
    """Cache the settings even though the test has just written their files."""
    monkeypatch.setattr(user_settings, "_CTIME_RESOLUTION_NS", 0)


def test_git_runs_only_after_a_config_change(project, run_git, tmp_path):
    run_git(project, "config", "--global", "user.name", "First")
    assert read_user_settings(project) is read_user_settings(project)
    run_git(project, "config", "--global", "user.name", "Second")
    assert read_user_settings(project)["user.name"] == ("Second",)
    run_git(project, "config", "--global", "include.path", "included")
    assert "core.hookspath" not in read_user_settings(project)
    (tmp_path / "included").write_text("[core]\nhooksPath = hooks\n")
    assert read_user_settings(project)["core.hookspath"] == ("hooks",)


@pytest.mark.parametrize(
    ("condition", "arguments"),
    [("onbranch:topic", ("switch", "-c", "topic")), ("gitdir:**/nested/.git", ("init",))],
)
def test_conditional_include_follows_repository(project, run_git, tmp_path, condition, arguments):
    (directory := project / "nested").mkdir()
    (tmp_path / "included").write_text("[core]\nhooksPath = hooks\n")
    run_git(project, "config", "--global", f"includeIf.{condition}.path", "included")
    assert "core.hookspath" not in read_user_settings(directory)
    run_git(directory, *arguments)
    assert read_user_settings(directory)["core.hookspath"] == ("hooks",)
