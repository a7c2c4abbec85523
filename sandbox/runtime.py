"""Inspect this host's Podman installation without starting it."""

import os
import shutil
from pathlib import Path

from .errors import SandboxError

# This names no OCI runtime: Debian's runc conflicts with Docker's containerd.io, so apt would remove Docker.
INSTALL_INSTRUCTIONS = (
    "Debian or Ubuntu: sudo apt install podman uidmap catatonit. "
    "Fedora: sudo dnf install podman. Arch: sudo pacman -S podman."
)


def get_podman_label() -> str:
    return "podman rootful" if os.geteuid() == 0 else "podman"


def get_runtime_directory() -> Path:
    """Return the directory that holds the sockets of all this user's services and containers."""
    return Path("/tmp").resolve() / f"muntin-{os.geteuid()}"


def find_podman() -> str:
    if podman := shutil.which("podman"):
        return podman
    raise SandboxError(
        f"Tools run in Podman, which is not installed. Nothing was run. Install it. {INSTALL_INSTRUCTIONS}"
    )


def has_hybrid_cgroups() -> bool:
    return Path("/sys/fs/cgroup/unified").exists()


def select_oci_runtime() -> str | None:
    """Return the path of runc on hybrid cgroups, where crun fails. None selects Podman's default."""
    if has_hybrid_cgroups():
        return shutil.which("runc", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    return None
