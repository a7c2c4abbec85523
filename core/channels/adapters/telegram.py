"""The Telegram channel."""

import asyncio
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NoReturn, cast

from telegram import Bot, LinkPreviewOptions, Message, MessageEntity, User
from telegram.error import (
    BadRequest,
    ChatMigrated,
    Conflict,
    Forbidden,
    InvalidToken,
    RetryAfter,
    TelegramError,
)
from telegram.request import HTTPXRequest

from ...config.network_env import create_tls_context, find_proxy_url
from ..adapter import (
    AdapterListener,
    AdapterSettings,
    AdapterStatus,
    ChannelAdapter,
    ChannelRejectedError,
    ChannelUnavailableError,
    InboundFile,
    InboundMessage,
)
from ..markdown import StyledSpan, count_utf16_units

POLL_TIMEOUT_SECONDS = 50
WATCHDOG_TIMEOUT_SECONDS = 60.0
MAX_MENTIONS = 3
_MENTION = re.compile(r"(?<!\w)@(?=\w{4})")

os.environ["PTB_TIMEDELTA"] = "1"  # otherwise the SDK returns `retry_after` as a number, and warns

# These loggers emit URLs, which contain the token, and updates, which contain text from unadmitted senders.
for _logger_name in ("httpx", "telegram"):
    logging.getLogger(_logger_name).setLevel(logging.CRITICAL + 1)


class TelegramAdapter(ChannelAdapter):
    """A Telegram bot that receives updates by long polling."""

    def __init__(self, settings: AdapterSettings) -> None:
        server_url = settings.base_url or "https://api.telegram.org"
        self._http_client = HTTPXRequest(
            read_timeout=30,
            pool_timeout=30,
            proxy=find_proxy_url(server_url),
            httpx_kwargs={"trust_env": False, "verify": create_tls_context()},
        )
        self._bot = Bot(
            settings.tokens[0],
            f"{server_url}/bot",
            f"{server_url}/file/bot",
            self._http_client,
            self._http_client,
        )

    async def listen_for_messages(self, listener: AdapterListener) -> NoReturn:
        with _translate_errors():
            bot_user = await self._bot.get_me()
        offset, timeout_seconds = None, 0  # the first poll does not block, so errors surface immediately
        while True:
            with _translate_errors():
                async with asyncio.timeout(WATCHDOG_TIMEOUT_SECONDS):
                    updates = await self._bot.get_updates(
                        offset, timeout=timeout_seconds, allowed_updates=["message"]
                    )
            # After a week without updates, ids restart at a random value, so each offset is used only once.
            all_stored, offset = True, None
            for update in updates:
                if update.message and (message := _parse_message(update.message, bot_user)):
                    all_stored &= await listener.receive_message(message)
                offset = update.update_id + 1
            if not all_stored:  # a later offset would acknowledge the update, so restart without one
                raise ChannelUnavailableError("a message could not be stored")
            await listener.report_status(AdapterStatus("connected", f"@{bot_user.username}"))
            timeout_seconds = POLL_TIMEOUT_SECONDS

    async def send_message(self, chat_id: str, thread_id: str | None, spans: Sequence[StyledSpan]) -> None:
        text, entities = _render_entities(spans)
        with _translate_errors():
            await self._bot.send_message(
                chat_id,
                text,
                entities=entities,
                message_thread_id=int(thread_id) if thread_id else None,
                link_preview_options=LinkPreviewOptions(is_disabled=True),
            )

    async def fetch_file(self, file: InboundFile) -> bytes:
        with _translate_errors():
            return bytes(await (await self._bot.get_file(file.handle)).download_as_bytearray())

    async def close(self) -> None:
        await self._http_client.shutdown()

    def get_min_interval_seconds(self, chat_id: str) -> float:
        return 3 if chat_id.startswith("-") else 1  # a group allows 20 messages a minute


def _parse_message(message: Message, bot_user: User) -> InboundMessage | None:
    sender, chat = message.from_user, message.chat
    if sender is None or sender.is_bot or message.sender_chat:
        return None
    text = message.text or message.caption or ""
    if message.location:
        text = f"[location {message.location.latitude}, {message.location.longitude}]"
    mention_pattern = re.compile(rf"(?:(?<!\w)|^(/\w+))@{bot_user.username}\b", re.IGNORECASE)
    parent_message = message.reply_to_message  # in a forum, every message replies to the start of its topic
    is_reply_to_bot = (
        parent_message is not None
        and parent_message.from_user == bot_user
        and not parent_message.forum_topic_created
    )
    return InboundMessage(
        id=f"{bot_user.id}:{chat.id}:{message.id}",
        kind="direct" if chat.type == chat.PRIVATE else "group",
        chat=str(chat.id),
        sender=str(sender.id),
        text=mention_pattern.sub(r"\1", text).strip() or text,
        sender_name=sender.full_name,
        chat_name=chat.effective_name or "",
        thread=str(message.message_thread_id) if message.is_topic_message else None,
        mentioned=is_reply_to_bot or bool(mention_pattern.search(text)),
        forwarded=bool(message.forward_origin or message.via_bot),
        files=tuple(_iter_files(message)),
    )


def _iter_files(message: Message) -> Iterator[InboundFile]:
    media = {
        "photo.jpg": message.photo[-1] if message.photo else None,
        "file": message.document,
        "voice.ogg": message.voice,
        "audio": message.audio,
        "video.mp4": message.video or message.video_note,
    }
    for default_name, file in media.items():
        if file:
            yield InboundFile(
                getattr(file, "file_name", None) or default_name, file.file_size or 0, file.file_id
            )


def _render_entities(spans: Sequence[StyledSpan]) -> tuple[str, list[MessageEntity]]:
    """Return the plain text of `spans` and its entities, which unlike markup cannot cause a parse error.

    If there are more than `MAX_MENTIONS` mentions outside code, all of them are disabled.
    """
    non_code_spans = [span for span in spans if not {"code", "pre"} & set(span.styles)]
    exceeds_mention_limit = sum(len(_MENTION.findall(span.text)) for span in non_code_spans) > MAX_MENTIONS
    text, entities = "", []
    for span in spans:
        span_text = (
            _MENTION.sub("@\N{WORD JOINER}", span.text)
            if exceeds_mention_limit and span in non_code_spans
            else span.text
        )
        entities += [
            MessageEntity(style, count_utf16_units(text), count_utf16_units(span_text))
            for style in span.styles
        ]
        text += span_text
    return text, entities


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert SDK exceptions to channel errors that do not contain the bot token."""
    try:
        yield
    except InvalidToken:
        raise ChannelRejectedError("Telegram does not accept the bot token") from None
    except (BadRequest, Forbidden, ChatMigrated) as error:
        raise ChannelRejectedError(error.message) from None
    except Conflict:
        raise ChannelUnavailableError("another program is polling this bot, or it has a webhook") from None
    except RetryAfter as error:
        raise ChannelUnavailableError(
            "rate limited", cast(timedelta, error.retry_after).total_seconds()
        ) from None
    except TelegramError as error:
        raise ChannelUnavailableError(re.sub(r"\d+(:|%3A)[\w-]{20,}", "[token]", error.message)) from None
    except TimeoutError:
        raise ChannelUnavailableError("the request to Telegram timed out") from None
