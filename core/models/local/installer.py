"""Install a local model. The download runs in a subprocess, so the gateway never imports its libraries."""

import asyncio
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from ...errors import MuntinError
from ...paths import ensure_private_directory
from .catalog import (
    LOCAL_MODEL_CATALOG,
    find_gguf_file,
    get_download_megabytes,
    get_weights_path,
    resolve_catalog_name,
)


async def install_local_model(
    local_model_directory: Path, name_or_path: str | None, on_progress: Callable[[str], None]
) -> str:
    """Download what `name_or_path` still needs, and return its model name without the `local/` prefix.

    `name_or_path` is a catalog model or a GGUF file. After a cancellation or failure, the next call resumes
    the download.
    """
    name_or_path = name_or_path or next(iter(LOCAL_MODEL_CATALOG))
    gguf_path = find_gguf_file(name_or_path)
    model_name = (
        _link_gguf_file(local_model_directory, gguf_path) if gguf_path else resolve_catalog_name(name_or_path)
    )
    if not get_download_megabytes(local_model_directory, name_or_path):
        return model_name
    argv = [sys.executable, "-P", "-m", f"{__package__}.download"]
    argv.append(str(ensure_private_directory(local_model_directory)))
    if not gguf_path:
        argv.append(model_name)
    process = await asyncio.create_subprocess_exec(
        *argv,
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    assert process.stdout
    last_line = "the download stopped"
    try:
        async for line in process.stdout:
            on_progress(last_line := line.decode(errors="replace").strip())
        if await process.wait():
            raise MuntinError(
                f"Cannot fetch {model_name}: {last_line.rstrip('.')}. Choose it again to resume."
            )
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return model_name


def _link_gguf_file(local_model_directory: Path, gguf_path: Path) -> str:
    model_name = re.sub(r"[^a-z0-9._-]", "-", gguf_path.stem.lower())[:100]
    while (
        link_path := get_weights_path(local_model_directory, model_name)
    ).exists() and not link_path.samefile(gguf_path):
        model_name += "_"
    if not link_path.exists():
        link_path.unlink(missing_ok=True)  # Remove a dangling symlink.
        ensure_private_directory(link_path.parent)
        link_path.symlink_to(gguf_path)
    return model_name
