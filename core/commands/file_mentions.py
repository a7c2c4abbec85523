"""Attaching the text files and directories that the owner named with `@` in a message."""

import asyncio
import os
import re
from collections.abc import Callable
from pathlib import Path

from ...sandbox.worker.env_files import is_env_file_name
from ..boxes.box import Box
from ..boxes.held_text import lists_held_name, may_contain_held_text
from ..boxes.prompt_files import read_text_file
from ..boxes.workspace import open_confined_file
from ..errors import MuntinError
from ..execution.env_secrets import register_env_secrets
from ..execution.secret_masks import Secret, SecretMasker
from ..execution.secrets import load_session_secrets
from ..protocol.events import FileAttachment, FileView, NoticeEvent
from ..sessions.session import Session
from ..text_encoding import decode_text
from ..tools.file_views import build_complete_view
from ..tools.untrusted_paths import mentions_untrusted_directory

MAX_FILE_COUNT = 20
MAX_TOTAL_CHARS = 200_000
MAX_DIRECTORY_ENTRIES = 500
_MAX_FILE_BYTES = 16 << 20
_MAX_MENTION_COUNT = 1000  # a pasted source file can have many decorators
_MENTION_PATTERN = re.compile(r"""(?<![^\s(])@(?:(["'`])([^\n\0]{1,1000}?)\1|((?:\\.|[^\s\\(\0]){1,1000}))""")
_LINE_RANGE_PATTERN = re.compile(r"(.+?)(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_IMAGE_SUFFIX_PATTERN = re.compile(r"(?i)\.(png|jpe?g|gif|webp)$")


async def load_message_files(box: Box, session: Session, text: str) -> tuple[FileAttachment, ...]:
    """Return the files that `text` names in the project or workspace of `session`, with secrets masked.

    A name that matches no file is ordinary text. A file that cannot be attached is reported in the log.
    A file in an untrusted directory, or with a held change, is marked as untrusted. So is a directory
    listing with the name of a held file.
    """
    if "@" not in text:
        return ()
    root = Path(os.path.realpath(session.spec.project or box.workspace))
    secrets = await load_session_secrets(box, session.spec)

    def is_untrusted(path: Path, content: str) -> bool:
        if mentions_untrusted_directory(f"{path}/"):
            return True
        # Listed after the read, so that it includes a change made just before.
        changes = box.context.list_changes()
        if lists_held_name(path, changes, box.workspace, box.context.get_trusted_root()):
            return True
        return may_contain_held_text(content, changes, box.workspace, path=str(path))

    files, problems = await asyncio.to_thread(
        _read_mentioned_files, root, session.metadata.subdirectory, text, secrets, is_untrusted
    )
    if problems:
        await session.append_event(NoticeEvent("\n".join(problems[:MAX_FILE_COUNT]), "warning"))
    return files


def _read_mentioned_files(
    root: Path,
    subdirectory: str,
    text: str,
    secrets: dict[str, Secret],
    is_untrusted: Callable[[Path, str], bool],
) -> tuple[tuple[FileAttachment, ...], list[str]]:
    files: list[FileAttachment] = []
    problems: list[str] = []
    names = dict.fromkeys(
        match[2] or re.sub(r"\\(.)", r"\1", match[3]).rstrip(".,;:!?)")
        for match in _MENTION_PATTERN.finditer(text)
    )
    for name in list(filter(None, names))[:_MAX_MENTION_COUNT]:
        path, line_range = _find_path(root, subdirectory, name), None
        if not path and (line_range := _LINE_RANGE_PATTERN.fullmatch(name)):
            path = _find_path(root, subdirectory, line_range[1])
        if not path or _IMAGE_SUFFIX_PATTERN.search(name):
            continue
        try:
            if len(files) == MAX_FILE_COUNT:
                raise MuntinError(f"a message can have {MAX_FILE_COUNT} files.")
            content, view = _read_masked_text(root, path, secrets)
            if line_range:
                view = None
                first_line, last_line = int(line_range[2]), int(line_range[3] or line_range[2])
                content = "\n".join(content.split("\n")[max(first_line - 1, 0) : last_line])
            if len(content) + sum(len(file.text) for file in files) > MAX_TOTAL_CHARS:
                raise MuntinError(f"a message's files can have {MAX_TOTAL_CHARS:,} characters in all.")
            files.append(FileAttachment(name, content, view, is_untrusted(path, content)))
        except (MuntinError, OSError) as error:
            problems.append(f"@{name} is not attached: {getattr(error, 'strerror', error)}")
    return tuple(files), problems


def _find_path(root: Path, subdirectory: str, name: str) -> Path | None:
    candidates = (base / os.path.expanduser(name) for base in (root, root / subdirectory))  # noqa: PTH111
    return next((Path(os.path.realpath(path)) for path in candidates if os.path.lexists(path)), None)


def _read_masked_text(root: Path, path: Path, secrets: dict[str, Secret]) -> tuple[str, FileView | None]:
    """Return the text of `path`, and a view if it shows the whole file with nothing masked."""
    # The message may be piped or pasted text, which must not be able to name the owner's other files.
    if not path.is_relative_to(root):
        raise MuntinError(f"it is outside {root}.")
    if path.is_dir():
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in path.iterdir())
        omitted_count = len(names) - MAX_DIRECTORY_ENTRIES
        lines = [
            *names[:MAX_DIRECTORY_ENTRIES],
            *([f"[and {omitted_count:,} more]"] if omitted_count > 0 else []),
        ]
        return "\n".join(lines).encode(errors="backslashreplace").decode(), None
    text, problem = read_text_file(root, str(path.relative_to(root)), _MAX_FILE_BYTES)
    if problem:
        raise MuntinError(problem)
    if is_env_file_name(path.name):  # it may be in a directory that the search skips
        register_env_secrets(text.encode(), secrets)
    masked_text = SecretMasker(secrets).mask_text(text)
    with open_confined_file(root, str(path.relative_to(root))) as file:
        data = file.read(_MAX_FILE_BYTES)
    return masked_text, build_complete_view(str(path), data) if decode_text(data) == masked_text else None
