"""Run the installed command in a real tmux with default settings, and through a real sshd."""

import asyncio
import getpass
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.driver import MUNTIN_EXECUTABLE, TIMEOUT_SECONDS


class TmuxDriver:
    """A private tmux server, with one window that runs `muntin`."""

    def __init__(self, home):
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", str(home.state_directory / "tmux.sock")]
        self._working_directory = home.state_directory

    def __enter__(self):
        self.run_command("start-server", ";", "set", "-s", "exit-empty", "off")
        return self

    def __exit__(self, *exc_info):
        self.run_command("kill-server")

    def run_command(self, *arguments, input=None):
        env = os.environ | {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"}
        return subprocess.check_output([*self._command, *arguments], input=input, env=env, encoding="utf-8")

    def start_muntin(self, *arguments, size=(200, 50), **env):
        shell = ["sh", "-c", 'env "$@"; echo "exit status $?"; exec cat', "sh"]
        command = [*shell, *(f"{name}={value}" for name, value in env.items()), MUNTIN_EXECUTABLE, *arguments]
        self.run_command(
            "new-session",
            "-d",
            "-x",
            str(size[0]),
            "-y",
            str(size[1]),
            "-c",
            str(self._working_directory),
            *command,
        )

    def disconnect_client(self):
        self.run_command("kill-session")

    def send_keys(self, *keys):
        self.run_command("send-keys", *keys)

    @property
    def text(self):
        return self.run_command("capture-pane", "-p", "-J", "-S", "-")

    def get_format_variable(self, name):
        return self.run_command("display-message", "-p", f"#{{{name}}}").strip()

    async def wait_until(self, predicate):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := predicate()):
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.03)
        return value

    async def wait_for_text(self, *texts):
        await self.wait_until(lambda: all(map(self.text.__contains__, texts)))

    async def wait_for_text_absent(self, text):
        await self.wait_until(lambda: text not in self.text)

    async def wait_for_exit_status(self):
        """Wait for the command to exit, and return its exit status."""
        return int((await self.wait_until(lambda: re.search(r"exit status (\d+)", self.text)))[1])


@contextmanager
def run_sshd(config_directory, remote_home):
    """Run sshd for this user on loopback. Yield a PATH on which `ssh far` connects with a new key."""
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", config_directory / name], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (config_directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {config_directory}/host\n"
        f"AuthorizedKeysFile {config_directory}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"SetEnv MUNTIN_HOME={remote_home.state_directory} "
        f"PATH={Path(MUNTIN_EXECUTABLE).parent}:{os.defpath}\n"
    )
    (config_directory / "known_hosts").write_text(
        f"[127.0.0.1]:{port} {(config_directory / 'host.pub').read_text()}"
    )
    (config_directory / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {config_directory}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {config_directory}/known_hosts\n"
    )
    ssh_command = shlex.join([shutil.which("ssh"), "-F", str(config_directory / "ssh_config")])
    (config_directory / "ssh").write_text(
        f'#!/bin/sh\necho $$ >{config_directory}/ssh.pid\nexec {ssh_command} "$@"\n'
    )
    (config_directory / "ssh").chmod(0o700)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    command = ["/usr/sbin/sshd", "-D", "-e", "-f", config_directory / "sshd_config"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening" in line for line in server.stderr)
            yield f"{config_directory}:{os.environ['PATH']}"
        finally:
            server.terminate()
