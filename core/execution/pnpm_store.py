"""The path of pnpm's store. pnpm records it in node_modules, and refuses to continue with another one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .symlinks import read_file_head


def find_pnpm_store(shell_env: Mapping[str, str], user_home: Path, project: Path) -> Path:
    """Return the store that pnpm uses for `project` on the host."""
    config_directory = Path(shell_env.get("XDG_CONFIG_HOME") or user_home / ".config", "pnpm")
    for path in (config_directory / "config.yaml", config_directory / "rc", user_home / ".npmrc"):
        pattern = rb"(?m)^(?:store-dir\s*=|storeDir:)\s*[\"']?((?:/|~/)[^\"'\r\n]+)"
        if store_match := re.search(pattern, read_file_head(path.resolve(), 1 << 20)):
            return Path(os.fsdecode(store_match[1]).strip()).expanduser()
    data_directory = Path(shell_env.get("XDG_DATA_HOME") or user_home / ".local/share")
    pnpm_home = Path(shell_env.get("PNPM_HOME") or data_directory / "pnpm").absolute()
    device = project.stat().st_dev
    if next(path for path in (pnpm_home, *pnpm_home.parents) if path.exists()).stat().st_dev == device:
        return pnpm_home / "store"
    # pnpm needs hard links, so it uses the topmost writable directory on the project's file system.
    writable_ancestors = [
        path for path in project.parents if path.stat().st_dev == device and os.access(path, os.W_OK)
    ]
    return [project, *writable_ancestors][-1] / ".pnpm-store"
