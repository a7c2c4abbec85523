"""`muntin gateway` and `muntin logs`: control the gateway process, and read its log."""

import os
import socket
import threading
from contextlib import suppress
lazy import subprocess

import click

from ...core import launcher, systemd
from ...core.paths import HomePaths
from .client import connect_gateway
from .options import format_examples, json_option
from .output import print_json, print_stderr, print_stdout
from .service import install_service

_CHUNK_BYTES = 1 << 16


@click.group(
    "gateway",
    epilog=format_examples("muntin gateway status", "muntin gateway restart", "muntin gateway install"),
)
def gateway_group() -> None:
    """Control the background process that owns every session. Commands start it when they need it."""


@gateway_group.command("status")
@json_option
def print_gateway_status(as_json: bool) -> None:
    """Say whether the gateway runs. This starts nothing."""
    pid = launcher.find_gateway_pid(HomePaths.from_env())
    if as_json:
        print_json({"running": pid is not None, "pid": pid})
    else:
        print_stdout(f"The gateway is running, as process {pid}." if pid else "The gateway is not running.")


@gateway_group.command("start")
def start_gateway() -> None:
    """Start the gateway in the background, unless it runs."""
    with connect_gateway() as client:
        print_stdout(f"The gateway is running, as process {client.hello.pid}.")


@gateway_group.command("stop")
def stop_gateway() -> None:
    """Stop the gateway. Unfinished runs go on when it next starts."""
    print_stdout(
        "The gateway has stopped."
        if launcher.stop_gateway(HomePaths.from_env())
        else "The gateway was not running."
    )


@gateway_group.command("restart")
@click.pass_context
def restart_gateway(ctx: click.Context, /) -> None:
    """Stop the gateway and start it again, as after an upgrade."""
    home = HomePaths.from_env()
    if systemd.is_managed_by_systemd(home):
        systemd.restart_unit()
    else:
        launcher.stop_gateway(home)
    ctx.invoke(start_gateway)


@gateway_group.command("run")
def run_gateway() -> None:
    """Run the gateway in the foreground."""
    os.execv(launcher.GATEWAY_COMMAND[0], launcher.GATEWAY_COMMAND)


gateway_group.add_command(install_service)


@gateway_group.command("stdio")
def relay_stdio() -> None:
    """Join the gateway's socket to stdin and stdout. `muntin --host` runs this at the far end."""
    with launcher.connect_or_start(HomePaths.from_env()) as connection, suppress(ConnectionError):
        threading.Thread(target=_forward_stdin, args=[connection], daemon=True).start()
        while data := connection.recv(_CHUNK_BYTES):
            click.echo(data, nl=False)


def _forward_stdin(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _CHUNK_BYTES):
            connection.sendall(data)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


@click.command("logs", epilog=format_examples("muntin logs", "muntin logs -f -n 0"))
@click.option(
    "--lines", "-n", "line_count", type=click.IntRange(0), default=100, help="How many of the last lines."
)
@click.option("--follow", "-f", is_flag=True, help="Go on printing lines as they are written.")
def print_logs(line_count: int, follow: bool) -> None:
    """Print the end of the gateway's log. This starts nothing."""
    log_path = HomePaths.from_env().log_file
    if not (follow or log_path.exists()):
        print_stderr(f"There is no {log_path} yet.")
        return
    follow_options = ["-F"] if follow else []
    command = ["tail", "-n", str(line_count), *follow_options, str(log_path)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as tail_process:
        try:
            for line in tail_process.stdout or ():
                print_stdout(line.removesuffix("\n"))
        finally:
            tail_process.terminate()
