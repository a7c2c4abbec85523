"""An HTTP and SOCKS5 proxy that forwards every connection to one loopback port."""

import asyncio
from contextlib import asynccontextmanager, suppress


async def _copy_stream(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()


async def _accept_socks_request(reader, writer):
    """Complete the handshake after its first byte, and return the target's host name."""
    await reader.readexactly((await reader.readexactly(1))[0])
    writer.write(b"\x05\x00")
    hostname = (await reader.readexactly((await reader.readexactly(5))[4] + 2))[:-2].decode()
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return hostname


@asynccontextmanager
async def run_proxy(server_port):
    """Yield the proxy's address, and a list with the SOCKS target or HTTP request head of each connection."""
    targets, tasks = [], []

    async def handle_connection(reader, writer):
        tasks.append(asyncio.current_task())
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", server_port)
        try:
            if (head := await reader.readexactly(1)) == b"\x05":
                targets.append(await _accept_socks_request(reader, writer))
            else:
                targets.append((head := head + await reader.readuntil(b"\r\n\r\n")).decode())
                if head.startswith(b"CONNECT"):
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server_writer.write(head)
            await asyncio.gather(_copy_stream(reader, server_writer), _copy_stream(server_reader, writer))
        finally:
            writer.close()
            server_writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", targets
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
