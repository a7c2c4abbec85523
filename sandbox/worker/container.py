"""Setup that the worker performs as a container's PID 1: mount checks and limits."""

from __future__ import annotations

import os
import resource
from pathlib import Path
from typing import Any

from .files import get_file_identity

_LIMIT_SOURCES = {  # for each limit: its cgroup v2 and v1 files, and the closest rlimit
    "processes": (("pids.max", "pids/pids.max"), resource.RLIMIT_NPROC),
    "memory": (("memory.max", "memory/memory.limit_in_bytes"), resource.RLIMIT_DATA),
}


def verify_mounts(mounts: list[dict[str, Any]]) -> None:
    """Raise `ValueError` unless each of `mounts` is the validated inode, and read-only if requested.

    Podman mounts by path, and another container can replace a path with a symlink while this one starts.
    """
    mountinfo_lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    mount_points = {line.split(b" ")[4] for line in mountinfo_lines}
    for mount in mounts:
        target = mount["target"]
        escaped_target = b"".join(
            b"\\%03o" % byte if byte in b" \t\n\\" else b"%c" % byte for byte in os.fsencode(target)
        )
        if escaped_target not in mount_points or get_file_identity(Path(target)) != mount["identity"]:
            raise ValueError(f"{target} changed while the container was starting. Try again.")
        if not mount["writable"] and not os.statvfs(target).f_flag & os.ST_RDONLY:
            raise ValueError(f"Podman did not mount {target} read-only.")


def select_fallback_rlimits(limits: dict[str, int]) -> dict[str, tuple[int, int]]:
    """Return the rlimit resource and value for each of `limits` that no cgroup enforces."""
    return {
        name: (_LIMIT_SOURCES[name][1], limit_value)
        for name, limit_value in limits.items()
        if not any(
            _is_enforced_by_cgroup(cgroup_file, limit_value) for cgroup_file in _LIMIT_SOURCES[name][0]
        )
    }


def _is_enforced_by_cgroup(cgroup_file: str, limit_value: int) -> bool:
    try:
        return int(Path("/sys/fs/cgroup", cgroup_file).read_text()) <= limit_value
    except (OSError, ValueError):
        return False
