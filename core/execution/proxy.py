"""A container's only route to the network: an HTTP proxy on a Unix socket that authorizes each host."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from ..config.hosts import normalize_host, split_host
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..launcher import open_socket_address
from ..policy.errors import DeniedError
from ..policy.gate import check_host_access
from ..policy.grants import Grant
from ..tasks import BackgroundTasks
from .addresses import (
    HostRoute,
    PrivateAddressError,
    list_configured_hosts,
    reject_private_literal,
    resolve_route,
)
from .outbound import StreamPair, list_proxy_headers, open_connection, open_proxy_connection

type HostAuthorizer = Callable[[str, str], Awaitable[None]]  # takes a host, and its private address or ""

MAX_CONNECTIONS = 128
MAX_PENDING_HOST_CONFIRMS = 8
REQUEST_HEAD_TIMEOUT_SECONDS = 30
_CONNECT_REQUEST_PATTERN = re.compile(r"CONNECT ([\w.:\[\]-]+:\d+) HTTP/1\.[01]")
_HTTP_REQUEST_PATTERN = re.compile(r"([A-Z]+) (?i:http)://([\w.:\[\]-]+)([/?][!-~]*)? (HTTP/1\.[01])")
_STRIPPED_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class UpstreamConnection(NamedTuple):
    """An open connection, the request head to send on it, and how many of the client's bytes may follow."""

    streams: StreamPair
    head: bytes | None
    max_upload_bytes: int | None = None


class ProxyRequest(NamedTuple):
    """The destination of a proxied connection."""

    host: str
    port: int
    head: bytes | None  # the request head to forward; None for CONNECT


def parse_request(head: bytes) -> ProxyRequest:
    """Parse a request `head` and strip its hop-by-hop headers. Raise `MuntinError` if it is malformed."""
    request_line, *headers = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    if connect_match := _CONNECT_REQUEST_PATTERN.fullmatch(request_line):
        return ProxyRequest(normalize_host(connect_match[1]), split_host(connect_match[1])[1] or 443, None)
    if not (http_match := _HTTP_REQUEST_PATTERN.fullmatch(request_line)) or any(
        re.search(r"^\s|[\r\n]", line) for line in headers
    ):
        raise MuntinError(
            "Invalid proxy request: expected CONNECT, or a request with an absolute http:// URL."
        )
    method, authority, path, version = http_match.groups("")
    forwarded_headers = [
        line for line in headers if line.partition(":")[0].strip().lower() not in _STRIPPED_HEADERS
    ]
    lines = [
        f"{method} /{path.removeprefix('/')} {version}",
        f"Host: {authority}",
        "Connection: close",
        *forwarded_headers,
    ]
    return ProxyRequest(
        normalize_host(authority),
        split_host(authority)[1] or 80,
        "\r\n".join([*lines, "", ""]).encode("latin-1"),
    )


class EgressProxy:
    """Forwards a container's connections to the hosts that `network`, a grant or the owner allows.

    `authorize_host` asks the owner, and raises `MuntinError` on denial. If it is None, as for a container
    with no session, a host that would need a confirm is denied.
    """

    def __init__(
        self,
        network: str | tuple[str, ...],
        config_view: AgentConfigView,
        tasks: BackgroundTasks,
        *,
        load_grants: Callable[[], Awaitable[list[Grant]]],
        authorize_host: HostAuthorizer | None,
    ) -> None:
        self.connection_count = 0  # forwarded connections; data received on one is untrusted
        self.denial_reason = ""  # from the latest error response, whose body most programs do not print
        self._network = network
        self._config_view = config_view
        self._tasks = tasks
        self._load_grants = load_grants
        self._authorize_host = authorize_host
        self._authorization_tasks: dict[str, asyncio.Task[str | None]] = {}  # by host; returns any denial
        self._grant_by_host: dict[str, Grant | None] = {}  # the grant that matched at authorization time
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server

    async def start(self, socket_path: Path) -> None:
        with open_socket_address(socket_path) as address:
            self._server = await asyncio.start_unix_server(self._accept_connection, address)
        socket_path.chmod(0o600)

    @property
    def is_awaiting_confirm(self) -> bool:
        return any(not authorization_task.done() for authorization_task in self._authorization_tasks.values())

    def clear_host_decisions(self) -> None:
        """Forget completed host decisions, which are cached because one command connects many times."""
        self._authorization_tasks = {
            host: authorization_task
            for host, authorization_task in self._authorization_tasks.items()
            if not authorization_task.done()
        }
        self.denial_reason = ""

    def cancel_host_confirms(self) -> None:
        """Withdraw every pending host confirm, and drop the connections that wait for one."""
        for authorization_task in self._authorization_tasks.values():
            authorization_task.cancel()
        self._authorization_tasks = {}

    async def close(self) -> None:
        """Close every connection, and withdraw every pending host confirm."""
        self._server.close()
        tasks = [*self._connection_tasks, *self._authorization_tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = self._tasks.start_task(self._handle_connection(reader, writer))
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if len(self._connection_tasks) > MAX_CONNECTIONS:
                raise MuntinError(f"The proxy accepts at most {MAX_CONNECTIONS} concurrent connections.")
            async with asyncio.timeout(REQUEST_HEAD_TIMEOUT_SECONDS):
                request = parse_request(await reader.readuntil(b"\r\n\r\n"))
            upstream = await self._connect_upstream(request)
        except MuntinError as error:
            status = HTTPStatus.FORBIDDEN if isinstance(error, DeniedError) else HTTPStatus.BAD_GATEWAY
            self.denial_reason = str(error)
            writer.write(_build_error_response(status, self.denial_reason))
            return
        except OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError:
            return
        self.connection_count += 1
        upstream_reader, upstream_writer = upstream.streams
        if upstream.head:
            upstream_writer.write(upstream.head)
        else:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        upload_task = self._tasks.start_task(_copy_stream(reader, upstream_writer, upstream.max_upload_bytes))
        try:
            await _copy_stream(upstream_reader, writer)
        finally:
            upload_task.cancel()
            upstream_writer.close()

    async def _connect_upstream(self, request: ProxyRequest) -> UpstreamConnection:
        host = request.host
        # A background command connects outside any tool call, so each connection reloads the config.
        configured_hosts = list_configured_hosts(self._config_view.reload_config().web, self._network)
        try:
            reject_private_literal(host, configured_hosts)
            await self._authorize_connection(host)
            route = await resolve_route("http" if request.head else "https", host, configured_hosts)
        except PrivateAddressError as error:
            # This is a second confirm, because a DNS query before the first could carry data out.
            if not (error.intranet_addresses and self._authorize_host and self._network == "ask"):
                raise
            await self._authorize_connection(host, ", ".join(error.intranet_addresses))
            route = HostRoute(error.intranet_addresses)
        if request.head and route.proxy_url and route.proxy_url.startswith("http"):
            body_size = _find_forwardable_body_size(request.head)
            if body_size is not None:  # Most proxies refuse CONNECT to port 80.
                head = _build_absolute_head(request.head, list_proxy_headers(route.proxy_url))
                return UpstreamConnection(await open_proxy_connection(route.proxy_url), head, body_size)
        return UpstreamConnection(
            await open_connection(split_host(host)[0], request.port, route), request.head
        )

    async def _authorize_connection(self, host: str, private_address: str = "") -> None:
        """Raise `DeniedError` unless `host` is allowed, at `private_address` if that is given.

        Grants are read for each connection, so a revocation applies to a running command.
        """
        decision = check_host_access(self._network, host, await self._load_grants(), private_address)
        if decision.verdict == "deny" or (decision.verdict == "ask" and self._authorize_host is None):
            raise DeniedError(f"Not allowed. sandbox.network does not allow {host}.")
        if self._authorize_host is None or self._network != "ask":
            return
        key = f"{host} {private_address}"
        if key not in self._authorization_tasks or (
            self._authorization_tasks[key].done() and self._grant_by_host[key] != decision.matched_grant
        ):
            if (
                not decision.matched_grant
                and sum(not task.done() for task in self._authorization_tasks.values())
                >= MAX_PENDING_HOST_CONFIRMS
            ):
                raise DeniedError(
                    f"Not allowed. {MAX_PENDING_HOST_CONFIRMS} other hosts already wait for the owner."
                )
            self._grant_by_host[key] = decision.matched_grant
            self._authorization_tasks[key] = self._tasks.start_task(
                _request_host_authorization(self._authorize_host, host, private_address)
            )
        if denial_reason := await asyncio.shield(self._authorization_tasks[key]):
            raise DeniedError(denial_reason)


async def _request_host_authorization(
    authorize_host: HostAuthorizer, host: str, private_address: str
) -> str | None:
    """Return the reason why `authorize_host` denies `host`, or None if it allows it."""
    try:
        await authorize_host(host, private_address)
    except MuntinError as error:
        return str(error)
    return None


def _find_forwardable_body_size(head: bytes) -> int | None:
    """Return the body size of the request `head`, or None if the request must not go to an HTTP proxy as is.

    Bytes after the body could be a request for an unauthorized host, so the size must be unambiguous. TRACE
    could reflect the proxy's credentials.
    """
    framing_headers = re.findall(rb"(?im)^(?:content-length|transfer-encoding)\s*:.*$", head)
    size_match = re.fullmatch(rb"(?i)content-length: *(\d{1,15})\r", b"".join(framing_headers))
    if head.startswith(b"TRACE") or (framing_headers and not size_match):
        return None
    return int(size_match[1]) if size_match else 0


def _build_absolute_head(head: bytes, extra_headers: list[str]) -> bytes:
    """Convert `head`, from `parse_request`, to the absolute form that an HTTP proxy expects."""
    request_line, host_header, remainder = head.decode("latin-1").split("\r\n", 2)
    absolute_line = request_line.replace(" ", f" http://{host_header.removeprefix('Host: ')}", 1)
    return "\r\n".join([absolute_line, host_header, *extra_headers, remainder]).encode("latin-1")


async def _copy_stream(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_bytes: int | None = None
) -> None:
    """Copy `max_bytes`, or else everything and then the end of the stream."""
    remaining_bytes = sys.maxsize if max_bytes is None else max_bytes
    with suppress(OSError, RuntimeError):  # uvloop raises RuntimeError for a closed connection
        while chunk := await reader.read(min(1 << 18, remaining_bytes)):
            remaining_bytes -= len(chunk)
            writer.write(chunk)
            await writer.drain()
        if remaining_bytes:
            writer.write_eof()


def _build_error_response(status: HTTPStatus, reason: str) -> bytes:
    body = f"muntin: {reason}\n".encode()
    return f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
