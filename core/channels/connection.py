"""One account's connection to its chat service."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from ..boxes.credentials import CredentialStore
from ..errors import MuntinError
from ..event_bus import EventBus
from ..paths import HomePaths
from ..protocol.channels import CHANNELS, DEFAULT_ACCOUNT, ChannelInfo, ChannelState
from .account_store import AccountStore
from .adapter import (
    AdapterSettings,
    AdapterStatus,
    ChannelAdapter,
    ChannelRejectedError,
    ChannelUnavailableError,
    InboundMessage,
)
from .markdown import StyledSpan
from .rate_limiter import RateLimiter, iter_backoff_delays
lazy from .adapters.slack import SlackAdapter
lazy from .adapters.telegram import TelegramAdapter
lazy from .adapters.whatsapp import WhatsAppAdapter

STABLE_CONNECTION_SECONDS = 60  # a connection that lasts this long resets the backoff
SEND_BURST_SIZE = 3  # messages that may be sent without a delay
ACCOUNT_MIN_INTERVAL_SECONDS = 1 / 20

logger = logging.getLogger(__name__)


def get_account_directory(home: HomePaths, channel: str, account: str) -> Path:
    """Return the private directory of `account`. It is outside every box, as no agent owns an account."""
    return home.data_directory / "channels" / channel / account


def get_account_credential_store(home: HomePaths, channel: str, account: str) -> CredentialStore:
    return CredentialStore(home, channel, get_account_directory(home, channel, account))


class ChannelConnection:
    """Keeps one account connected, rate-limits its sends, and shows a banner while it is disconnected."""

    def __init__(
        self,
        channel: str,
        account: str,
        base_url: str | None,
        *,
        home: HomePaths,
        accounts: AccountStore,
        event_bus: EventBus,
        on_message: Callable[[ChannelConnection, InboundMessage], Awaitable[None]],
    ) -> None:
        self.channel, self.account, self.base_url = channel, account, base_url
        self.info = ChannelInfo(channel, account, "connecting")
        self.info_changed = asyncio.Event()  # set and immediately cleared whenever `info` changes
        self._home = home
        self._accounts = accounts
        self._event_bus = event_bus
        self._on_message = on_message
        self._adapter: ChannelAdapter | None = None
        self._rate_limiter = RateLimiter(SEND_BURST_SIZE)

    @property
    def adapter(self) -> ChannelAdapter:
        if self._adapter is None:
            raise ChannelUnavailableError(self.info.detail or "not connected")
        return self._adapter

    async def run(self) -> None:
        """Reconnect with backoff until cancelled. After a `ChannelRejectedError`, only wait for
        cancellation.
        """
        try:
            await self._run_reconnect_loop()
        except ChannelRejectedError as error:
            self._publish_state("failed", str(error))
            await self._close_adapter()
            await asyncio.Future()
        finally:
            self._set_state("failed", "it was removed or set up again")
            self._event_bus.set_banner(self._banner_id, "")
            await self._close_adapter()

    async def report_status(self, status: AdapterStatus) -> None:
        if status.state == "connected" and self.info.state != "connected":
            await self._accounts.save_account(self.channel, self.account, status.team, status.self_chat_id)
        self._publish_state(status.state, status.detail)

    async def receive_message(self, message: InboundMessage) -> bool:
        """Pass `message` to `on_message`, and return whether it may be acknowledged."""
        try:
            await self._on_message(self, message)
        except Exception as error:
            logger.error(
                "A %s message was not stored: %s", self.channel, error, exc_info=_is_internal_error(error)
            )
            return False
        return True

    async def send_message(self, chat_id: str, thread_id: str | None, spans: Sequence[StyledSpan]) -> None:
        """Send `spans` to `chat_id` as one message, once the chat's and the account's rate limits allow."""
        await asyncio.sleep(
            self._rate_limiter.reserve_send(chat_id, self.adapter.get_min_interval_seconds(chat_id))
        )
        await asyncio.sleep(self._rate_limiter.reserve_send("", ACCOUNT_MIN_INTERVAL_SECONDS))
        await self.adapter.send_message(chat_id, thread_id, spans)

    async def _run_reconnect_loop(self) -> None:
        backoff_delays = iter_backoff_delays()
        while True:
            started_at = time.monotonic()
            try:
                self._adapter = self._adapter or await self._open_adapter()
                await self._adapter.listen_for_messages(self)
            except ChannelRejectedError:
                raise
            except Exception as error:
                if _is_internal_error(error):
                    logger.exception("The connection to %s failed", self.channel)
                if (
                    self.info.state == "connected"
                    and time.monotonic() - started_at > STABLE_CONNECTION_SECONDS
                ):
                    backoff_delays = iter_backoff_delays()
                delay_seconds = max(
                    next(backoff_delays),
                    error.retry_after_seconds if isinstance(error, ChannelUnavailableError) else 0,
                )
                reason = "an internal error; see muntin logs" if _is_internal_error(error) else str(error)
                self._publish_state("retrying", f"{reason.rstrip('.')}; trying again in {delay_seconds:g}s")
            await asyncio.sleep(delay_seconds)

    async def _open_adapter(self) -> ChannelAdapter:
        home = self._home
        credential_store = get_account_credential_store(home, self.channel, self.account)
        tokens = []
        for token_name in CHANNELS[self.channel]:
            if (token := await credential_store.read_credential(self.channel, token_name)) is None:
                raise ChannelRejectedError(f"it has no {token_name}")
            tokens.append(token)
        adapter_class = await asyncio.to_thread(_import_adapter_class, self.channel)
        settings = AdapterSettings(
            tokens, self.base_url, get_account_directory(home, self.channel, self.account)
        )
        return adapter_class(settings)

    async def _close_adapter(self) -> None:
        adapter, self._adapter = self._adapter, None
        if adapter:
            await adapter.close()

    @property
    def _banner_id(self) -> str:
        return f"channel:{self.channel}:{self.account}"

    def _set_state(self, state: ChannelState, detail: str) -> None:
        if (state, detail) != (self.info.state, self.info.detail):
            self.info = ChannelInfo(self.channel, self.account, state, detail)
            self.info_changed.set()
            self.info_changed.clear()

    def _publish_state(self, state: ChannelState, detail: str) -> None:
        self._set_state(state, detail)
        account_label = self.channel + (
            "" if self.account == DEFAULT_ACCOUNT else f" --account {self.account}"
        )
        banner_text = {
            "connected": "",
            "pairing": f"{account_label} is not linked yet. Run: muntin channels add {account_label}",
            "failed": f"{account_label} is off: {detail}. Run: muntin channels add {account_label}",
        }.get(state, f"{account_label} is reconnecting: {detail}")
        self._event_bus.set_banner(self._banner_id, banner_text, "error" if state == "failed" else "warning")


def _import_adapter_class(channel: str) -> type[ChannelAdapter]:
    """Return the adapter class for `channel`. The first call imports its SDK, so use a worker thread."""
    match channel:
        case "slack":
            return SlackAdapter
        case "telegram":
            return TelegramAdapter
        case "whatsapp":
            return WhatsAppAdapter
    raise ValueError(f"There is no adapter for channel {channel!r}.")


def _is_internal_error(error: Exception) -> bool:
    return not isinstance(error, MuntinError)
