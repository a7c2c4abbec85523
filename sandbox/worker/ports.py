"""Relay TCP connections between a container's loopback interface and Unix sockets of the gateway."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .tcp_table import LISTEN_STATE, read_tcp_socket_counts, read_tcp_sockets

_SCAN_INTERVAL_SECONDS = 0.25
_MAX_SCAN_AGE_SECONDS = 2  # one socket can replace another without changing the counts


class PortRelay:
    """Owns the worker's listeners, and finds and connects to the listeners of commands."""

    def __init__(self) -> None:
        self._own_socket_inodes: set[int] = set()
        self._addresses_by_port: dict[int, str] = {}
        self._command_started = threading.Event()

    def forward_port(self, port: int, socket_path: str, header: str = "") -> None:
        """Relay each connection to the loopback `port` to the Unix socket `socket_path`, after `header`."""
        servers = [socket.create_server(("127.0.0.1", port), backlog=256)]
        with suppress(OSError):  # the kernel may have IPv6 disabled
            servers.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=256))
        for server in servers:
            self._own_socket_inodes.add(os.fstat(server.fileno()).st_ino)
            _start_daemon_thread(_accept_connections, server, socket_path, header)

    def watch_ports(self, has_commands: Callable[[], bool], on_change: Callable[[list[int]], None]) -> None:
        """Call `on_change` from a thread with the ports on which commands listen, whenever they change.

        The kernel has no notification for `listen`, so this scans, but only while `has_commands` is true.
        """
        _start_daemon_thread(self._scan_ports, has_commands, on_change)

    def notify_command_started(self) -> None:
        self._command_started.set()

    def open_tunnel(self, port: int, socket_path: str, header: str) -> None:
        """Connect to the command that listens on `port`, and relay to `socket_path` after `header`."""
        if port not in self._addresses_by_port:
            raise ValueError(f"No command listens on port {port}.")
        connection = socket.create_connection((self._addresses_by_port[port], port), timeout=10)
        connection.settimeout(None)
        try:
            _start_daemon_thread(_relay_connection, connection, socket_path, header)
        except RuntimeError:
            connection.close()
            raise ValueError("The container has reached its limit of threads.") from None

    def _scan_ports(self, has_commands: Callable[[], bool], on_change: Callable[[list[int]], None]) -> None:
        scanned_counts, scanned_at = None, 0.0
        while True:
            self._command_started.clear()
            is_active = has_commands()  # read first, so that one iteration follows the last command's exit
            previous_ports, socket_counts = set(self._addresses_by_port), read_tcp_socket_counts()
            if not is_active:
                self._addresses_by_port = {}
                scanned_counts = None if previous_ports else scanned_counts
            elif socket_counts != scanned_counts or time.monotonic() - scanned_at > _MAX_SCAN_AGE_SECONDS:
                scanned_counts, scanned_at = socket_counts, time.monotonic()
                self._addresses_by_port = self._read_listening_addresses()
            if set(self._addresses_by_port) != previous_ports:
                on_change(sorted(self._addresses_by_port))
            if not is_active:
                self._command_started.wait()
            time.sleep(_SCAN_INTERVAL_SECONDS)

    def _read_listening_addresses(self) -> dict[int, str]:
        return {
            entry.local_port: {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(
                entry.local_address, entry.local_address
            )
            for entry in read_tcp_sockets()
            if entry.state == LISTEN_STATE and entry.inode not in self._own_socket_inodes
        }


def _start_daemon_thread(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _accept_connections(server: socket.socket, socket_path: str, header: str) -> None:
    while True:
        with suppress(RuntimeError):  # the thread limit is reached, so this connection is dropped
            _start_daemon_thread(_relay_connection, server.accept()[0], socket_path, header)


def _relay_connection(tcp_socket: socket.socket, socket_path: str, header: str) -> None:
    with tcp_socket, socket.socket(socket.AF_UNIX) as unix_socket, suppress(OSError, RuntimeError):
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        unix_socket.connect(socket_path)
        unix_socket.sendall(header.encode())
        upload_thread = _start_daemon_thread(_copy_stream, tcp_socket, unix_socket)
        _copy_stream(unix_socket, tcp_socket)
        upload_thread.join()


def _copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
