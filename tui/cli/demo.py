"""`muntin demo`: run a tour with a scripted model in a temporary home."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ...core.errors import MuntinError
from ...core.protocol.cron import AddJob, JobSettings
from ...core.protocol.demo import BRIEFING_PROMPT, OPENING_PROMPT, SetBanner
from ...core.protocol.sessions import SendMessage
from .client import connect_gateway
from .options import format_examples
from .output import print_stderr

_TOKEN_DELAY_SECONDS = 0.05
_BRIEFING_DELAY_SECONDS = 20
_SCREEN_ENTRY_CODE = "from muntin.tui.cli import main; main()"


@click.command("demo", epilog=format_examples("muntin demo", "muntin demo --speed 2"))
@click.option("--speed", type=click.FloatRange(0.1, 100), default=1.0, help="How fast the script plays.")
def run_demo(speed: float) -> None:
    """Take a tour, with no key. Only the model is scripted; panes, containers, confirms and cron are real.

    It runs in a throwaway home, which is removed when you leave.
    """
    if not (os.isatty(0) and os.isatty(1)):
        raise MuntinError("The demo needs a terminal. Over SSH, use ssh -t.")
    with start_demo(speed):
        while subprocess.run([sys.executable, "-P", "-c", _SCREEN_ENTRY_CODE], cwd="/").returncode == 0:
            print_stderr(
                "You have detached, and everything still runs. Press Enter to go back, or q and Enter to end."
            )
            if sys.stdin.readline() != "\n":
                break
    print_stderr("The demo is over, and its home is removed.")


@contextmanager
def start_demo(speed: float) -> Iterator[None]:
    """Set `MUNTIN_HOME` to a temporary home, and start the scripted scenario in it at `speed`.

    The model process removes that home when its stdin closes, and so however this process exits.
    """
    command = [sys.executable, "-P", "-m", "muntin.core.demo", str(_TOKEN_DELAY_SECONDS / speed)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
    ) as model_process:
        if not (model_process.stdout and (home := model_process.stdout.readline().strip())):
            raise MuntinError("The demo's model could not start.")
        os.environ["MUNTIN_HOME"] = home
        with connect_gateway() as client:
            client.send_request(SetBanner("demo", "Demo: the model is scripted. Everything else is real."))
            delay_seconds = max(round(_BRIEFING_DELAY_SECONDS / speed), 2)
            client.send_request(
                AddJob("briefing", JobSettings(at=f"in {delay_seconds}s", message=BRIEFING_PROMPT))
            )
            client.send_request(SendMessage(OPENING_PROMPT))
        yield
