"""Blocking connectors to a gateway: the local socket, and the user's `ssh` command."""

import socket
import subprocess
from collections.abc import Callable
lazy from tempfile import TemporaryDirectory, TemporaryFile

from ...core import launcher
from ...core.errors import MuntinError
from ...core.paths import HomePaths

type Connector = Callable[[bool], socket.socket]
"""Returns a connected socket, or raises `MuntinError`. The argument is whether to start a stopped gateway."""


def make_local_connector(home: HomePaths) -> Connector:
    def connect_socket(start_gateway: bool) -> socket.socket:
        # A stale socket file means a crash, so restart. A gateway that was stopped stays stopped.
        if start_gateway or (not launcher.find_gateway_pid(home) and home.socket_path.exists()):
            return launcher.connect_or_start(home)
        if connection := launcher.try_connect(home):
            return connection
        raise MuntinError("The gateway has stopped. Sending a message starts it again.")

    return connect_socket


class SshConnector:
    """A `Connector` to `host`. It first connects in the constructor, while ssh can prompt for a password."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._process: subprocess.Popen[bytes] | None = None
        # Forwarded ports share the connection, so that they need no second login.
        self._control_directory = TemporaryDirectory(prefix="muntin-ssh-", dir="/tmp")  # a short socket path
        self._control_options = ["-S", f"{self._control_directory.name}/control"]
        self._master_options = ["-oControlMaster=auto", "-oControlPersist=no"]
        try:
            if _has_connection_sharing(host):
                self._control_options = self._master_options = []
            self._initial_socket: socket.socket | None = self._spawn_ssh()
        except BaseException:
            self.close()
            raise

    def __call__(self, start_gateway: bool) -> socket.socket:
        initial_socket, self._initial_socket = self._initial_socket, None
        return initial_socket or self._spawn_ssh("-oBatchMode=yes", "-oConnectTimeout=10")

    def build_tunnel_command(self, remote_port: int) -> list[str]:
        """Return the command that joins its stdin and stdout to `remote_port` on the host's loopback."""
        return [
            "ssh",
            "-oBatchMode=yes",
            *self._control_options,
            f"-W127.0.0.1:{remote_port}",
            "--",
            self._host,
        ]

    def close(self) -> None:
        self._terminate_ssh()
        self._control_directory.cleanup()

    def _terminate_ssh(self) -> None:
        if self._process:
            with self._process:
                self._process.terminate()

    def _spawn_ssh(self, *ssh_options: str) -> socket.socket:
        self._terminate_ssh()
        local_socket, child_socket = socket.socketpair()
        command = [
            "ssh",
            "-T",
            "-oServerAliveInterval=15",
            *self._control_options,
            *self._master_options,
            *ssh_options,
            "--",
            self._host,
            "muntin gateway stdio",
        ]
        with TemporaryFile() as stderr_file:
            try:
                with child_socket:
                    child_fd = child_socket.fileno()
                    self._process = subprocess.Popen(
                        command, stdin=child_fd, stdout=child_fd, stderr=stderr_file
                    )
            except OSError as error:
                local_socket.close()
                raise MuntinError(f"Cannot run ssh: {error.strerror}.") from None
            if local_socket.recv(1, socket.MSG_PEEK):
                return local_socket
            local_socket.close()
            is_command_missing = self._process.wait() == 127
            stderr_file.seek(0)
            reason = stderr_file.read().decode(errors="replace").strip().rpartition("\n")[2]
        hint = " Install muntin there, on the PATH that ssh commands get." if is_command_missing else ""
        raise MuntinError(f"Cannot reach muntin on {self._host}: {reason.rstrip('.') or 'ssh ended'}.{hint}")


def _has_connection_sharing(host: str) -> bool:
    """Return True if the user's SSH config already shares the connections to `host`."""
    try:
        output = subprocess.run(["ssh", "-G", "--", host], capture_output=True, check=False).stdout
    except OSError as error:
        raise MuntinError(f"Cannot run ssh: {error.strerror}.") from None
    return b"\ncontrolpath " in output and b"\ncontrolmaster false" not in output
