"""Build a root file system that needs no image: mount points for the host's programs."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .errors import SandboxError

CONTAINER_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
# Podman 4.7 and later mount /dev/shm read-only in a read-only container, unless it is listed.
TMPFS_DIRECTORIES = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
_PROGRAM_DIRECTORIES = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_ETC_PATTERNS = (  # the parts of /etc that programs need; none contains a secret
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "fonts",
    "java*",
    "ld.so.cache",
    "localtime",
    "maven/logging",
    "maven/m2.conf",
    "maven/toolchains.xml",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
)
_OVERLAY_DIRECTORY = "run/muntin/overlays"
_ROOT_DIRECTORIES = ("dev", "etc", "proc", "run", "sys", "tmp", "var", "var/tmp")


def list_host_mounts() -> list[Path]:
    """List the host directories that are mounted read-only, each at the same path in the container."""
    program_directories = [Path("/", name) for name in _PROGRAM_DIRECTORIES]
    return [
        *(path for path in program_directories if path.is_dir() and not path.is_symlink()),
        *filter(Path.is_dir, _list_etc_paths()),
    ]


def list_required_paths(root: Path) -> list[Path]:
    """List the entries of the tree at `root` whose deletion on the host makes every command fail."""
    return [root / "etc/passwd", *(root / name for name in _PROGRAM_DIRECTORIES if Path("/", name).exists())]


def find_python() -> str:
    """Return the path of a python3 that resolves under /usr, and so is mounted in the container."""
    for directory in ("/usr/bin", "/usr/local/bin"):
        if (executable := shutil.which("python3", path=directory)) and Path(
            executable
        ).resolve().is_relative_to("/usr"):
            return executable
    raise SandboxError("Containers need /usr/bin/python3. Install the python3 package, or set sandbox.image.")


def build_rootfs(
    root: Path, mount_points: Mapping[Path, bool], files: Mapping[Path, str | None], home_directory: str
) -> dict[Path, Path]:
    """Create the tree at `root`. `mount_points` maps each path to True for a directory, False for a file.

    `files` maps paths to their text, or to None for an empty directory. Return the source, by target, of each
    one that a mount would cover, for the caller to mount too. `home_directory` goes into /etc/passwd.
    Podman would create the mount points itself, but with a sub-uid whose files the user cannot delete.
    """
    root.mkdir(parents=True)
    for name in _ROOT_DIRECTORIES:
        (root / name).mkdir()
    for name in _PROGRAM_DIRECTORIES:
        if (link := Path("/", name)).is_symlink():
            (root / name).symlink_to(link.readlink())
    for name, mode in (("dev", 0o755), ("tmp", 0o1777), ("var/tmp", 0o1777)):  # runc copies it to the tmpfs
        (root / name).chmod(mode)
    uid, gid = os.geteuid(), os.getegid()
    (root / "etc/passwd").write_text(f"sandbox:x:{uid}:{gid}::{home_directory}:/bin/sh\n")
    (root / "etc/group").write_text(f"sandbox:x:{gid}:\n")
    for path in filter(Path.is_file, _list_etc_paths()):  # a copy is much faster than a mount
        (file := root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):
            shutil.copyfile(path, file)

    def is_covered(path: Path) -> bool:
        return any(parent in mount_points or parent in TMPFS_DIRECTORIES for parent in path.parents)

    sources_by_target = {}
    for index, (path, text) in enumerate(files.items()):
        entry = root / path.relative_to("/")
        if is_covered(path):
            entry = sources_by_target[path] = root / _OVERLAY_DIRECTORY / str(index)
        _create_entry(entry, text)
    for target, is_directory in mount_points.items():
        if not is_covered(target):
            _create_entry(root / target.relative_to("/"), None if is_directory else "")
    return sources_by_target


def _list_etc_paths() -> list[Path]:
    return [path for pattern in _ETC_PATTERNS for path in Path("/etc").glob(pattern)]


def _create_entry(path: Path, text: str | None) -> None:
    (path if text is None else path.parent).mkdir(parents=True, exist_ok=True)
    if text is not None:
        path.write_text(text, errors="surrogateescape")
