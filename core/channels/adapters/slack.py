"""The Slack channel."""

import html
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode.response import SocketModeResponse
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from ...config.aiohttp_session import SOCKS_ERRORS, create_aiohttp_session
from ...config.network_env import find_proxy_url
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

HEARTBEAT_SECONDS = 60
_USER_MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message")
_TRANSIENT_ERROR_CODES = (
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
)


class SlackAdapter(ChannelAdapter):
    """A Slack app that receives events through Socket Mode.

    It reads the WebSocket directly, because the SDK's reader reorders events and hides reconnections.
    """

    def __init__(self, settings: AdapterSettings) -> None:
        self._bot_token, self._app_token = settings.tokens
        self._file_server_origin = URL(settings.base_url or "https://files.slack.com").origin()
        api_url = f"{settings.base_url or 'https://slack.com'}/api/"
        self._http_session = create_aiohttp_session(
            find_proxy_url(api_url), timeout=aiohttp.ClientTimeout(total=30)
        )
        self._web_client = AsyncWebClient(
            self._bot_token, api_url, session=self._http_session, retry_handlers=[]
        )
        self._web_client.proxy = None  # The SDK's own lookup ignores NO_PROXY, and fails with SOCKS.
        self._display_names: dict[str, str] = {}

    async def listen_for_messages(self, listener: AdapterListener) -> NoReturn:
        with _translate_errors():
            bot_identity = await self._web_client.auth_test()
            connected_status = AdapterStatus(
                "connected", f"@{bot_identity['user']} in {bot_identity['team']}", bot_identity["team_id"]
            )
            while True:
                connection_response = await self._web_client.apps_connections_open(app_token=self._app_token)
                async with self._http_session.ws_connect(
                    connection_response["url"], heartbeat=HEARTBEAT_SECONDS, proxy=self._web_client.proxy
                ) as socket:
                    await self._read_envelopes(socket, listener, bot_identity["user_id"], connected_status)

    async def _read_envelopes(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        listener: AdapterListener,
        bot_user_id: str,
        connected_status: AdapterStatus,
    ) -> None:
        """Pass the events on `socket` to `listener` until Slack requests a reconnect, every few hours."""
        async for frame in socket:
            envelope = frame.json() if frame.type == aiohttp.WSMsgType.TEXT else {}
            if envelope.get("type") == "hello":
                await listener.report_status(connected_status)
            elif envelope.get("reason") == "link_disabled":
                raise ChannelRejectedError("Socket Mode is turned off in the app's settings")
            elif envelope.get("reason") in ("warning", "refresh_requested"):
                return
            elif "envelope_id" in envelope:
                message = await self._parse_message(envelope.get("payload", {}), bot_user_id)
                if message is None or await listener.receive_message(message):
                    await socket.send_json(SocketModeResponse(envelope["envelope_id"]).to_dict())
        raise ChannelUnavailableError("Slack closed the connection")

    async def _parse_message(self, payload: dict[str, Any], bot_user_id: str) -> InboundMessage | None:
        event = payload.get("event", {})
        if (
            event.get("type") not in ("message", "app_mention")
            or event.get("subtype") not in _USER_MESSAGE_SUBTYPES
        ):
            return None
        if (
            event.get("bot_id")
            or event.get("edited")
            or event.get("user") in (None, bot_user_id, "USLACKBOT")
        ):
            return None
        is_direct = event["channel"].startswith("D")
        mention_pattern = re.compile(rf"<@{bot_user_id}(\|[^>]*)?>")
        text = event.get("text", "")
        is_mentioned = bool(mention_pattern.search(text)) or event.get("parent_user_id") == bot_user_id
        if not (is_direct or is_mentioned):
            return None  # skip the API calls for display names
        chat_id = event["user"] if is_direct else event["channel"]
        shared_attachments = [
            attachment for attachment in event.get("attachments", ()) if attachment.get("is_share")
        ]
        quotes = (
            f"\n[forwarded from {attachment.get('author_name', 'someone')}]\n{attachment.get('text', '')}"
            for attachment in shared_attachments
        )
        return InboundMessage(
            id=f"{event['channel']}:{event['ts']}",  # a mention arrives as both `message` and `app_mention`
            kind="direct" if is_direct else "group",
            chat=chat_id,
            sender=event["user"],
            text=_unescape_markup((mention_pattern.sub("", text).strip() or text) + "".join(quotes)),
            sender_name=await self._fetch_display_name(event["user"]),
            chat_name=await self._fetch_display_name(chat_id),
            thread=event.get("thread_ts"),
            team=payload.get("team_id"),
            mentioned=is_mentioned,
            forwarded=bool(shared_attachments),
            files=tuple(
                InboundFile(file.get("name") or "file", file.get("size", 0), file.get("url_private", ""))
                for part in (event, *shared_attachments)
                for file in part.get("files", ())
            ),
        )

    async def _fetch_display_name(self, slack_id: str) -> str:
        """Return the cached name of the user or channel `slack_id`, or an empty string if the lookup
        failed.
        """
        if slack_id not in self._display_names:
            self._display_names[slack_id] = ""
            with suppress(ChannelRejectedError, ChannelUnavailableError), _translate_errors():
                if slack_id.startswith(("U", "W")):
                    response = await self._web_client.users_info(user=slack_id)
                    self._display_names[slack_id] = response["user"].get("real_name", "")
                else:
                    response = await self._web_client.conversations_info(channel=slack_id)
                    self._display_names[slack_id] = response["channel"].get("name", "")
        return self._display_names[slack_id]

    async def send_message(self, chat_id: str, thread_id: str | None, spans: Sequence[StyledSpan]) -> None:
        with _translate_errors():
            await self._web_client.chat_postMessage(
                channel=chat_id,
                thread_ts=thread_id,
                text=html.escape(render_with_markers(spans), quote=False),  # disables <!channel>
                parse="none",
                link_names=False,
                unfurl_links=False,
                unfurl_media=False,
            )

    async def fetch_file(self, file: InboundFile) -> bytes:
        if not file.handle.startswith(f"{self._file_server_origin}/"):  # never send the token elsewhere
            raise ChannelRejectedError("it is not kept on Slack")
        headers = {"Authorization": f"Bearer {self._bot_token}"}
        with _translate_errors():
            async with self._http_session.get(
                file.handle, headers=headers, allow_redirects=False, proxy=self._web_client.proxy
            ) as response:
                if response.status != 200:
                    raise ChannelRejectedError(
                        f"Slack answered {response.status}; the app needs the scope files:read"
                    )
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_FILE_BYTES:
                        break
                return bytes(data)

    async def close(self) -> None:
        await self._http_session.close()


def _unescape_markup(text: str) -> str:
    """Convert Slack's `<url|label>` links and HTML escapes in `text` back to plain text."""

    def format_link(link_match: re.Match[str]) -> str:
        url, _, label = link_match[1].partition("|")
        if not label:
            return url
        return label if url.endswith(label) else f"{label} ({url})"

    return html.unescape(re.sub(r"<([^<>]*)>", format_link, text))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        response = error.response
        error_code = response.get("error") if isinstance(getattr(response, "data", None), dict) else None
        if error_code and error_code not in _TRANSIENT_ERROR_CODES:
            raise ChannelRejectedError(f"Slack answered {error_code}") from None
        raise ChannelUnavailableError(
            f"Slack answered {error_code or 'with an error'}", float(response.headers.get("Retry-After", 0))
        ) from None
    except (SlackClientError, aiohttp.ClientError, OSError, *SOCKS_ERRORS) as error:
        raise ChannelUnavailableError(f"cannot reach Slack ({type(error).__name__})") from None
