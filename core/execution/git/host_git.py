"""The gateway's own git commands on the host. They never run a hook or a file system monitor."""

import errno
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

_TIMEOUT_SECONDS = 60
_INHERITED_GIT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_HARDENING_ARGUMENTS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


def run_git(
    *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] = frozendict(), is_query: bool = False
) -> bytes:
    """Run git with `arguments` and return its stdout. Raise `OSError` if it is missing or fails.

    `is_query` is for `git config`, which runs no program and must not report the hardening settings.
    """
    inherited_env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _INHERITED_GIT_VARIABLES
    }
    try:
        result = subprocess.run(
            ["git", *(() if is_query else _HARDENING_ARGUMENTS), *arguments],
            input=stdin,
            capture_output=True,
            cwd="/",
            env=inherited_env | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", **env},
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, f"git did not finish within {_TIMEOUT_SECONDS} seconds") from None
    if result.returncode:
        raise OSError(errno.EINVAL, result.stderr.decode(errors="replace").strip() or "git failed")
    return result.stdout
