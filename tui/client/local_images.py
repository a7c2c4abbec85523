"""Reading the images that a message names on this machine, for a gateway on another."""

import mimetypes
import os
from collections.abc import Mapping
from pathlib import Path

from ...core.errors import MuntinError
from ...core.models.image_encoding import InvalidImageError, normalize_image
from ...core.protocol.events import ImageAttachment
from ...core.protocol.image_paths import MAX_IMAGE_FILE_BYTES
from ...core.protocol.wire import MAX_REQUEST_BYTES

MAX_TOTAL_BYTES = MAX_REQUEST_BYTES // 2  # leaves room for base64 and the message's text


def read_local_images(raw_paths: Mapping[str, bool]) -> dict[str, bytes]:
    """Return the scaled image of each of `raw_paths`, from `find_image_paths`, that this machine has.

    An unusable file raises `MuntinError` if it has an `@`. Otherwise it is empty, and the gateway reports it.
    """
    images: dict[str, bytes] = {}
    for raw_path, is_mention in raw_paths.items():
        path = Path(os.path.expanduser(raw_path))  # noqa: PTH111 - never raises
        if not path.is_file():
            continue
        try:
            images[raw_path] = _read_scaled_image(path)
        except (OSError, InvalidImageError) as error:
            if is_mention:
                raise MuntinError(f"Cannot attach {raw_path}: {getattr(error, 'strerror', error)}.") from None
            images[raw_path] = b""
        if sum(map(len, images.values())) > MAX_TOTAL_BYTES:
            raise MuntinError(f"Cannot attach {raw_path}: the images total over {MAX_TOTAL_BYTES:,} bytes.")
    return images


def _read_scaled_image(path: Path) -> bytes:
    if path.stat().st_size > MAX_IMAGE_FILE_BYTES:
        raise InvalidImageError(f"it is over {MAX_IMAGE_FILE_BYTES:,} bytes")
    return normalize_image(ImageAttachment(mimetypes.guess_file_type(path)[0] or "", path.read_bytes())).data
