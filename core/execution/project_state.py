"""What an agent keeps for each project: the containers' home directory, and the owner's shell variables."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from ..paths import HomePaths, ensure_private_directory, write_private_file
from ..protocol.shell_env import get_shell_env, is_shell_env_name

_record_lock = threading.Lock()  # containers start in threads, which would share one temporary file


class ProjectState:
    """The directory `projects/<hash>` in a box. `project` is None for the sessions that have no project.

    A container gets only its subdirectories, so it can replace none of them and cannot edit the variables.
    """

    def __init__(self, home: HomePaths, agent_id: str, project: str | None) -> None:
        self._home, self._agent_id, self._project = home, agent_id, project
        name = sha256(os.fsencode(project)).hexdigest()[:12] if project else "default"
        self._directory = home.agents_directory.resolve() / agent_id / "projects" / name

    def ensure_subdirectory(self, name: str) -> Path:
        """Create and return the subdirectory `name`, and record the project for `list_known_projects`."""
        directory = ensure_private_directory(self._directory / name)
        with _record_lock:
            if self._project and not (record_path := self._directory / "path.json").exists():
                write_private_file(record_path, msgspec.json.encode(os.fsencode(self._project)).decode())
        return directory.resolve()

    def save_shell_env(self, shell_env: Mapping[str, str]) -> None:
        """Store the variables of the client that opened the project, which are also the agent's default."""
        shell_env = {name: value for name, value in shell_env.items() if is_shell_env_name(name)}
        if shell_env != self._read_shell_env():
            write_private_file(self._directory / "shell-env.json", msgspec.json.encode(shell_env).decode())
        if self._project:
            ProjectState(self._home, self._agent_id, None).save_shell_env(
                _deactivate_project(shell_env, self._project)
            )

    def load_shell_env(self) -> dict[str, str]:
        """Return the project's variables, else the agent's default, else those of the gateway."""
        return (
            self._read_shell_env()
            or ProjectState(self._home, self._agent_id, None)._read_shell_env()
            or get_shell_env()
        )

    def _read_shell_env(self) -> dict[str, str] | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._directory / "shell-env.json").read_bytes(), type=dict[str, str])
        return None


def list_known_projects(home: HomePaths) -> list[Path]:
    """List the projects that a container of any agent has had write access to."""
    projects = []
    for record_path in home.agents_directory.glob("*/projects/*/path.json"):
        with suppress(OSError, msgspec.DecodeError):
            projects.append(Path(os.fsdecode(msgspec.json.decode(record_path.read_bytes(), type=bytes))))
    return projects


def _deactivate_project(shell_env: dict[str, str], project: str) -> dict[str, str]:
    """Return `shell_env` without its virtual environment, and without PATH entries inside `project`."""
    excluded_roots = list(filter(None, (project, shell_env.get("VIRTUAL_ENV"))))
    directories = [
        directory
        for directory in shell_env.get("PATH", "").split(os.pathsep)
        if not any(Path(directory).is_relative_to(root) for root in excluded_roots)
    ]
    other_variables = {name: value for name, value in shell_env.items() if name != "VIRTUAL_ENV"}
    return other_variables | {"PATH": os.pathsep.join(directories)}
