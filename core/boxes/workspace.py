"""The gateway's file access to a workspace. Tools can write there, so its content is untrusted."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..paths import ensure_private_directory, write_private_file
from ..text_encoding import TextEncoding, decode_text, detect_encoding

IGNORED_DIRECTORY_NAMES = frozenset({".git", ".venv", "node_modules", "__pycache__"})  # under skills
_MAX_DETECTION_BYTES = 10_000_000


def seed_workspace(workspace: Path) -> None:
    """Create `workspace` with the default prompt files. An existing directory is not modified."""
    if not workspace.exists():
        for file in Path(__file__).with_name("seeds").iterdir():
            write_private_file(workspace / file.name, file.read_text("utf-8"))
        for name in ("memory", "skills"):
            ensure_private_directory(workspace / name)


def open_confined_file(root: Path, name: str, *, append: bool = False) -> BinaryIO:
    """Open the regular file `name` under `root`.

    Raise `OSError` if a symlink points outside `root`, even one that is created concurrently.
    """
    *parent_names, leaf = _resolve_path_parts(root, name)
    with _open_directory(root, parent_names, create=append) as directory_fd:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND if append else os.O_RDONLY
        file_fd = os.open(leaf, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory_fd)
    if not stat.S_ISREG(os.fstat(file_fd).st_mode):
        os.close(file_fd)
        raise PermissionError(0, "it is not a plain file", name)
    return os.fdopen(file_fd, "ab") if append else os.fdopen(file_fd, "rb")


def remove_confined_entry(root: Path, name: str) -> None:
    """Remove the file or link `name` under `root`. Raise `OSError` if its directory is outside `root`."""
    parent_name, _, leaf = name.rpartition("/")
    with _open_directory(root, _resolve_path_parts(root, parent_name) if parent_name else ()) as directory_fd:
        os.unlink(leaf, dir_fd=directory_fd)


def append_confined_text(root: Path, name: str, text: str) -> None:
    """Append `text` to the file `name` under `root`, in that file's encoding and line endings.

    Raise `OSError`, and append nothing, if the file is binary or its encoding cannot represent `text`.
    """
    data = b""
    with suppress(FileNotFoundError), open_confined_file(root, name) as file:
        data = file.read(min(_MAX_DETECTION_BYTES, os.fstat(file.fileno()).st_size))
    if (encoding := detect_encoding(data)) is None:
        raise OSError(0, "it is not text", name)
    old_text = encoding.decode_bytes(data)
    if old_text.count("\r\n") * 2 > old_text.count("\n"):
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    try:
        appended_data = TextEncoding(encoding.name).encode_text(text)
    except UnicodeEncodeError as error:
        cause = f"it is encoded in {encoding.name}, which has no {text[error.start]!r}; convert it to UTF-8"
        raise OSError(0, cause, name) from None
    with open_confined_file(root, name, append=True) as file:
        file.write(appended_data)


@contextmanager
def _open_directory(root: Path, parts: Sequence[str], create: bool = False) -> Iterator[int]:
    """Yield a descriptor for the directory `parts` under `root`, following no symlink."""
    with ExitStack() as exit_stack:
        directory_fd = os.open(root, os.O_DIRECTORY)
        exit_stack.callback(os.close, directory_fd)
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, 0o700, dir_fd=directory_fd)
            directory_fd = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory_fd)
            exit_stack.callback(os.close, directory_fd)
        yield directory_fd


def _resolve_path_parts(root: Path, name: str) -> tuple[str, ...]:
    """Return the path components from `root` to `name`, with symlinks resolved."""
    if "/" not in name and not os.path.islink(f"{root}/{name}"):  # noqa: PTH114 - faster than Path; runs every turn
        return (name,)
    real_root, target = Path(os.path.realpath(root)), Path(os.path.realpath(root / name))
    if real_root not in target.parents:
        raise PermissionError(0, "it leads out of the workspace", name)
    return target.relative_to(real_root).parts


def read_confined_text(root: Path, name: str, max_bytes: int) -> str:
    """Return up to `max_bytes` of the text file `name` under `root`, or "" if it cannot be read."""
    try:
        with open_confined_file(root, name) as file:
            data = file.read(min(max_bytes, os.fstat(file.fileno()).st_size))
            return decode_text(data)
    except OSError:
        return ""


def is_unmodified_seed(workspace: Path, path: Path) -> bool:
    """Return True if `path` is a default prompt file with its original content."""
    name = str(path.relative_to(workspace))
    original = Path(__file__).with_name("seeds") / name
    return original.is_file() and read_confined_text(workspace, name, 1 << 20) == original.read_text("utf-8")
