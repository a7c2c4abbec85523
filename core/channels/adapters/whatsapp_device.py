"""The linked device's subprocess. It exchanges JSON lines with the gateway over the socket on stdin."""

import asyncio
import os
import socket
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from neonize.aioze import events
from neonize.aioze.client import NewAClient
from neonize.exc import GetJIDFromStoreError
from neonize.proto.Neonize_pb2 import JID, Device
from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import ContextInfo, Message

from ...protocol.wire import encode_frame
from ..adapter import MAX_FILE_BYTES, AdapterStatus, InboundFile, InboundMessage
from ..message_spool import MessageSpool
from .whatsapp import MAX_LINE_BYTES, SPOOL_DIRECTORY_NAME, DeviceRequest, DeviceResponse, SpoolChanged

PHONE_JID_SERVER = "s.whatsapp.net"
_DEFAULT_MEDIA_FILE_NAMES = {
    "imageMessage": "photo.jpg",
    "documentMessage": "file",
    "audioMessage": "voice.ogg",
    "videoMessage": "video.mp4",
}
_STATUS_BY_DISCONNECT_EVENT = {
    events.DisconnectedEv: AdapterStatus("connecting", "the connection dropped"),  # the library reconnects
    events.ConnectFailureEv: AdapterStatus("retrying", "WhatsApp did not accept the connection"),
    events.LoggedOutEv: AdapterStatus("failed", "the device was unlinked on the phone"),
    events.StreamReplacedEv: AdapterStatus("failed", "another program has connected as this device"),
    events.TemporaryBanEv: AdapterStatus("failed", "WhatsApp has banned this number for a while"),
    events.ClientOutdatedEv: AdapterStatus(
        "failed", "WhatsApp no longer accepts this version. Upgrade muntin"
    ),
}


class LinkedDevice:
    """Translates between the WhatsApp client and the gateway.

    It does not subscribe to history sync, so it receives no message from before it was linked.
    """

    def __init__(self, client: NewAClient, gateway_writer: asyncio.StreamWriter) -> None:
        self._client = client
        self._gateway_writer = gateway_writer
        self._event_lock = asyncio.Lock()
        self._spool = MessageSpool(Path.cwd() / SPOOL_DIRECTORY_NAME)
        client.qr(self._on_qr_code)
        client.event(events.ConnectedEv)(self._on_connect)
        client.event(events.MessageEv)(self._on_message)
        for event_type, status in _STATUS_BY_DISCONNECT_EVENT.items():
            client.event(event_type)(partial(self._on_disconnect, status))

    def _send_frame(self, frame: InboundMessage | AdapterStatus | DeviceResponse | SpoolChanged) -> None:
        self._gateway_writer.write(encode_frame(frame))

    async def connect_client(self) -> None:
        try:
            await (await self._client.connect())
        except Exception as error:
            self._send_frame(AdapterStatus("retrying", str(error)))

    async def _on_qr_code(self, _: NewAClient, code: bytes) -> None:
        self._send_frame(AdapterStatus("pairing", code.decode()))

    async def _on_disconnect(self, status: AdapterStatus, *_: object) -> None:
        async with self._event_lock:
            self._send_frame(status)

    async def _on_connect(self, *_: object) -> None:
        async with self._event_lock:
            phone_number = f"+{(await self._client.get_me()).JID.User}"
            self._send_frame(AdapterStatus("connected", phone_number, self_chat_id=phone_number))

    async def _on_message(self, _: NewAClient, event: events.MessageEv) -> None:
        async with self._event_lock:
            if message := await self._parse_message(event, await self._client.get_me()):
                try:
                    self._spool.append_message(message)
                except OSError:  # the disk may be full, so the gateway keeps the message in memory
                    self._send_frame(message)
                else:
                    self._send_frame(SpoolChanged())

    async def _parse_message(self, event: events.MessageEv, local_device: Device) -> InboundMessage | None:
        source, body = event.Info.MessageSource, event.Message
        local_jids = {_format_jid(local_device.JID), _format_jid(local_device.LID)}
        if (
            event.HasField("SourceWebMsg")
            or event.IsEdit
            or source.Chat.Server not in (PHONE_JID_SERVER, "lid", "g.us")
        ):
            return None
        if source.IsFromMe and (
            _format_jid(source.Chat) not in local_jids or source.Sender.Device == local_device.JID.Device
        ):
            return None  # the owner's message to another chat, or an echo of this device's message
        media_field = next(
            (media_field for media_field in _DEFAULT_MEDIA_FILE_NAMES if body.HasField(media_field)), None
        )
        part: Any = getattr(body, media_field or "extendedTextMessage")
        text = body.conversation or getattr(part, "text", "") or getattr(part, "caption", "")
        files: tuple[InboundFile, ...] = ()
        if media_field:
            handle = b64encode(Message(**{media_field: part}).SerializeToString()).decode()
            files = (
                InboundFile(
                    getattr(part, "fileName", "") or _DEFAULT_MEDIA_FILE_NAMES[media_field],
                    part.fileLength,
                    handle,
                ),
            )
        context: ContextInfo = part.contextInfo
        is_group = source.Chat.Server == "g.us"
        sender_jids = [local_device.JID] if source.IsFromMe else [source.Sender, source.SenderAlt]
        sender_id = await self._resolve_peer_id(sender_jids)
        return InboundMessage(
            id=f"{_format_jid(source.Chat) if is_group else ''}:{sender_id}:{event.Info.ID}",
            kind="group" if is_group else "direct",
            chat=_format_jid(source.Chat) if is_group else sender_id,
            sender=sender_id,
            text=text,
            sender_name=event.Info.Pushname,
            chat_name="" if is_group else event.Info.Pushname,
            mentioned=not local_jids.isdisjoint([*context.mentionedJID, context.participant]),
            forwarded=context.isForwarded,
            files=files,
        )

    async def _resolve_peer_id(self, jids: list[JID]) -> str:
        """Return the phone number for `jids`, or the first JID if only a private id (LID) is known."""
        phone_jid = next((jid for jid in jids if jid.Server == PHONE_JID_SERVER), None)
        if phone_jid is None:
            with suppress(GetJIDFromStoreError):
                phone_jid = await self._client.get_pn_from_lid(jids[0])
        return f"+{phone_jid.User}" if phone_jid and phone_jid.User else _format_jid(jids[0])

    async def handle_request(self, request: DeviceRequest) -> None:
        try:
            if not self._client.connected:
                self._send_frame(DeviceResponse(request.id, error="not connected"))
            elif request.operation == "send":
                # Pass a `Message`: in a plain string, the library converts each @number to a mention.
                await self._client.send_message(
                    request.target.lstrip("+"), Message(conversation=request.text)
                )
                self._send_frame(DeviceResponse(request.id))
            else:
                data = await self._client.download_any(Message.FromString(b64decode(request.target)))
                self._send_frame(DeviceResponse(request.id, data[: MAX_FILE_BYTES + 1]))
        except Exception as error:
            self._send_frame(DeviceResponse(request.id, error=str(error)))


def _format_jid(jid: JID) -> str:
    return f"{jid.User}@{jid.Server}"


async def run_device() -> None:
    """Serve requests until the gateway disconnects, then exit without joining the library's threads."""
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0), limit=MAX_LINE_BYTES)
    device = LinkedDevice(NewAClient("device.db"), writer)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(device.connect_client())
        with suppress(ConnectionError):
            async for line in reader:
                tasks.create_task(device.handle_request(msgspec.json.decode(line, type=DeviceRequest)))
        os._exit(0)


if __name__ == "__main__":
    os.umask(0o077)
    asyncio.run(run_device())
