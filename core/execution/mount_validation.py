"""Rejection of the directories that must never be mounted."""

import os
import pwd
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...sandbox.runtime import get_runtime_directory
from ..errors import MuntinError
from ..paths import HomePaths

_CREDENTIAL_DIRECTORIES = (".ssh", ".gnupg", ".aws", ".azure", ".kube", ".config/gcloud", ".config/gh")
# A toolchain mount must not contain these, wherever a symlink has moved them.
_CREDENTIAL_PATHS = (
    ".cargo/credentials.toml",
    ".config",
    ".docker/config.json",
    ".git-credentials",
    ".local/share",
    ".netrc",
    ".npmrc",
    ".pypirc",
)


def get_image_store_path(home: HomePaths) -> Path:
    return home.data_directory / "images"


def validate_project_directory(home: HomePaths, directory: str | Path, agent_id: str | None = None) -> Path:
    """Apply `validate_mount_path` to `directory`, which must be an existing directory."""
    resolved_path = _resolve_path(directory)
    if not os.path.isdir(resolved_path):  # noqa: PTH112 - never raises, unlike Path.is_dir
        raise MuntinError(f"{directory} is not a directory.")
    return validate_mount_path(home, resolved_path, agent_id)


def validate_mount_path(home: HomePaths, path: str | Path, agent_id: str | None) -> Path:
    """Return `path` with its symlinks resolved. Raise `MuntinError` if it exposes a protected path.

    Inside the boxes, only the workspace of `agent_id` is allowed.
    """
    resolved_path = _resolve_path(path)
    if denial_reason := _find_denial_reason(home, resolved_path, agent_id):
        hint = _format_subdirectory_hint(home, resolved_path, agent_id)
        raise MuntinError(f"Tools may not see {resolved_path}: {denial_reason}. {hint}")
    return resolved_path


def build_toolchain_filter(home: HomePaths) -> Callable[[Path], bool]:
    """Return a predicate for the symlink-free paths that may be mounted without the config naming them."""
    protected_paths = [
        *(
            (path, includes_descendants)
            for path, _, includes_descendants in _iter_protected_paths(home, None)
        ),
        *((Path("~", name), True) for name in _CREDENTIAL_DIRECTORIES),
        *((Path("~", name), False) for name in _CREDENTIAL_PATHS),
    ]
    prefixes = [
        (f"{_resolve_path(path)}/", includes_descendants) for path, includes_descendants in protected_paths
    ]

    def is_mountable(path: Path) -> bool:
        candidate = f"{path}/".replace("//", "/")
        return os.access(path, os.R_OK) and not any(
            prefix.startswith(candidate) or (includes_descendants and candidate.startswith(prefix))
            for prefix, includes_descendants in prefixes
        )

    return is_mountable


def _find_denial_reason(home: HomePaths, path: Path, agent_id: str | None) -> str | None:
    is_in_agent_workspace = agent_id is not None and path.is_relative_to(
        _resolve_path(home.agents_directory / agent_id / "workspace")
    )
    for protected_path, description, includes_descendants in _iter_protected_paths(home, agent_id):
        protected_path = _resolve_path(protected_path)
        if protected_path.is_relative_to(path):
            return f"it {'is' if protected_path == path else 'contains'} {description}"
        if includes_descendants and not is_in_agent_workspace and path.is_relative_to(protected_path):
            return f"it is inside {description}"
    return None


def _iter_protected_paths(home: HomePaths, agent_id: str | None) -> Iterator[tuple[Path, str, bool]]:
    """Yield `(path, description, includes_descendants)` for each path that no mount may contain."""
    uid = os.geteuid()
    yield Path("~"), "your home directory", False
    with suppress(KeyError):
        yield Path(pwd.getpwuid(uid).pw_dir), "your home directory", False
    yield home.config_directory, "muntin's config", False
    yield home.config_file, "muntin's config", False
    yield home.database_file, "muntin's databases", False
    yield home.log_file, "muntin's state", False
    yield home.run_directory, "the gateway's socket", True
    yield home.data_directory / "channels", "the channels' tokens", True
    yield get_image_store_path(home), "muntin's images", True
    for box_directory in home.agents_directory.glob("*/"):
        entry_names = (
            ("", "state", "box.db")
            if box_directory.name == agent_id
            else ("", "state", "box.db", "workspace")
        )
        for entry_name in entry_names:
            yield box_directory / entry_name, f"the box of the agent {box_directory.name}", True
    yield home.agents_directory, "the agents' boxes", True
    for socket_path in (
        get_runtime_directory(),
        f"/run/user/{uid}/podman",
        "/run/podman",
        "/run/docker.sock",
    ):
        yield Path(socket_path), "a container engine's socket", True
    if runtime_directory := os.environ.get("XDG_RUNTIME_DIR"):
        yield Path(runtime_directory, "podman"), "a container engine's socket", True
    for system_path in ("/proc", "/sys", "/dev"):
        yield Path(system_path), f"the system's {system_path}", system_path != "/dev"


def _format_subdirectory_hint(home: HomePaths, path: Path, agent_id: str | None) -> str:
    with suppress(OSError):
        for child in sorted(islice(path.iterdir(), 200)):
            if (
                not child.name.startswith(".")
                and child.is_dir()
                and not _find_denial_reason(home, _resolve_path(child), agent_id)
            ):
                return f"Use a subdirectory, such as {child}."
    return "Use a subdirectory that contains only the project, or another directory."


def _resolve_path(path: str | Path) -> Path:
    try:
        return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - Path.expanduser can raise
    except ValueError:
        raise MuntinError(f"{str(path)!r} is not a path.") from None
