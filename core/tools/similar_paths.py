"""The existing path that a missing one was probably meant to be."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from ...sandbox.errors import SandboxError
from .text_replacement import normalize_lookalikes
lazy from ...sandbox.worker_client import WorkerClient

_MAX_COMPARED_NAMES = 5000
_MAX_PATH_PARTS = 20
# Quotes, an @ mention, a file URL or a line number around a path.
_DECORATION_PATTERN = re.compile(r"""^[\s"'`@]+|^file://|(:\d+){0,2}[\s"'`]*$""")


async def find_similar_path(
    worker: WorkerClient, working_directory: Path, raw_path: str, *, allow_typos: bool
) -> Path | None:
    """Find an existing path that differs from `raw_path` only in decoration, letter case or lookalikes.

    With `allow_typos`, a name may also be misspelled, and the first component may be superfluous.
    """
    path = Path(_DECORATION_PATTERN.sub("", raw_path).replace("\\", "/"))
    candidates = [path, Path(*path.parts[1:])] if allow_typos and len(path.parts) > 1 else [path]
    for candidate in candidates:
        with suppress(SandboxError):
            if match := await _match_path(
                worker, working_directory / candidate, allow_typos, _MAX_PATH_PARTS
            ):
                return match
    return None


async def _match_path(worker: WorkerClient, path: Path, allow_typos: bool, max_depth: int) -> Path | None:
    if (await worker.resolve_path(path)).kind != "missing":
        return path
    if not max_depth or not (parent := await _match_path(worker, path.parent, allow_typos, max_depth - 1)):
        return None
    listing = await worker.list_directory((await worker.resolve_path(parent)).path, 0, _MAX_COMPARED_NAMES)
    names = {normalize_lookalikes(name.rstrip("/")).casefold(): name for name in listing.names}
    key = normalize_lookalikes(path.name).casefold()
    if key not in names and allow_typos:
        key = next(iter(get_close_matches(key, names, n=1, cutoff=0.75)), key)
    return parent / names[key] if key in names else None
