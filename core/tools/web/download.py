"""One HTTP GET, bounded in size and time."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import responses

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from ...config.aiohttp_session import SOCKS_ERRORS, create_aiohttp_session
from ...errors import MuntinError
from ...execution.addresses import HostRoute
from ...protocol import VERSION

MAX_BODY_BYTES = 3 << 20
DOWNLOAD_TIMEOUT_SECONDS = 30
_DEFAULT_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; muntin/{VERSION})",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}


@dataclass(frozen=True, slots=True)
class DownloadedPage:
    """An HTTP response."""

    status: int
    media_type: str
    charset: str | None
    body: bytes
    is_truncated: bool  # the decompressed body exceeded `MAX_BODY_BYTES`
    location: str | None

    @property
    def status_line(self) -> str:
        """The status with its standard reason phrase, since the server's own phrase is untrusted."""
        return f"{self.status} {responses.get(self.status, '')}".strip()


class _PinnedResolver(AbstractResolver):
    """Resolves every name to `addresses`, which the caller has already validated."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        """Do nothing: the resolver holds no resources."""


async def download_page(
    url: URL, route: HostRoute, headers: Mapping[str, str] | None = None
) -> DownloadedPage:
    """GET `url` along `route`, without following redirects. An empty route leaves resolution to aiohttp."""
    resolver = _PinnedResolver(route.addresses) if route.addresses else None
    timeout = aiohttp.ClientTimeout(total=DOWNLOAD_TIMEOUT_SECONDS)
    try:
        async with (
            create_aiohttp_session(
                route.proxy_url, resolver, timeout=timeout, headers=_DEFAULT_HEADERS
            ) as client,
            client.get(url, headers=headers, allow_redirects=False) as response,
        ):
            body = bytearray()
            while len(body) <= MAX_BODY_BYTES and (chunk := await response.content.readany()):
                body += chunk
            return DownloadedPage(
                status=response.status,
                media_type=response.content_type,
                charset=response.charset,
                body=bytes(body[:MAX_BODY_BYTES]),
                is_truncated=len(body) > MAX_BODY_BYTES,
                location=response.headers.get("Location"),
            )
    except TimeoutError:
        error_message = f"did not finish answering within {DOWNLOAD_TIMEOUT_SECONDS} s"
    except aiohttp.ClientSSLError:
        error_message = "has no valid certificate"
    except aiohttp.ClientHttpProxyError as error:
        error_message = f"was refused with status {error.status}"
    except (aiohttp.ClientConnectorError, *SOCKS_ERRORS):
        error_message = "cannot be reached"
    except aiohttp.ClientError, ValueError:
        error_message = "sent an invalid HTTP response"
    proxy_note = (
        f" (through the proxy at {URL(route.proxy_url).host_port_subcomponent})" if route.proxy_url else ""
    )
    raise MuntinError(f"{url.raw_host} {error_message}{proxy_note}.")
