"""Carry the forwarded ports of a remote gateway to this machine, over the screen's SSH connection."""

import asyncio
import os
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import replace
from pathlib import Path

from ...core.protocol.pushes import OverviewPush, Push, SessionChangedPush, SessionRemovedPush
from ...core.protocol.views import SessionInfo
from ...sandbox.worker.tcp_table import is_peer_current_user

_LOOPBACK_ADDRESS = "127.0.0.1"


class SshPortForwarder:
    """Keeps a local listener, for this user only, for each remote port that the pushes name.

    `build_command` returns the command that joins its stdin and stdout to a remote loopback port.
    """

    def __init__(self, build_command: Callable[[int], list[str]]) -> None:
        self._build_command = build_command
        self._remote_ports_by_session: dict[str, set[int]] = {}
        self._listeners: dict[int, socket.socket] = {}  # by remote port

    def translate_push(self, push: Push) -> Push:
        """Open and close listeners to match `push`, and return it with local port numbers."""
        match push:
            case OverviewPush():
                self._remote_ports_by_session.clear()
                push = replace(push, sessions=tuple(map(self._translate_info, push.sessions)))
            case SessionChangedPush(info):
                push = SessionChangedPush(self._translate_info(info))
            case SessionRemovedPush(session_key):
                self._remote_ports_by_session.pop(session_key, None)
            case _:
                return push
        self._close_unused_listeners()
        return push

    def close(self) -> None:
        self._remote_ports_by_session.clear()
        self._close_unused_listeners()

    def _translate_info(self, info: SessionInfo) -> SessionInfo:
        if not info.ports:
            self._remote_ports_by_session.pop(info.key, None)
            return info
        self._remote_ports_by_session[info.key] = {port.host_port for port in info.ports}
        return replace(
            info,
            ports=tuple(
                replace(port, host_port=self._ensure_listener(port.host_port)) for port in info.ports
            ),
        )

    def _ensure_listener(self, remote_port: int) -> int:
        """Return the local port for `remote_port`: the same number if it is free."""
        if remote_port not in self._listeners:
            try:
                listener = socket.create_server((_LOOPBACK_ADDRESS, remote_port))
            except OSError:
                listener = socket.create_server((_LOOPBACK_ADDRESS, 0))
            listener.setblocking(False)
            self._listeners[remote_port] = listener
            asyncio.get_running_loop().add_reader(listener, self._accept_connection, listener, remote_port)
        return int(self._listeners[remote_port].getsockname()[1])

    def _close_unused_listeners(self) -> None:
        for remote_port in self._listeners.keys() - set().union(*self._remote_ports_by_session.values()):
            with self._listeners.pop(remote_port) as listener:
                asyncio.get_running_loop().remove_reader(listener)

    def _accept_connection(self, listener: socket.socket, remote_port: int) -> None:
        with suppress(OSError):
            connection, peer = listener.accept()
            threading.Thread(
                target=self._relay_connection, args=(connection, peer, remote_port), daemon=True
            ).start()

    def _relay_connection(self, connection: socket.socket, peer: tuple[str, int], remote_port: int) -> None:
        with connection:
            if not _is_own_connection(peer, connection.getsockname()):
                return
            connection.setblocking(True)
            fd = connection.fileno()
            process = subprocess.Popen(
                self._build_command(remote_port),
                stdin=fd,
                stdout=fd,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        process.wait()


def _is_own_connection(peer: tuple[str, int], local: tuple[str, int]) -> bool:
    if Path("/proc/net/tcp").exists():
        return is_peer_current_user(peer, local)
    command = ["lsof", "-nP", "-Fn", "-a", f"-u{os.geteuid()}", f"-iTCP:{peer[1]}"]  # macOS has no /proc
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return "n{}:{}->{}:{}".format(*peer, *local) in output.splitlines()
