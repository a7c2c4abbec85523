"""Read the kernel's table of the TCP sockets in this network namespace."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

LISTEN_STATE = 0x0A


class TcpSocket(NamedTuple):
    """One row of /proc/net/tcp or tcp6. An IPv4-mapped address is given as IPv4."""

    local_address: str
    local_port: int
    remote_address: str
    remote_port: int
    state: int
    uid: int
    inode: int  # 0 once no process has the socket open; `uid` is then meaningless


def read_tcp_sockets() -> Iterator[TcpSocket]:
    for table_name in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/net", table_name).open(encoding="ascii") as table:
            next(table)
            for line in table:
                fields = line.split()
                yield TcpSocket(
                    *_parse_endpoint(fields[1]),
                    *_parse_endpoint(fields[2]),
                    int(fields[3], 16),
                    int(fields[7]),
                    int(fields[9]),
                )


def read_tcp_socket_counts() -> list[int]:
    """Return the number of listening or connected TCP sockets of each address family.

    This takes microseconds. `read_tcp_sockets` takes about 10 ms, since it walks the host's whole hash table.
    """
    counts = []
    for file_name in ("sockstat", "sockstat6"):
        with suppress(FileNotFoundError):
            lines = Path("/proc/net", file_name).read_text(encoding="ascii").splitlines()
            counts += [int(line.split()[2]) for line in lines if line.startswith("TCP")]
    return counts


def is_peer_current_user(peer: tuple[str, int], local: tuple[str, int]) -> bool:
    """Return True if this user owns the loopback socket that is connected from `peer` to `local`."""
    return any(
        entry[:4] == (*peer, *local) and entry.inode and entry.uid == os.geteuid()
        for entry in read_tcp_sockets()
    )


def _parse_endpoint(text: str) -> tuple[str, int]:
    address_hex, _, port_hex = text.partition(":")
    words = [int(address_hex[index : index + 8], 16) for index in range(0, len(address_hex), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    address = socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words))
    return address.removeprefix("::ffff:"), int(port_hex, 16)
