"""Slack's Web API and Socket Mode on loopback. An envelope is sent on each connection until acknowledged."""

import asyncio
from itertools import count

from aiohttp import web

from tests.fakes.chat_service import FakeHttpChatService

BOT_TOKEN, APP_TOKEN = "xoxb-slack-token-canary", "xapp-slack-token-canary"
BOT_USER_ID, TEAM_ID = "U0BOT", "T0TEAM"


def make_api_error(error, status=200, headers=None):
    return web.json_response({"ok": False, "error": error}, status=status, headers=headers)


class FakeSlack(FakeHttpChatService):
    def __init__(self):
        super().__init__()
        self.pending_envelopes = {}  # not yet acknowledged
        self.connection_count = 0
        self.socket = None
        self._ids = count(1)

    def build_routes(self):
        return [
            web.route("*", "/api/{method}", self._handle_api_call),
            web.get("/link", self._handle_websocket),
            web.get("/files/{id}", self._handle_download),
        ]

    def simulate_message(self, user, text, channel=None, **fields):
        ts = f"1700000000.{next(self._ids):06}"
        event = {"type": "message", "user": user, "text": text, "channel": channel or f"D{user}", "ts": ts}
        return self.enqueue_event(event | fields)

    def enqueue_event(self, event):
        envelope_id = f"envelope{next(self._ids)}"
        payload = {
            "type": "event_callback",
            "team_id": TEAM_ID,
            "event_id": f"Ev{envelope_id}",
            "event": event,
        }
        self.pending_envelopes[envelope_id] = {
            "envelope_id": envelope_id,
            "type": "events_api",
            "payload": payload,
        }
        self.notify_waiters()
        return event

    def add_file(self, data, name):
        self.files[name] = data
        return {"name": name, "size": len(data), "url_private": f"{self.url}/files/{name}"}

    async def wait_until_acknowledged(self):
        await self.wait_until(lambda: not self.pending_envelopes)

    async def _handle_api_call(self, request):
        method = request.match_info["method"]
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return make_api_error("invalid_auth")
        if (response := await self.pop_injected_fault(method)) is not None:
            return response
        if method == "chat.postMessage":
            body = await request.json()
            self.record_message(body["channel"], body["text"], body.get("thread_ts"), body)
        results_by_method = {
            "auth.test": {"user_id": BOT_USER_ID, "user": "helper", "team": "Acme", "team_id": TEAM_ID},
            "apps.connections.open": {"url": f"{self.url.replace('http', 'ws')}/link"},
            "users.info": {"user": {"real_name": "Casey"}},
            "chat.postMessage": {},
        }
        return (
            web.json_response({"ok": True} | results_by_method[method])
            if method in results_by_method
            else make_api_error("missing_scope")
        )

    async def _handle_websocket(self, request):
        socket = self.socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.connection_count += 1
        self.notify_waiters()
        push_task = asyncio.create_task(self._push_envelopes(socket))
        try:
            async for frame in socket:
                self.pending_envelopes.pop(frame.json()["envelope_id"], None)
                self.notify_waiters()
        finally:
            push_task.cancel()
        return socket

    async def _push_envelopes(self, socket):
        sent_ids = set()
        while True:
            await self.wait_until(lambda: self.pending_envelopes.keys() - sent_ids)
            envelope_id = next(
                envelope_id for envelope_id in self.pending_envelopes if envelope_id not in sent_ids
            )
            sent_ids.add(envelope_id)
            await socket.send_json(self.pending_envelopes[envelope_id])

    async def _handle_download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            return web.Response(status=302, headers={"Location": "/sign-in"})
        return web.Response(body=self.files[request.match_info["id"]])
