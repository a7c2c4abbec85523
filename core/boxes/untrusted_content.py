"""Detection of untrusted files' text in a tool's output, whichever command printed it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from .context_snapshot import MAX_CHANGE_BYTES, UNTRUSTED_DIRECTORY
from .inbox_paths import UNTRUSTED_INBOX_DIRECTORY
from .workspace import open_confined_file, read_confined_text

MIN_DISTINCTIVE_LINE_CHARS = 8
_MIN_FRAGMENT_CHARS = 12
_WINDOW_CHARS = 24
_WINDOW_STRIDE = 8
_MIN_DISTINCT_CHARS = 5  # excludes padding and horizontal rules
_MAX_FRAGMENT_SEARCH_CHARS = 1_000_000_000  # the fragment count times the source length
_BINARY_DETECTION_BYTES = 1024


def split_stripped_lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n")} - {""}


def has_shared_text(output: str, source_lines: Collection[str]) -> bool:
    """Return whether `output` has one of `source_lines`, or a distinctive substring of one.

    Return True also if the search would exceed `_MAX_FRAGMENT_SEARCH_CHARS`.
    """
    if not source_lines:
        return False
    output_lines = {line for line in split_stripped_lines(output) if len(set(line)) >= _MIN_DISTINCT_CHARS}
    if any(len(line) >= MIN_DISTINCTIVE_LINE_CHARS and line in output_lines for line in source_lines):
        return True
    source = "\n".join(source_lines)
    # The windows find every shared substring of at least `_WINDOW_CHARS + _WINDOW_STRIDE` characters.
    fragments = [
        line for line in output_lines if _MIN_FRAGMENT_CHARS <= len(line) < _WINDOW_CHARS + _WINDOW_STRIDE
    ]
    if len(fragments) * len(source) > _MAX_FRAGMENT_SEARCH_CHARS or any(line in source for line in fragments):
        return True
    output_windows = {window for line in output_lines for window in _iter_windows(line, 1)}
    return any(
        window in output_windows and len(set(window)) >= _MIN_DISTINCT_CHARS
        for line in source_lines
        for window in _iter_windows(line, _WINDOW_STRIDE)
    )


def read_untrusted_lines(root: Path, trusted_root: Path) -> set[str]:
    """Return the lines of the text files in the untrusted directories under `root`.

    A rejected version of a context file contributes only the lines that its file in `trusted_root` lacks.
    """
    lines: set[str] = set()
    for directory in (UNTRUSTED_DIRECTORY, UNTRUSTED_INBOX_DIRECTORY):
        for path in (root / directory).rglob("*"):
            name = str(path.relative_to(root))
            if not _is_text_file(root, name):
                continue
            file_lines = split_stripped_lines(read_confined_text(root, name, MAX_CHANGE_BYTES))
            if name.startswith(f"{UNTRUSTED_DIRECTORY}rejected-"):
                original_name = name.removeprefix(UNTRUSTED_DIRECTORY).partition("/")[2]
                trusted_text = read_confined_text(trusted_root, original_name, MAX_CHANGE_BYTES)
                file_lines -= split_stripped_lines(trusted_text)
            lines |= file_lines
    return lines


def _is_text_file(root: Path, name: str) -> bool:
    try:
        with open_confined_file(root, name) as file:
            head = file.read(_BINARY_DETECTION_BYTES)
    except OSError:
        return False
    return b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff"))  # UTF-16 byte order marks


def _iter_windows(line: str, stride: int) -> Iterator[str]:
    return (line[index : index + _WINDOW_CHARS] for index in range(0, len(line) - _WINDOW_CHARS + 1, stride))
