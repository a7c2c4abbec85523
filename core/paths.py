"""The paths of an installation, and helpers for private and user-edited files."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
lazy import shutil

lazy from platformdirs.unix import Unix

from .errors import MuntinError

MAX_USER_FILE_BYTES = 50_000_000


class HomePaths(NamedTuple):
    """One installation's directories: the XDG directories by default, or `MUNTIN_HOME` for all three."""

    config_directory: Path
    data_directory: Path
    state_directory: Path

    @classmethod
    def from_directory(cls, directory: Path) -> HomePaths:
        directory = directory.expanduser().resolve()
        return cls(directory, directory, directory)

    @classmethod
    def from_env(cls) -> HomePaths:
        if directory := os.environ.get("MUNTIN_HOME"):
            return cls.from_directory(Path(directory))
        xdg = Unix("muntin")
        return cls(
            xdg.user_config_path.resolve(), xdg.user_data_path.resolve(), xdg.user_state_path.resolve()
        )

    @property
    def config_file(self) -> Path:
        return self.config_directory / "muntin.toml"

    @property
    def themes_directory(self) -> Path:
        return self.config_directory / "themes"

    @property
    def agents_directory(self) -> Path:
        return self.data_directory / "agents"

    @property
    def database_file(self) -> Path:
        return self.data_directory / "gateway.db"

    @property
    def run_directory(self) -> Path:
        """The directory for sockets and locks. It is not `XDG_RUNTIME_DIR`, which is deleted at logout."""
        return self.state_directory / "run"

    @property
    def socket_path(self) -> Path:
        return self.run_directory / "gateway.sock"

    @property
    def lock_file(self) -> Path:
        return self.run_directory / "gateway.lock"

    @property
    def log_file(self) -> Path:
        return self.state_directory / "gateway.log"


def find_repository_root(directory: Path) -> Path | None:
    """Return the user's own git work tree that contains `directory`, unless it is or contains their home."""
    home_directory = Path(os.path.realpath(Path.home()))
    for candidate in (directory, *directory.parents):
        if home_directory.is_relative_to(candidate):
            break
        with suppress(OSError):
            git_entry = candidate / ".git"
            if _is_work_tree_pointer(git_entry) or (git_entry / "HEAD").is_file():
                return candidate if os.geteuid() in (0, git_entry.stat().st_uid) else None
    return None


def _is_work_tree_pointer(git_entry: Path) -> bool:
    """Return whether `git_entry` is a `.git` file, but not a submodule's: git needs its superproject."""
    if not git_entry.is_file():
        return False
    with git_entry.open("rb") as file:
        parent_names = file.read(5000).split(b"/")[:-1]
    return b"modules" not in parent_names or parent_names[-1] == b"worktrees"


def ensure_private_directory(path: Path) -> Path:
    """Create the directory `path` and its missing parents with mode 0700, and return `path`."""
    if not path.is_dir():
        ensure_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def delete_directory(directory: Path) -> None:
    """Delete `directory` recursively, including subdirectories that lack permissions, as Go's caches do."""
    for _, directory_names, _, directory_fd in os.fwalk(directory):
        os.fchmod(directory_fd, 0o700)
        for name in directory_names:
            # Restore the access that `fwalk` needs to descend. A symlink's mode is always 0777.
            if os.lstat(name, dir_fd=directory_fd).st_mode & 0o500 != 0o500:
                os.chmod(name, 0o700, dir_fd=directory_fd, follow_symlinks=False)
    shutil.rmtree(directory)


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` with `text` atomically, with mode 0600."""
    temporary_path = ensure_private_directory(path.parent) / f".{path.name}.{os.getpid()}"
    with open(temporary_path, "w", encoding="utf-8", newline="", opener=_open_private) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def _open_private(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o600)


def read_user_file(path: Path) -> str:
    """Read the user-edited UTF-8 file at `path`, or return "" if it does not exist."""
    try:
        if path.stat().st_size > MAX_USER_FILE_BYTES:
            raise MuntinError(f"{path} is too large to read: it is over {MAX_USER_FILE_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise MuntinError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise MuntinError(f"Cannot read {path}: {error.strerror}.") from None
