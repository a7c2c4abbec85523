"""Durable, ordered delivery of one agent's outbound channel messages."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Protocol

from ..clock import WallClock
from ..protocol.events import DeliveryEvent, NoticeEvent, ReplyAddress, TurnEndedEvent
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.database import Database
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks
from .adapter import ChannelRejectedError, ChannelUnavailableError
from .connection import ChannelConnection
from .markdown import parse_spans, split_spans
from .outbox_store import OutboxStore
from .rate_limiter import iter_backoff_delays
from .recipients import ChannelRecipient

MAX_MESSAGE_AGE_SECONDS = 24 * 3600
TURN_FAILURE_REPLY = "Sorry, I could not answer that."


class OutboundChannels(Protocol):
    """The part of `ChannelManager` that an outbox uses."""

    def find_connection(self, address: ReplyAddress) -> ChannelConnection | None: ...

    async def can_send_to(self, address: ReplyAddress) -> bool: ...


class ChannelOutbox:
    """Sends one agent's queued messages, in order within each chat. A blocked chat delays no other."""

    def __init__(
        self,
        db: Database,
        sessions: SessionManager,
        channels: OutboundChannels,
        clock: WallClock,
        tasks: BackgroundTasks,
    ) -> None:
        self._db = db
        self._store = OutboxStore(db)
        self._sessions = sessions
        self._channels = channels
        self._clock = clock
        self._tasks = tasks
        self._draining_chats: set[ReplyAddress] = set()
        self._deferred_message_ids: set[int] = set()

    async def start(self) -> None:
        """Resume sending the messages that were queued when the gateway stopped."""
        for chat_address in await self._store.list_chats():
            self._start_drain_task(chat_address)

    async def enqueue_message(self, address: ReplyAddress | None, text: str) -> None:
        """Queue the Markdown `text` for `address`, in the caller's transaction if there is one.

        Do nothing if `text` is blank or `address` names no configured account.
        """
        if address is None or not text.strip() or not self._channels.find_connection(address):
            return
        chat_address = ReplyAddress(address.channel, address.account, address.chat)
        async with self._db.begin_transaction():
            await self._store.insert_message(address, text, self._clock.get_time())
            self._db.on_commit(lambda: self._start_drain_task(chat_address))

    async def enqueue_delivery(self, recipient: ChannelRecipient, delivery: DeliveryEvent) -> None:
        """Queue the text of `delivery` for `recipient`, and add it to the recipient's session atomically.

        The session then has the context that it needs if the recipient replies.
        """
        target = recipient.session_target
        async with self._db.begin_transaction():
            session = await self._sessions.open_chat_session(
                target.key, target.kind, target.label, target.guest
            )
            await session.enqueue_message(delivery, recipient.address)
            await self.enqueue_message(recipient.address, delivery.text)

    async def enqueue_deferred_message(self, address: ReplyAddress, text: str) -> int:
        """Queue `text` to be sent only after a restart, and return an id for `replace_deferred_message`."""
        async with self._db.begin_transaction():
            message_id = await self._store.insert_message(address, text, self._clock.get_time())
            self._deferred_message_ids.add(message_id)
        return message_id

    async def replace_deferred_message(self, message_id: int, address: ReplyAddress, text: str) -> None:
        """Delete the deferred message `message_id` and queue `text` for `address`, atomically."""
        async with self._db.begin_transaction():
            await self._store.delete_message(message_id)
            self._db.on_commit(lambda: self._deferred_message_ids.remove(message_id))
            await self.enqueue_message(address, text)

    async def delete_account_messages(self, channel: str, account: str) -> None:
        await self._store.delete_account_messages(channel, account)

    async def on_turn_end(
        self, session: Session, turn_end: TurnEndedEvent, address: ReplyAddress | None
    ) -> None:
        """Queue a chat session's final reply for `address`. A guest is never sent the error of a turn."""
        if session.is_run:
            return
        if turn_end.outcome != "failed" or turn_end.reached_output_limit:
            text = turn_end.reply
        elif session.info.guest:
            text = TURN_FAILURE_REPLY
        else:
            text = f"{TURN_FAILURE_REPLY} {turn_end.error}"
        await self.enqueue_message(address, text)

    def _start_drain_task(self, chat_address: ReplyAddress) -> None:
        if chat_address not in self._draining_chats and not self._tasks.is_closing:
            self._draining_chats.add(chat_address)
            self._tasks.start_task(self._drain_chat(chat_address))

    async def _drain_chat(self, chat_address: ReplyAddress) -> None:
        """Send the messages for `chat_address` until none is left or its account is removed.

        A transient failure is retried. A rejected message is dropped and reported in the main session.
        """
        backoff_delays = iter_backoff_delays()
        try:
            while connection := self._channels.find_connection(chat_address):
                message_id = await retry_on_storage_error(
                    self._db, partial(self._find_next_message_id, chat_address)
                )
                if message_id is None:
                    return
                try:
                    await retry_on_storage_error(
                        self._db, partial(self._send_message, connection, chat_address, message_id)
                    )
                except ChannelRejectedError as error:
                    notice_text = (
                        f"A message to {chat_address.channel}:{chat_address.chat} was not delivered: {error}."
                    )
                    await retry_on_storage_error(self._db, partial(self._log_warning, notice_text))
                except ChannelUnavailableError as error:
                    await asyncio.sleep(error.retry_after_seconds)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0 if error.retry_after_seconds else next(backoff_delays)):
                            await connection.info_changed.wait()
                    continue
                await retry_on_storage_error(self._db, partial(self._store.delete_message, message_id))
                backoff_delays = iter_backoff_delays()
        finally:
            self._draining_chats.discard(chat_address)

    async def _log_warning(self, text: str) -> None:
        await (await self._sessions.open_main_session()).append_event(NoticeEvent(text, "warning"))

    async def _find_next_message_id(self, chat_address: ReplyAddress) -> int | None:
        """Return the id of the oldest message for `chat_address` that is not deferred."""
        deferred_ids = self._deferred_message_ids
        # The transaction prevents concurrent changes to `deferred_ids`.
        async with self._db.begin_transaction(wait_for_lock=False):
            message_ids = await self._store.list_oldest_message_ids(chat_address, len(deferred_ids) + 1)
            return next((message_id for message_id in message_ids if message_id not in deferred_ids), None)

    async def _send_message(
        self, connection: ChannelConnection, chat_address: ReplyAddress, message_id: int
    ) -> None:
        """Send the unsent parts of `message_id`.

        Progress is stored after each part, so a crash repeats at most the part that was in flight.
        """
        if (message := await self._store.find_message(message_id)) is None:
            return
        if self._clock.get_time() - message.enqueued_at > MAX_MESSAGE_AGE_SECONDS:
            raise ChannelRejectedError("the channel did not take it within a day")
        max_length = connection.adapter.max_message_length
        parts = split_spans(await asyncio.to_thread(parse_spans, message.text), max_length)
        for part_number, part in enumerate(parts[message.sent_part_count :], message.sent_part_count + 1):
            if not await self._channels.can_send_to(chat_address):
                raise ChannelRejectedError("they are no longer admitted")
            await connection.send_message(chat_address.chat, message.thread_id, part)
            await retry_on_storage_error(
                self._db, partial(self._store.save_sent_part_count, message_id, part_number)
            )
