"""Offline WhatsApp: muntin's real device process and neonize's real Python, over a fake of its Go library.

`FakeWhatsApp.command` runs this file as the device, which receives its events from that object.
"""

import asyncio
import ctypes
import json
import runpy
import sys
from itertools import count

from tests.fakes.chat_service import FakeChatService

ACCOUNT_NUMBER, ACCOUNT_LID, DEVICE_ID = "15550001", "9001", 7
PHONE_SERVER = "s.whatsapp.net"


def build_jid(address, device=0):
    user, _, server = address.lstrip("+").partition("@")
    return {"User": user, "Server": server or PHONE_SERVER, "Device": device, "RawAgent": 0, "Integrator": 0}


class FakeWhatsApp(FakeChatService):
    def __init__(self):
        super().__init__()
        self.is_linked = True
        self._events = asyncio.Queue()
        self._ids = count(1)

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        repository_root = __file__.removesuffix("/tests/fakes/whatsapp.py")
        bootstrap_code = (
            f"import sys; sys.path.insert(0, {repository_root!r}); "
            f"from {__name__} import run_device; run_device({port})"
        )
        self.command = (sys.executable, "-c", bootstrap_code)
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()

    def emit_event(self, event_name, **fields):
        """Emit the neonize event whose protobuf is named `event_name` and has `fields`."""
        self._events.put_nowait([event_name, fields])

    def simulate_message(self, sender, body, chat=None, device=0, alt="", **fields):
        source = {
            "Chat": build_jid(chat or sender),
            "Sender": build_jid(sender, device),
            "SenderAlt": build_jid(alt or "@none"),
            "IsFromMe": build_jid(sender)["User"] in (ACCOUNT_NUMBER, ACCOUNT_LID),
        }
        info = {"MessageSource": source, "ID": f"3EB{next(self._ids)}", "Pushname": "Robin"}
        self.emit_event(
            "Message", Info=info, Message={"conversation": body} if isinstance(body, str) else body, **fields
        )

    async def _handle_connection(self, reader, writer):
        async def push_events():
            writer.write(
                json.dumps(["Connected", {}] if self.is_linked else ["code", "2@first"]).encode() + b"\n"
            )
            while True:
                writer.write(json.dumps(await self._events.get()).encode() + b"\n")

        push_task = asyncio.create_task(push_events())
        try:
            async for line in reader:
                chat, body = json.loads(line)
                self.record_message(chat, body.get("conversation"), None, body)
        finally:
            push_task.cancel()
            writer.close()


def run_device(port):
    def reject_external_connection(event, arguments):
        if event == "socket.getaddrinfo" or (
            event == "socket.connect" and arguments[1] != ("127.0.0.1", port)
        ):
            raise SystemExit(f"the device reached out: {event} {arguments}")

    sys.addaudithook(reject_external_connection)
    from google.protobuf.json_format import MessageToDict, ParseDict
    from neonize.aioze import client
    from neonize.events import EVENT_TO_INT
    from neonize.proto import Neonize_pb2 as proto
    from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import Message

    def serialize_protobuf(message_type, fields):
        return ParseDict(fields, message_type()).SerializePartialToString()

    class FakeGoLibrary:
        async def Neonize(self, *arguments):
            show_code, _, raise_event, _, subscribed = arguments[6:11]
            reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
            async for line in reader:
                name, fields = json.loads(line)
                if name == "code":
                    show_code(None, ctypes.create_string_buffer(fields.encode()))
                elif (event_code := EVENT_TO_INT[getattr(proto, name)]) in subscribed.raw:
                    data = serialize_protobuf(getattr(proto, name), fields)
                    raise_event(None, ctypes.create_string_buffer(data), len(data), event_code)

        async def GetMe(self, uuid):
            return serialize_protobuf(
                proto.Device,
                {
                    "JID": build_jid(ACCOUNT_NUMBER, DEVICE_ID),
                    "LID": build_jid(f"{ACCOUNT_LID}@lid", DEVICE_ID),
                },
            )

        async def GetPNFromLID(self, *arguments):
            return serialize_protobuf(proto.GetJIDFromStoreReturnFunction, {"Error": "unknown"})

        async def SendMessage(self, uuid, to, _, message, __):
            chat = proto.JID.FromString(to)
            name = f"+{chat.User}" if chat.Server == PHONE_SERVER else f"{chat.User}@{chat.Server}"
            self.writer.write(json.dumps([name, MessageToDict(Message.FromString(message))]).encode() + b"\n")
            return b""

        async def DownloadAny(self, uuid, message, _):
            """Return the media key as the content of the fake file."""
            ((_, media),) = Message.FromString(message).ListFields()
            return proto.DownloadReturnFunction(Binary=media.mediaKey).SerializeToString()

    client.async_gocode = FakeGoLibrary()
    runpy.run_module("muntin.core.channels.adapters.whatsapp_device", run_name="__main__")
