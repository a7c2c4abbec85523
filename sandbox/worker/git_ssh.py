"""What git runs in place of `ssh` in a container. It asks the gateway to make the connection."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from .frames import FAILURE_FRAME, RESULT_FRAME, STDOUT_FRAME, WorkerFrameDecoder

_SSH_FAILURE_EXIT_CODE = 255


def relay_connection(socket_path: str, ssh_arguments: list[str]) -> NoReturn:
    """Send `ssh_arguments` and stdin to `socket_path`, and exit as the remote command does."""
    connection, decoder = socket.socket(socket.AF_UNIX), WorkerFrameDecoder()
    with suppress(OSError):
        connection.connect(socket_path)
        connection.sendall(json.dumps(ssh_arguments).encode() + b"\n")
        threading.Thread(target=_forward_stdin, args=(connection,), daemon=True).start()
        while data := connection.recv(1 << 16):
            for kind, _, payload in decoder.decode_frames(data):
                if kind == RESULT_FRAME:
                    os._exit(int(payload))
                if kind == FAILURE_FRAME:
                    _exit_with_error(payload)
                stream = sys.stdout.buffer if kind == STDOUT_FRAME else sys.stderr.buffer
                stream.write(payload)
                stream.flush()
    _exit_with_error(b"The gateway closed the SSH connection.")


def _forward_stdin(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def _exit_with_error(message: bytes) -> NoReturn:
    os.write(2, b"muntin: " + message + b"\n")
    os._exit(_SSH_FAILURE_EXIT_CODE)
