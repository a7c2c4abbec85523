"""The WhatsApp channel."""

import asyncio
import socket
import sys
from collections.abc import Sequence
from ctypes.util import find_library
from importlib.util import find_spec
from itertools import count
from typing import Literal, NoReturn

import msgspec
from msgspec import Struct

from ...paths import ensure_private_directory
from ...protocol.wire import encode_frame
from ...storage.database import STORAGE_RETRY_SECONDS
from ..adapter import (
    MAX_FILE_BYTES,
    AdapterListener,
    AdapterSettings,
    AdapterStatus,
    ChannelAdapter,
    ChannelRejectedError,
    ChannelUnavailableError,
    InboundFile,
    InboundMessage,
)
from ..markdown import StyledSpan, render_with_markers
from ..message_spool import MessageSpool

DEVICE_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.whatsapp_device")
SPOOL_DIRECTORY_NAME = "spool"
MAX_LINE_BYTES = 2 * MAX_FILE_BYTES
REQUEST_TIMEOUT_SECONDS = 90
QR_CODE_TIMEOUT_SECONDS = 90  # WhatsApp issues a limited number of codes, each valid for up to 60 s


class DeviceRequest(Struct, frozen=True):
    id: int
    operation: Literal["send", "fetch"]
    target: str  # a chat id, or a file handle
    text: str = ""


class DeviceResponse(Struct, frozen=True, tag=True):
    id: int
    data: bytes = b""
    error: str | None = None


class SpoolChanged(Struct, frozen=True, tag=True):
    """The device has added a message to the `MessageSpool`."""


type DeviceEvent = InboundMessage | AdapterStatus | SpoolChanged


class WhatsAppAdapter(ChannelAdapter):
    """A linked device of a personal WhatsApp account.

    The device runs in a subprocess, because its Go library cannot be unloaded and can panic.
    """

    def __init__(self, settings: AdapterSettings) -> None:
        if not find_spec("neonize"):
            raise ChannelRejectedError(
                f"it needs an extra. In muntin's clone, run: {sys.executable} -m pip install -e '.[whatsapp]'"
            )
        if not find_library("magic"):
            raise ChannelRejectedError("it needs libmagic, which Debian calls libmagic1")
        self._account_directory = ensure_private_directory(settings.account_directory)
        self._writer: asyncio.StreamWriter | None = None
        self._request_ids = count()
        self._pending_requests: dict[int, asyncio.Future[DeviceResponse]] = {}
        self._unstored_messages: list[InboundMessage] = []

    async def listen_for_messages(self, listener: AdapterListener) -> NoReturn:
        local_socket, child_socket = socket.socketpair()
        reader, self._writer = await asyncio.open_unix_connection(sock=local_socket, limit=MAX_LINE_BYTES)
        with child_socket:
            device_process = await asyncio.create_subprocess_exec(
                *DEVICE_COMMAND, stdin=child_socket.fileno(), cwd=self._account_directory
            )
        events: asyncio.Queue[DeviceEvent] = asyncio.Queue()
        reader_task = asyncio.create_task(self._read_frames(reader, events))
        timeout_seconds, retry_timer = None, None
        try:
            while True:
                try:
                    event = await asyncio.wait_for(events.get(), timeout_seconds)
                except TimeoutError:
                    raise ChannelRejectedError("nobody scanned the QR code") from None
                timeout_seconds = (
                    QR_CODE_TIMEOUT_SECONDS
                    if isinstance(event, AdapterStatus) and event.state == "pairing"
                    else None
                )
                if isinstance(event, InboundMessage):
                    self._unstored_messages.append(event)
                elif isinstance(event, SpoolChanged):
                    pass
                elif event.state == "failed":
                    raise ChannelRejectedError(event.detail)
                elif event.state == "retrying":
                    raise ChannelUnavailableError(event.detail)
                else:
                    await listener.report_status(event)
                if retry_timer:
                    retry_timer.cancel()
                if not await self._store_messages(listener):
                    retry_timer = asyncio.get_running_loop().call_later(
                        STORAGE_RETRY_SECONDS, events.put_nowait, SpoolChanged()
                    )
        finally:
            if retry_timer:
                retry_timer.cancel()
            reader_task.cancel()
            await self.close()
            if device_process.returncode is None:
                device_process.kill()
            await device_process.wait()

    async def _store_messages(self, listener: AdapterListener) -> bool:
        """Pass each unstored message to `listener`, and return whether all of them are now stored."""
        is_spool_empty = True
        for path, message in MessageSpool(self._account_directory / SPOOL_DIRECTORY_NAME).load_messages():
            if await listener.receive_message(message):
                path.unlink()
            else:
                is_spool_empty = False
        self._unstored_messages = [
            message for message in self._unstored_messages if not await listener.receive_message(message)
        ]
        return is_spool_empty and not self._unstored_messages

    async def _read_frames(self, reader: asyncio.StreamReader, events: asyncio.Queue[DeviceEvent]) -> None:
        try:
            async for line in reader:
                frame = msgspec.json.decode(
                    line, type=InboundMessage | AdapterStatus | DeviceResponse | SpoolChanged
                )
                if not isinstance(frame, DeviceResponse):
                    events.put_nowait(frame)
                elif response_future := self._pending_requests.pop(frame.id, None):
                    response_future.set_result(frame)
        finally:
            events.put_nowait(AdapterStatus("retrying", "the linked device stopped; see the gateway's log"))

    async def _send_request(self, operation: Literal["send", "fetch"], target: str, text: str = "") -> bytes:
        if self._writer is None:
            raise ChannelUnavailableError("not connected")
        request_id = next(self._request_ids)
        response_future = self._pending_requests[request_id] = asyncio.get_running_loop().create_future()
        self._writer.write(encode_frame(DeviceRequest(request_id, operation, target, text)))
        await asyncio.wait([response_future], timeout=REQUEST_TIMEOUT_SECONDS)
        response = (
            response_future.result()
            if response_future.done()
            else DeviceResponse(request_id, error="WhatsApp did not answer")
        )
        if response.error is not None:
            raise ChannelUnavailableError(response.error)
        return response.data

    async def send_message(self, chat_id: str, thread_id: str | None, spans: Sequence[StyledSpan]) -> None:
        await self._send_request("send", chat_id, render_with_markers(spans))

    async def fetch_file(self, file: InboundFile) -> bytes:
        return await self._send_request("fetch", file.handle)

    async def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
        while self._pending_requests:
            request_id, response_future = self._pending_requests.popitem()
            response_future.set_result(DeviceResponse(request_id, error="not connected"))
