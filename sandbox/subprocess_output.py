"""Capture the output of a program on the host."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import IO


async def capture_output(
    *argv: str | Path, stdin: IO[bytes] | None = None, timeout_seconds: float | None = 10
) -> str | None:
    """Run `argv` and return its stdout, or None if it is missing, fails or exceeds `timeout_seconds`."""
    pipe, devnull = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    with suppress(OSError):
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=stdin or devnull, stdout=pipe, stderr=devnull
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), timeout_seconds)
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode == 0:
            return output.decode(errors="replace").strip()
    return None
