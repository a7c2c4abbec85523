"""The messages that a mistyped route may be meant for. They wait outside every box until it is corrected."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..config.schema import MuntinConfig
from ..errors import MuntinError
from .adapter import InboundMessage
from .message_spool import MessageSpool

MAX_DEFERRED_MESSAGES_PER_SENDER = 30  # a guest's burst size, so that the rate limit rejects none on release

logger = logging.getLogger(__name__)


class DeferredMessageStore:
    """One account's held messages. Call `release_messages` before each new message, to keep their order."""

    def __init__(self, account_directory: Path) -> None:
        self._lock = asyncio.Lock()
        self._spool = MessageSpool(account_directory / "held")
        self._released_config: MuntinConfig | None = None

    def count_messages(self) -> int:
        return len(self._spool.load_messages())

    def defer_message(self, message: InboundMessage) -> None:
        """Store `message`, unless it is held already. Raise `MuntinError` if its sender has too many."""
        deferred_ids = [held.id for _, held in self._spool.load_messages() if held.sender == message.sender]
        if message.id in deferred_ids:
            return
        if len(deferred_ids) >= MAX_DEFERRED_MESSAGES_PER_SENDER:
            raise MuntinError(f"Message not stored: {len(deferred_ids)} of your messages already wait.")
        self._spool.append_message(message)
        self._released_config = None  # the config may have changed since `message` was routed

    async def release_messages(
        self, config: MuntinConfig, deliver_message: Callable[[InboundMessage], Awaitable[bool]]
    ) -> None:
        """Pass each message to `deliver_message` once per `config`, and delete those for which it is True.

        An error postpones the rest of that chat's messages until the next call, and no other chat's.
        """
        async with self._lock:
            if config is self._released_config:
                return
            messages = self._spool.load_messages()
            self._released_config = config  # before any await, so that a concurrent `defer_message` resets it
            failed_chats: set[str] = set()
            for path, message in messages:
                try:
                    if message.chat not in failed_chats and await deliver_message(message):
                        path.unlink(missing_ok=True)
                except (MuntinError, OSError) as error:
                    logger.warning("The held message %s was not delivered: %s", path, error)
                    failed_chats.add(message.chat)
                    self._released_config = None
