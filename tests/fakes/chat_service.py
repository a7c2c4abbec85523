"""Base classes of the fake chat services."""

import asyncio
from typing import NamedTuple

from aiohttp import web

TIMEOUT_SECONDS = 60


class PostedMessage(NamedTuple):
    chat: str
    text: str
    thread: str | None
    body: dict


class FakeChatService:
    """Records posted messages, and lets a test wait for a change."""

    def __init__(self):
        self.posted_messages: list[PostedMessage] = []
        self.files: dict[str, bytes] = {}
        self._changed = asyncio.Event()

    def get_posted_texts(self, chat_id):
        return [message.text for message in self.posted_messages if message.chat == str(chat_id)]

    async def wait_for_replies(self, chat_id, count=1):
        """Return the texts posted to `chat_id` once there are `count` of them."""
        await self.wait_until(lambda: len(self.get_posted_texts(chat_id)) >= count)
        return self.get_posted_texts(chat_id)

    async def wait_until(self, predicate):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not predicate():
                await self._changed.wait()

    def notify_waiters(self):
        self._changed.set()
        self._changed.clear()

    def record_message(self, chat_id, text, thread_id, body):
        self.posted_messages.append(PostedMessage(str(chat_id), text, thread_id, body))
        self.notify_waiters()


class FakeHttpChatService(FakeChatService):
    """Serves `build_routes()` at `url`. `injected_faults[method]` lists responses to send first."""

    def __init__(self):
        super().__init__()
        self.injected_faults: dict[str, list] = {}

    async def __aenter__(self):
        app = web.Application()
        app.add_routes(self.build_routes())
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def pop_injected_fault(self, method):
        """Pop the next fault for `method`. None lets the call proceed, and "hang" never responds."""
        if not self.injected_faults.get(method):
            return None
        response = self.injected_faults[method].pop(0)
        self.notify_waiters()
        return await asyncio.Future() if isinstance(response, str) else response
