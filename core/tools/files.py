"""The base of the file tools, and `read`. Like commands, they act through the environment's worker."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import Field, PrivateAttr

from ...sandbox.worker.frames import MAX_FILE_BYTES
from ..errors import MuntinError
from ..execution.errors import translate_sandbox_errors
from ..execution.mount_plan import format_execution_location
from ..execution.pool import EnvironmentPool
from ..execution.secret_masks import SecretMasker
from ..policy.action import ToolAction
from ..protocol.events import FileView, ImageAttachment
from ..sessions.session import Session
from ..text_encoding import detect_encoding, replace_surrogates
from .base import BaseTool, ToolArguments, ToolContext, ToolOutput
from .file_text import FileText
from .file_views import build_complete_view, compute_digest
from .untrusted_paths import mentions_untrusted_directory
lazy from ...sandbox.worker_client import PathInfo
lazy from ..execution.environment import ExecutionEnvironment
lazy from ..models.image_encoding import InvalidImageError, normalize_image
lazy from .similar_paths import find_similar_path

MAX_READ_LINES = 2000
MAX_READ_BYTES = 28_000  # small enough that a page reaches the model untruncated
MAX_IMAGE_BYTES = MAX_FILE_BYTES  # before scaling
_MAX_HINT_CHARS = 200
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def detect_image_type(data: bytes) -> str | None:
    """Return the media type that the signature of `data` indicates, or None if it is no supported image."""
    return next(
        (media_type for media_type, signature in _IMAGE_SIGNATURES.items() if re.match(signature, data)), None
    )


class PathArguments(ToolArguments):
    path: str = Field(min_length=1, max_length=4096)
    _planned_path: str | None = PrivateAttr(None)  # the resolved path that was authorized


class ReadArguments(PathArguments):
    offset: int = Field(0, ge=0, description="first line, from 1")
    limit: int | None = Field(None, gt=0)
    column: int = Field(0, ge=0)


class FileTool[ArgumentsT: PathArguments](BaseTool[ArgumentsT]):
    """The base of the tools that access one path in the session's environment."""

    def __init__(self, environments: EnvironmentPool) -> None:
        self._environments = environments

    async def prepare_environment(self, context: ToolContext, arguments: ArgumentsT) -> str:
        async with self._environments.acquire_environment(context.session) as environment:
            return environment.worker.label

    @asynccontextmanager
    async def _resolve_path(
        self, session: Session, arguments: ArgumentsT
    ) -> AsyncIterator[tuple[ExecutionEnvironment, PathInfo]]:
        async with self._environments.acquire_environment(session) as environment:
            with translate_sandbox_errors(f"Cannot {self.name} {arguments.path}: "):
                raw_path = arguments.path
                path = os.path.expanduser(raw_path) if f"{raw_path}/".startswith("~/") else raw_path  # noqa: PTH111
                yield (
                    environment,
                    await environment.worker.resolve_path(environment.mount_plan.working_directory / path),
                )


async def load_file(environment: ExecutionEnvironment, path: str) -> tuple[bytes, SecretMasker]:
    """Read up to `MAX_FILE_BYTES` of `path`, and return them with a masker for the current secrets."""
    data = await environment.worker.read_file(path, MAX_FILE_BYTES)
    await environment.refresh_secrets()
    environment.register_file_secrets(Path(path).name, data)
    return data, SecretMasker(environment.secrets)


async def suggest_path(environment: ExecutionEnvironment, raw_path: str) -> str:
    """Return a sentence that names an existing path similar to `raw_path`, or ""."""
    working_directory = environment.mount_plan.working_directory
    path = await find_similar_path(environment.worker, working_directory, raw_path, allow_typos=True)
    return f" Did you mean {format_path(str(path))}?" if path else ""


def format_path(path: str) -> str:
    """Return `path`, quoted and escaped if it has characters that are invisible or combine with others."""
    is_plain = path == path.strip() and path.isprintable() and not re.search("[\u0300-\u036f]", path)
    return path if is_plain else ascii(path)


class ReadTool(FileTool[ReadArguments]):
    """Returns a page of a text file or of a directory listing, or an image."""

    name = "read"
    description = "Read a text file or an image, or list a folder."
    arguments_model = ReadArguments

    async def plan_action(self, context: ToolContext, arguments: ReadArguments) -> ToolAction:
        return ToolAction(
            f"read {arguments.path}", execution_location=format_execution_location(context.session.spec)
        )

    async def run(self, context: ToolContext, arguments: ReadArguments) -> ToolOutput:
        skip_count = max(arguments.offset - 1, 0)
        max_count = min(arguments.limit or MAX_READ_LINES, MAX_READ_LINES)
        async with self._resolve_path(context.session, arguments) as (environment, path_info):
            path = path_info.path
            if path_info.kind == "missing":
                raise MuntinError(
                    f"{format_path(path)} does not exist{'' if environment.on_host else ' in the sandbox'}."
                    + await suggest_path(environment, arguments.path)
                )
            if path_info.kind == "folder":
                listing = await environment.worker.list_directory(path, skip_count, max_count)
                names, has_more = "\n".join(listing.names), skip_count + max_count < listing.total
                return ToolOutput(
                    (names or "[no entries]")
                    + (_format_continuation_hint(skip_count + max_count) if has_more else "")
                )
            is_complete = path_info.size <= MAX_FILE_BYTES
            if is_complete:
                data, masker = await load_file(environment, path)
                if media_type := detect_image_type(data):
                    return await _build_image_output(path, ImageAttachment(media_type, data))
                text, placeholders = await asyncio.to_thread(_decode_file, path, data, masker)
            else:
                text = await _read_window(environment, path_info, skip_count, arguments.column)
        # The history shortens a result that has more characters than the context window has tokens.
        max_bytes = min(MAX_READ_BYTES, (context.session.info.context_window or 1 << 30) - _MAX_HINT_CHARS)
        start = _find_line_offset(text, skip_count if is_complete else 0)
        if start >= len(text):
            return ToolOutput(
                f"[the file has fewer than {skip_count + 1} lines]"
                if text or not is_complete
                else "[empty file]"
            )
        start, end, hint = _select_page(text, start, arguments, max_count, max(max_bytes, _MAX_HINT_CHARS))
        if "\0" in text[start:end]:
            raise MuntinError(f"This part of {path} is not text: it has NUL bytes. Use a command.")
        view = (
            FileView(path, compute_digest(data), start, end if hint else None, placeholders=placeholders)
            if is_complete
            else None
        )
        page = text[start:end].removesuffix("\n") + hint if hint else text[start:end]
        return ToolOutput(page, untrusted=mentions_untrusted_directory(path), file_view=view)


def _decode_file(path: str, data: bytes, masker: SecretMasker) -> tuple[str, tuple[str, ...]]:
    """Return the masked text in `data`, and its placeholders."""
    file = FileText(path, data, masker)
    if file.is_binary and b"\0" in data[:MAX_READ_BYTES]:
        raise MuntinError(
            f"{path} is not text, or a PNG, JPEG, GIF or WebP image. It has {len(data):,} bytes."
        )
    text = file.displayed_text if "\n" in file.text else file.displayed_text.replace("\r", "\n")
    return text, tuple(file.value_by_placeholder)


async def _read_window(
    environment: ExecutionEnvironment, path_info: PathInfo, skip_count: int, column: int
) -> str:
    """Return masked text that starts after `skip_count` lines of a large file, and is longer than a page."""
    encoding = detect_encoding(await environment.worker.read_file(path_info.path, MAX_READ_BYTES))
    window_bytes = 4 * (column + 2 * MAX_READ_BYTES)
    if not encoding or not encoding.is_ascii_compatible or window_bytes > MAX_FILE_BYTES:
        raise MuntinError(
            f"Cannot read {path_info.path}: it is over {MAX_FILE_BYTES >> 20} MB, and is not "
            f"8-bit text in lines of under {MAX_FILE_BYTES >> 22} MB. Use a command."
        )
    data = await environment.worker.read_file(path_info.path, window_bytes, skip_count)
    await environment.refresh_secrets()
    return replace_surrogates(SecretMasker(environment.secrets).mask_text(encoding.decode_bytes(data)))


async def _build_image_output(path: str, image: ImageAttachment) -> ToolOutput:
    try:
        normalized_image = await asyncio.to_thread(normalize_image, image)
    except InvalidImageError as error:
        raise MuntinError(f"Cannot read the image {path}: {error}.") from None
    note = "" if normalized_image is image else "; converted, and scaled down if it was large"
    return ToolOutput(
        f"[{image.media_type}, {len(image.data):,} bytes{note}]",
        images=(normalized_image,),
        file_view=build_complete_view(path, image.data),
    )


def _find_line_offset(text: str, skip_count: int) -> int:
    """Return the offset in `text` after `skip_count` lines, or its length if it has fewer."""
    parts = text.split("\n", min(skip_count, len(text)))
    return len(text) - len(parts[-1]) if len(parts) > skip_count else len(text)


def _select_page(
    text: str, line_start: int, arguments: ReadArguments, max_count: int, max_bytes: int
) -> tuple[int, int, str]:
    """Return the range of the page of `text` whose first line is at `line_start`, and how to read on."""
    line_number, line_end = max(arguments.offset, 1), text.find("\n", line_start)
    start = line_start + max(arguments.column - 1, 0)
    if start > (len(text) if line_end < 0 else line_end):
        raise MuntinError(f"Line {line_number} has fewer than {arguments.column:,} characters.")
    window = text[start : start + max_bytes].encode()[:max_bytes].decode(errors="ignore")
    *lines, remainder = window.split("\n", max_count)
    end = start + len(window)
    if end == len(text) and (len(lines) < max_count or not remainder):
        return start, end, ""
    if lines:
        return start, end - len(remainder), _format_continuation_hint(line_number - 1 + len(lines))
    return (
        start,
        end,
        f"\n[line {line_number} is cut: continue with offset={line_number}, column={end - line_start + 1}]",
    )


def _format_continuation_hint(returned_count: int) -> str:
    return f"\n[more: continue with offset={returned_count + 1}]"
