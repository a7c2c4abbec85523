"""Attaching the images whose paths the owner wrote in a message."""

import asyncio
import mimetypes
import os
from collections.abc import Mapping
from pathlib import Path

from ..boxes.workspace import open_confined_file
from ..errors import UsageError
from ..models.images import MAX_NEW_IMAGES
from ..protocol.events import ImageAttachment, NoticeEvent
from ..protocol.image_paths import MAX_IMAGE_FILE_BYTES, find_image_paths
from ..sessions.session import Session
lazy from ..models.image_encoding import InvalidImageError, normalize_image


async def load_message_images(
    session: Session, root: Path, text: str, client_images: Mapping[str, bytes]
) -> tuple[ImageAttachment, ...]:
    """Return the images that `text` names, with relative paths under `root`.

    `client_images` has a remote client's files by path. They take precedence, except that a relative path
    that exists under `root` is that file, because `@` completion offers it.

    A file that cannot be attached raises `UsageError` if it exists and has an `@`. Otherwise it is reported
    in the transcript of `session`, unless it is only a relative name that matches no file.
    """
    if not (raw_paths := find_image_paths(text)):
        return ()
    images, problems = await asyncio.to_thread(
        _read_named_images, root, session.metadata.subdirectory, raw_paths, client_images
    )
    if problems:
        await session.append_event(NoticeEvent("\n".join(problems[:MAX_NEW_IMAGES]), "warning"))
    return images


def _read_named_images(
    root: Path, subdirectory: str, raw_paths: dict[str, bool], client_images: Mapping[str, bytes]
) -> tuple[tuple[ImageAttachment, ...], list[str]]:
    images_by_path: dict[Path | str, ImageAttachment] = {}
    problems = []
    for raw_path, is_mention in raw_paths.items():
        is_absolute = raw_path.startswith(("/", "~/"))
        is_client_path = is_absolute and raw_path in client_images
        path = None if is_client_path else _find_path(root, subdirectory, raw_path)
        if not path and raw_path not in client_images:
            if is_mention or is_absolute:
                problems.append(f"Cannot attach {raw_path}: there is no such file.")
            continue
        try:
            data = _read_file(root, path) if path else client_images[raw_path]
            images_by_path[path or raw_path] = _decode_image(raw_path, data)
        except (OSError, InvalidImageError) as error:
            problems.append(f"Cannot attach {raw_path}: {getattr(error, 'strerror', error)}.")
            if is_mention:
                raise UsageError(problems[-1]) from None
        if len(images_by_path) > MAX_NEW_IMAGES:
            raise UsageError(f"The message names too many images: the limit is {MAX_NEW_IMAGES}.")
    return tuple(images_by_path.values()), problems


def _find_path(root: Path, subdirectory: str, raw_path: str) -> Path | None:
    expanded_path = os.path.expanduser(raw_path)  # noqa: PTH111 - never raises
    candidates = (Path(os.path.normpath(base / expanded_path)) for base in (root, root / subdirectory))
    return next(filter(os.path.lexists, candidates), None)


def _read_file(root: Path, path: Path) -> bytes:
    """Read `path`. A sandbox may have written a symlink, so none is followed out of `root`."""
    confining_directory = root if path.is_relative_to(root) else path.parent
    with open_confined_file(confining_directory, str(path.relative_to(confining_directory))) as file:
        return file.read(MAX_IMAGE_FILE_BYTES + 1)


def _decode_image(raw_path: str, data: bytes) -> ImageAttachment:
    if len(data) > MAX_IMAGE_FILE_BYTES:
        raise InvalidImageError(f"it is over {MAX_IMAGE_FILE_BYTES:,} bytes")
    return normalize_image(ImageAttachment(mimetypes.guess_file_type(raw_path)[0] or "", data))
