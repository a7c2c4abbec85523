"""Watch a directory with inotify, without polling."""

import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..paths import ensure_private_directory

if sys.platform == "linux":
    lazy from asyncinotify import Inotify, Mask


async def watch_directory(directory: Path, kind: Literal["written", "deleted"]) -> AsyncIterator[Path | None]:
    """Yield each path in `directory` that has an event of `kind`. Yield nothing if inotify is unavailable."""
    if sys.platform == "linux":
        masks = {"written": Mask.CLOSE_WRITE | Mask.MOVED_TO, "deleted": Mask.DELETE | Mask.MOVED_FROM}
        with suppress(OSError), Inotify() as events:
            events.add_watch(ensure_private_directory(directory), masks[kind])
            async for event in events:
                yield event.path
