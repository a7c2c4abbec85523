"""Test whether tools can run on this host by starting a container, and give a fix for each failed check."""

import asyncio
import getpass
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from ...sandbox.container import BindMount, ContainerSpec, open_container_worker
from ...sandbox.errors import SandboxError
from ...sandbox.podman_service import STORAGE_DRIVERS, PodmanService
from ...sandbox.runtime import (
    INSTALL_INSTRUCTIONS,
    get_runtime_directory,
    has_hybrid_cgroups,
    select_oci_runtime,
)
from ...sandbox.subprocess_output import capture_output
from ...sandbox.worker_client import WorkerInfo
from ..boxes.system_keyring import KeyringError, NoKeyringError, call_keyring
from ..config.agent import AgentConfig
from ..execution.mount_check import list_mount_errors
from ..execution.podman_services import get_podman_service
from ..paths import HomePaths
from ..protocol.doctor import DiagnosticCheck

_FULL_DISK_BYTES, _LOW_DISK_BYTES = 16 << 20, 512 << 20
_FALLBACK_LIMIT_DESCRIPTIONS = {
    "memory": "memory is limited for each process",
    "processes": "processes are limited by a ulimit",
}


async def run_diagnostics(home: HomePaths, agent_configs: Mapping[str, AgentConfig]) -> list[DiagnosticCheck]:
    podman_checks, linger_check, keyring_check = await asyncio.gather(
        _check_podman(home), check_linger(), _check_keyring()
    )
    return [
        *podman_checks,
        check_subuid(Path("/etc")),
        *_check_mounts(home, agent_configs),
        check_disk_space([home.data_directory, get_runtime_directory().parent]),
        linger_check,
        _check_selinux(),
        keyring_check,
    ]


async def _check_podman(home: HomePaths) -> list[DiagnosticCheck]:
    if not shutil.which("podman"):
        return [
            DiagnosticCheck(
                "podman", "fail", "Not installed. Chat works, and tools do not.", INSTALL_INSTRUCTIONS
            )
        ]
    version = await capture_output("podman", "--version") or "Unknown version"
    checks = [DiagnosticCheck("podman", "ok", f"{version}, rootless.")]
    if os.geteuid() == 0:
        warning = f"{version}, rootful: a command that escaped would be root."
        checks = [DiagnosticCheck("podman", "warn", warning, "Run muntin as an ordinary user.")]
    service, started_at = get_podman_service(home, persist_images=False), time.monotonic()
    try:
        async with service.ensure_running():
            worker_info = await _probe_container(service)
            success_message = (
                f"Started one and used a private directory from it, in {time.monotonic() - started_at:.1f} s."
            )
            host_info = (await service.call_api(lambda client: client.info()))["host"]
    except (SandboxError, OSError) as error:
        fix = f"Check that Podman is fully installed. {INSTALL_INSTRUCTIONS}"
        if has_hybrid_cgroups() and not select_oci_runtime():
            fix = "Install runc: this machine has hybrid cgroups, on which crun fails."
        return [
            *checks,
            DiagnosticCheck(
                "container",
                "fail",
                str(error),
                fix,
            ),
        ]
    runtime_description = (
        f"{host_info['ociRuntime']['version'].splitlines()[0]}, on cgroups {host_info['cgroupVersion']}."
    )
    if select_oci_runtime():
        runtime_description += " crun fails on hybrid cgroups."
    storage_check = DiagnosticCheck("storage", "ok", f"{service.storage_driver}.")
    if service.storage_driver != STORAGE_DRIVERS[0]:
        storage_check = DiagnosticCheck(
            "storage", "warn", f"{service.storage_driver}, so images are slow.", "Install fuse-overlayfs."
        )
    return [
        *checks,
        DiagnosticCheck("container", "ok", success_message),
        DiagnosticCheck("runtime", "ok", runtime_description),
        storage_check,
        _check_limits(worker_info.unenforced_limits, podman_rejects_limits=not service.supports_limits),
    ]


async def _probe_container(service: PodmanService) -> WorkerInfo:
    with TemporaryDirectory() as temporary_path:
        directory, output = Path(temporary_path).resolve(), bytearray()
        (directory / "in").write_text("muntin")
        worker = await open_container_worker(
            service, ContainerSpec([BindMount(directory, directory, writable=True)])
        )
        try:
            exit_code = await worker.start_process(
                "cat in > out", directory, output.extend
            ).wait_for_exit_code()
        finally:
            await worker.close()
        if exit_code or (directory / "out").stat().st_uid != os.geteuid():
            raise SandboxError(
                f"A container cannot access mounted files as your user. {output.decode(errors='replace')}"
            )
        return worker.info


def _check_limits(unenforced_limits: tuple[str, ...], podman_rejects_limits: bool) -> DiagnosticCheck:
    if not unenforced_limits:
        return DiagnosticCheck("limits", "ok", "A cgroup limits each container's memory and processes.")
    cause = "Podman refuses cgroup limits" if podman_rejects_limits else "No cgroup is delegated"
    fallback_descriptions = _FALLBACK_LIMIT_DESCRIPTIONS | (
        {"processes": "processes are not limited"} if os.geteuid() == 0 else {}
    )
    return DiagnosticCheck(
        "limits",
        "warn",
        f"{cause}, so {' and '.join(fallback_descriptions[name] for name in unenforced_limits)}.",
        "For limits on the whole container, use cgroups v2 and a systemd user session.",
    )


def check_disk_space(directories: list[Path]) -> DiagnosticCheck:
    """Check the free space and inodes of the fullest file system among those of `directories`."""
    free_bytes_by_directory = {}
    for directory in directories:
        usage = os.statvfs(directory)
        has_inodes = usage.f_favail or not usage.f_files  # btrfs reports no inode count
        free_bytes_by_directory[directory] = usage.f_bavail * usage.f_frsize if has_inodes else 0
    directory, free_bytes = min(free_bytes_by_directory.items(), key=lambda item: item[1])
    detail = f"{free_bytes >> 20:,} MiB can be written to {directory}."
    if free_bytes >= _LOW_DISK_BYTES:
        return DiagnosticCheck("disk", "ok", detail)
    status: Literal["fail", "warn"] = "fail" if free_bytes < _FULL_DISK_BYTES else "warn"
    return DiagnosticCheck("disk", status, detail, "Delete files on that file system.")


def check_subuid(etc_directory: Path) -> DiagnosticCheck:
    if os.geteuid() == 0:
        return DiagnosticCheck("subuid", "ok", "Root needs no range.")
    user = getpass.getuser()
    for file in (etc_directory / "subuid", etc_directory / "subgid"):
        lines = file.read_text(errors="replace").splitlines() if file.exists() else []
        if not any(line.partition(":")[0] in (user, str(os.geteuid())) for line in lines):
            fix = f"Run: sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {user}"
            return DiagnosticCheck(
                "subuid", "warn", f"{file} has no range for {user}, and Podman needs one.", fix
            )
    if not shutil.which("newuidmap"):
        return DiagnosticCheck(
            "subuid", "warn", "newuidmap is missing, and Podman needs it.", "Install uidmap."
        )
    return DiagnosticCheck("subuid", "ok", f"{user} has a range.")


def _check_mounts(home: HomePaths, agent_configs: Mapping[str, AgentConfig]) -> Iterator[DiagnosticCheck]:
    for agent_id, config in agent_configs.items():
        for message in list_mount_errors(home, agent_id, config):
            yield DiagnosticCheck("mounts", "fail", message)


async def check_linger() -> DiagnosticCheck:
    output = await capture_output("loginctl", "show-user", str(os.geteuid()), "--property=Linger")
    if output is None:
        return DiagnosticCheck("linger", "ok", "No systemd login session, so a logout ends nothing.")
    if output.endswith("yes"):
        return DiagnosticCheck("linger", "ok", "On.")
    detail = "Off, so systemd may end running commands and the gateway when you log out."
    return DiagnosticCheck("linger", "warn", detail, "Run: loginctl enable-linger")


def _check_selinux() -> DiagnosticCheck:
    enforce_file = Path("/sys/fs/selinux/enforce")
    if not enforce_file.exists() or enforce_file.read_text().strip() != "1":
        return DiagnosticCheck("selinux", "ok", "Not enforcing.")
    return DiagnosticCheck(
        "selinux", "ok", "Enforcing. Containers run unlabelled, so that your files keep their labels."
    )


async def _check_keyring() -> DiagnosticCheck:
    try:
        backend_name = await call_keyring(
            lambda backend: backend.get_password("muntin", "doctor") or backend.name
        )
    except NoKeyringError:
        return DiagnosticCheck("keyring", "ok", "None, so keys are kept in a file that only you can read.")
    except KeyringError as error:
        return DiagnosticCheck(
            "keyring", "warn", f"Its keys cannot be read: {error}.", "Unlock it, or add them again."
        )
    return DiagnosticCheck("keyring", "ok", f"{backend_name}.")
