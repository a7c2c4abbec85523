"""Conversion of inbound files to images, saved files or inline text."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..boxes.box import Box
from ..errors import MuntinError
from ..paths import HomePaths
from ..protocol.events import ImageAttachment, UserMessageEvent
from ..sessions.session import Session
from ..tools.files import MAX_IMAGE_BYTES, MAX_READ_BYTES, detect_image_type
from ..tools.inbox_files import can_receive_files, save_inbox_file
from .adapter import MAX_FILE_BYTES, ChannelAdapter, ChannelRejectedError, InboundFile

MAX_FILES_PER_MESSAGE = 10


async def attach_files(
    message: UserMessageEvent,
    files: Sequence[InboundFile],
    adapter: ChannelAdapter,
    session: Session,
    home: HomePaths,
    box: Box,
) -> UserMessageEvent:
    """Download `files` through `adapter` and return `message` with them attached.

    If a file cannot be attached, its name and the reason are appended to the text instead.
    """
    for file_number, file in enumerate(files, 1):
        file_name = re.sub(r"[^\w.-]+", "_", file.name)[-50:]
        try:
            if file_number > MAX_FILES_PER_MESSAGE:
                raise ChannelRejectedError(f"a message may have {MAX_FILES_PER_MESSAGE} files")
            if file.size > MAX_FILE_BYTES or len(data := await adapter.fetch_file(file)) > MAX_FILE_BYTES:
                raise ChannelRejectedError(f"it is over {MAX_FILE_BYTES >> 20} MB")
            message = await _attach_file(message, file_name, data, session, home, box)
        except (MuntinError, OSError) as error:
            message = _append_text(message, f"[{file_name} was attached, but is not here: {error}]")
    return message


async def _attach_file(
    message: UserMessageEvent, file_name: str, data: bytes, session: Session, home: HomePaths, box: Box
) -> UserMessageEvent:
    if (media_type := detect_image_type(data)) and len(data) <= MAX_IMAGE_BYTES:
        return _append_text(
            replace(message, images=(*message.images, ImageAttachment(media_type, data))), f"[{file_name}]"
        )
    if can_receive_files(session, message):
        path = await save_inbox_file(home, box, session, message, file_name, data)
        return _append_text(message, f"[attached: {path}]")
    if len(data) <= MAX_READ_BYTES and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return _append_text(
                replace(message, untrusted=True), f"[{file_name}]\n{data.decode('utf-8-sig')}"
            )
    raise ChannelRejectedError("this chat takes only pictures and short text files")


def _append_text(message: UserMessageEvent, suffix: str) -> UserMessageEvent:
    return replace(message, text=f"{message.text}\n{suffix}".lstrip())
