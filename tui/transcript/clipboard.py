"""Copy text to the clipboard of a terminal, including over SSH and inside tmux."""

import asyncio
import os
from subprocess import DEVNULL, PIPE
from typing import Any

from textual.app import App

TMUX_TIMEOUT_SECONDS = 5


def copy_to_clipboard(app: App[Any], text: str) -> None:
    """Send `text` to the terminal and to tmux.

    A terminal sends no acknowledgement, so success is not claimed.
    """
    if not text:
        app.notify("There is nothing to copy.")
        return
    app.copy_to_clipboard(text)  # plain OSC 52, because tmux drops the wrapped form unless passthrough is on
    app.run_worker(_report_copy_result(app, text), group="clipboard")


async def _report_copy_result(app: App[Any], text: str) -> None:
    line_count = text.count("\n") + 1
    description = f"{line_count} lines" if line_count > 1 else "the text"
    message = f"Offered {description} to your terminal's clipboard."
    if os.environ.get("TMUX"):
        is_loaded = await _load_tmux_buffer(text)
        message += " It is in tmux's buffer too." if is_loaded else " tmux did not take it."
    app.notify(message, timeout=3)


async def _load_tmux_buffer(text: str) -> bool:
    # With -w, tmux forwards the buffer to the terminal; by default it does not forward a program's OSC 52.
    try:
        process = await asyncio.create_subprocess_exec(
            "tmux", "load-buffer", "-w", "-", stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
        )
    except OSError:
        return False
    try:
        await asyncio.wait_for(process.communicate(text.encode()), TMUX_TIMEOUT_SECONDS)
    except TimeoutError:
        process.kill()
    return await process.wait() == 0
