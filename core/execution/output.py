"""Masking, rendering and size limits for a command's output, applied before the model sees it."""

import re

from .secret_masks import SecretMasker, SecretsByName
from .terminal_text import render_terminal_text

MAX_OUTPUT_BYTES = 2_000_000
_RENDER_BATCH_BYTES = 200_000
_MAX_RENDERED_BYTES = 30_000_000  # between two drains, which bounds the gateway's CPU time
_CURSOR_CONTROL_PATTERN = re.compile(rb"[\x08\x1b]|\r(?!\n)")

# CI is not set, because it changes what package managers and build tools do, and not only how they print.
NON_INTERACTIVE_ENV = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "EDITOR": "false",
    "GIT_EDITOR": "true",  # accepts the default message of a merge or rebase
    "GIT_TERMINAL_PROMPT": "0",
    "GH_PROMPT_DISABLED": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "CARGO_TERM_PROGRESS_WHEN": "never",
    "NPM_CONFIG_PROGRESS": "false",
    "PIP_PROGRESS_BAR": "off",
    "UV_NO_PROGRESS": "1",
}


class BoundedOutputBuffer:
    """Retains the head and tail of what a terminal would have left of a stream.

    It masks first, so that truncation never splits a secret. Secrets that are added to `secrets` while the
    stream runs are masked when it is read.
    """

    def __init__(self, secrets: SecretsByName) -> None:
        self._secrets = secrets
        self._masker = SecretMasker(secrets)
        self._unrendered, self._head, self._tail = bytearray(), bytearray(), bytearray()
        self._total_bytes = self._rendered_bytes = 0

    def append_chunk(self, data: bytes, final: bool = False) -> bytes:
        """Buffer `data`, and return its masked form."""
        data = self._masker.mask_chunk(data, final)
        self._unrendered += data
        if len(self._unrendered) >= _RENDER_BATCH_BYTES:
            self._render_batch()
        return data

    def get_text(self) -> str:
        """Return the text buffered since the last `drain_text`."""
        omitted_bytes = self._total_bytes - len(self._head) - len(self._tail)
        marker = f"\n[{omitted_bytes:,} bytes left out]\n".encode() if omitted_bytes else b""
        output = self._head + marker + self._tail + _render_bytes(self._unrendered)
        # Also masks a secret that escape sequences had split.
        return SecretMasker(self._secrets).mask_bytes(bytes(output)).decode(errors="replace")

    def drain_text(self, final: bool = True) -> str:
        """Return and discard the buffered text. `final` means that the stream has ended."""
        self.append_chunk(b"", final)
        self._retain_bytes(_render_bytes(self._unrendered))
        self._unrendered.clear()
        text = self.get_text()
        self._head, self._tail = bytearray(), bytearray()
        self._total_bytes = self._rendered_bytes = 0
        return text

    def _render_batch(self) -> None:
        """Retain the complete lines of `_unrendered`, and reduce its last line to what is visible."""
        data = bytes(self._unrendered)
        self._unrendered.clear()
        if self._rendered_bytes > _MAX_RENDERED_BYTES:
            self._retain_bytes(data)
            return
        self._rendered_bytes += len(data)
        lines, newline, last_line = data.rpartition(b"\n")
        self._retain_bytes(_render_bytes(lines + newline))
        redraws, carriage_return, remainder = last_line.rpartition(b"\r")
        last_line = _render_bytes(redraws) + carriage_return + remainder
        if len(last_line) < _RENDER_BATCH_BYTES // 2:
            self._unrendered += last_line
        else:
            self._retain_bytes(last_line)

    def _retain_bytes(self, data: bytes) -> None:
        half_limit_bytes = MAX_OUTPUT_BYTES // 2
        free_head_bytes = half_limit_bytes - len(self._head)
        self._total_bytes += len(data)
        self._head += data[:free_head_bytes]
        self._tail += data[free_head_bytes:]
        del self._tail[:-half_limit_bytes]


def _render_bytes(data: bytes | bytearray) -> bytes:
    if b"\0" in data or not _CURSOR_CONTROL_PATTERN.search(data):
        return bytes(data)
    return render_terminal_text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
