"""The socket server: accepts clients and dispatches their requests."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import msgspec

from ..clock import WallClock
from ..errors import MuntinError, UsageError, format_error, format_internal_error
from ..paths import HomePaths
from ..protocol import VERSION
from ..protocol.wire import MAX_REQUEST_BYTES, PROTOCOL_VERSION, Hello, RequestFrame, ResponseFrame
from .client import ClientConnection
from .gateway import Gateway
from .handlers.registry import HANDLERS, load_handlers

ORDERING_TIMEOUT_SECONDS = 0.25

logger = logging.getLogger(__name__)


@asynccontextmanager
async def run_server(home: HomePaths, clock: WallClock, listener: socket.socket) -> AsyncIterator[Gateway]:
    """Open and start the gateway of `home`, and serve clients on `listener` until the context exits."""
    load_handlers()
    gateway = await Gateway.open(home, clock)

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = ClientConnection(
            writer, gateway.agents, gateway.config_store, gateway.event_bus, gateway.tasks
        )
        gateway.tasks.start_task(_handle_connection(gateway, client, reader))

    try:
        await gateway.start()
        server = await asyncio.start_unix_server(
            accept_connection, sock=listener, limit=MAX_REQUEST_BYTES, cleanup_socket=False
        )
        try:
            yield gateway
        finally:
            server.close()
    finally:
        await gateway.close()


async def _handle_connection(
    gateway: Gateway, client: ClientConnection, reader: asyncio.StreamReader
) -> None:
    """Start the requests from `reader` in order, waiting at most `ORDERING_TIMEOUT_SECONDS` for each.

    A request that has been read runs to completion even if `client` disconnects.
    """
    with client, suppress(ConnectionError):
        client.send_frame(Hello(PROTOCOL_VERSION, VERSION, os.getpid()))
        try:
            while line := await reader.readline():
                frame = msgspec.json.decode(line, type=RequestFrame)
                await asyncio.wait(
                    [gateway.tasks.start_task(_handle_request(gateway, client, frame))],
                    timeout=ORDERING_TIMEOUT_SECONDS,
                )
                await client.drain_writer()
        except ValueError, RecursionError, msgspec.DecodeError:
            error_message = f"A request must be one line of JSON, of at most {MAX_REQUEST_BYTES >> 20} MB."
            client.send_frame(ResponseFrame(0, error=error_message, is_usage_error=True))


async def _handle_request(gateway: Gateway, client: ClientConnection, frame: RequestFrame) -> None:
    try:
        with suppress(MuntinError):  # the handlers that repair the config must run without a valid one
            gateway.config_store.reload_config()
        result = await _dispatch_request(frame, gateway.handler_services | {ClientConnection: client})
        gateway.orphaned_main_warning.clear_if_box_is_missing()
        warning = "\n".join(gateway.list_warnings()) or None
        response = ResponseFrame(frame.id, msgspec.Raw(msgspec.json.encode(result)), warning=warning)
    except (MuntinError, OSError) as error:
        response = ResponseFrame(
            frame.id, error=format_error(error), is_usage_error=isinstance(error, UsageError)
        )
    except Exception as error:
        logger.exception("%s failed", frame.operation)
        response = ResponseFrame(frame.id, error=format_internal_error(error))
    client.send_frame(response)


async def _dispatch_request(frame: RequestFrame, services: Mapping[type, object]) -> object:
    if frame.operation not in HANDLERS:
        raise UsageError(
            f"The gateway has no handler for {frame.operation[:50]}. Run: muntin gateway restart"
        )
    handler = HANDLERS[frame.operation]
    try:
        request = msgspec.json.decode(frame.arguments, type=handler.request_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{frame.operation} is malformed: {error}") from None
    return await handler.handle_request(request, services)
