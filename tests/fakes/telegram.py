"""Telegram's Bot API on loopback. An update is resent until the offset of a poll acknowledges it."""

import json
from contextlib import suppress
from itertools import count

from aiohttp import web

from tests.fakes.chat_service import FakeHttpChatService

TOKEN = "7000:telegram-token-canary-0123456789"
BOT_USER = {"id": 7000, "is_bot": True, "first_name": "Helper", "username": "helper_bot"}


def make_api_error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return web.json_response(body | ({"parameters": parameters} if parameters else {}), status=status)


class FakeTelegram(FakeHttpChatService):
    def __init__(self):
        super().__init__()
        self.pending_updates = []  # not yet acknowledged
        self._ids = count(1)
        self._poll_count = 0
        self._timed_out = False

    def build_routes(self):
        return [
            web.post("/bot{token}/{method}", self._handle_api_call),
            web.get("/file/bot{token}/{id}", self._handle_download),
        ]

    def simulate_message(self, sender, text=None, group=None, name="Someone", **fields):
        chat = {"id": sender, "type": "private", "first_name": name}
        message = {
            "message_id": next(self._ids),
            "date": 1,
            "from": {"id": sender, "is_bot": False, "first_name": name},
            "chat": {"id": group, "type": "supergroup", "title": "Family"} if group else chat,
        }
        return self.enqueue_update(message | ({"text": text} if text else {}) | fields)

    def enqueue_update(self, message):
        self.pending_updates.append({"update_id": next(self._ids), "message": message})
        self.notify_waiters()
        return message

    def add_file(self, data, **fields):
        file_id = f"file{next(self._ids)}"
        self.files[file_id] = data
        return {
            "file_id": file_id,
            "file_unique_id": file_id,
            "file_size": len(data),
            "width": 1,
            "height": 1,
        } | fields

    async def wait_until_acknowledged(self):
        await self.wait_until(lambda: not self.pending_updates)

    async def end_poll(self):
        """End the current long poll with no updates, and wait for the next poll."""
        poll_count, self._timed_out = self._poll_count, True
        self.notify_waiters()
        await self.wait_until(lambda: self._poll_count > poll_count)

    async def _handle_api_call(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        if request.match_info["token"] != TOKEN:
            return make_api_error(401, "Unauthorized")
        if (response := await self.pop_injected_fault(method)) is not None:
            return response
        result = await getattr(self, f"_{method}")(form)
        return (
            result if isinstance(result, web.Response) else web.json_response({"ok": True, "result": result})
        )

    async def _getMe(self, form):
        return BOT_USER

    async def _getUpdates(self, form):
        def drop_acknowledged_updates():
            self.pending_updates = [
                update for update in self.pending_updates if update["update_id"] >= int(form.get("offset", 0))
            ]
            return self.pending_updates

        drop_acknowledged_updates()
        self._poll_count, self._timed_out = self._poll_count + 1, False
        self.notify_waiters()
        if int(form.get("timeout", 0)):
            with suppress(TimeoutError):
                await self.wait_until(lambda: drop_acknowledged_updates() or self._timed_out)
        return self.pending_updates[:100]

    async def _sendMessage(self, form):
        length = len(form["text"].encode("utf-16-le")) // 2
        entities = json.loads(form.get("entities", "[]"))
        if length > 4096 or not form["text"].strip():
            return make_api_error(400, "Bad Request: message is too long or empty")
        if any(entity["offset"] + entity["length"] > length for entity in entities):
            return make_api_error(400, "Bad Request: entity ends after the end of the text")
        self.record_message(
            form["chat_id"], form["text"], form.get("message_thread_id"), form | {"entities": entities}
        )
        return {"message_id": next(self._ids), "date": 1, "chat": {"id": form["chat_id"], "type": "private"}}

    async def _getFile(self, form):
        file_id = form["file_id"]
        if file_id not in self.files:
            return make_api_error(400, "Bad Request: invalid file_id")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    async def _handle_download(self, request):
        return web.Response(body=self.files[request.match_info["id"]])
