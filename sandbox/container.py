"""Run a worker in a Podman container: read-only root, no capabilities, no network, the user's uid."""

import asyncio
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import rootfs
from .errors import SandboxError, WorkerLostError
from .podman_service import PodmanService, build_podman_error
from .runtime import get_podman_label
from .worker.files import get_file_identity
from .worker.frames import WorkerFrameDecoder
from .worker_client import (
    WORKER_PACKAGE_PATH,
    WorkerClient,
    WorkerSetup,
    WorkerTransport,
    build_worker_arguments,
)

PROXY_PORT = 3128
_WORKER_MOUNT_PATH = Path("/run/muntin/worker")
_PROXY_SOCKET_PATH = Path("/run/muntin/proxy.sock")
TUNNEL_SOCKET_PATH = Path("/run/muntin/tunnel.sock")
_STDERR_STREAM_ID = 2
_MISSING_PYTHON_MESSAGE = (
    "The image needs Python 3.9 or later, as python3, with its standard library. "
    "Install it in the image, or set sandbox.image to another image."
)


@dataclass(frozen=True, slots=True)
class BindMount:
    """A host path that is mounted into a container."""

    source: Path  # must contain no symlink
    target: Path
    writable: bool = False


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    """The settings of one container. If `image` is None, it mounts the host's programs read-only."""

    mounts: Sequence[BindMount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    bin_directories: Sequence[Path] = ()  # prepended to PATH
    image: str | None = None
    memory_limit_bytes: int = 4 << 30
    process_limit: int = 1024
    proxy_socket: Path | None = None  # a Unix socket, reachable in the container on `PROXY_PORT`
    tunnel_socket: Path | None = None  # a Unix socket, mounted at `TUNNEL_SOCKET_PATH`
    host_ports: Sequence[int] = ()  # each leads to `tunnel_socket`, with the header "host PORT\n"
    # Read-only files, or for None empty directories, which also cover what a mount has. Ignored with `image`.
    files: Mapping[Path, str | None] = field(default_factory=dict)


async def open_container_worker(service: PodmanService, spec: ContainerSpec) -> WorkerClient:
    """Start a container from `spec` and return the client of its worker.

    The container is removed when the client is closed, or when this process exits for any reason.
    """
    setup = _build_worker_setup(spec)
    async with AsyncExitStack() as exit_stack:
        await exit_stack.enter_async_context(service.ensure_running())
        try:
            reader, writer, rootfs_directory = await _start_container(
                service, spec, exit_stack, service.supports_limits
            )
        except SandboxError as error:
            if spec.image and "python3" in str(error):
                raise SandboxError(_MISSING_PYTHON_MESSAGE) from None
            if not re.search(r"cgroup|controller|pids|memory", str(error)):
                raise
            reader, writer, rootfs_directory = await _start_container(
                service, spec, exit_stack, apply_limits=False
            )
            service.supports_limits = False
        required_paths = [
            *filter(None, (spec.proxy_socket, spec.tunnel_socket)),
            *([] if spec.image else rootfs.list_required_paths(rootfs_directory)),
        ]
        transport = WorkerTransport(
            get_podman_label(),
            _iter_output_chunks(reader),
            writer.write,
            exit_stack.pop_all().aclose,
            is_intact=lambda: all(map(os.path.lexists, required_paths)),
        )
    try:
        return await WorkerClient.open(transport, setup)
    except WorkerLostError as error:
        raise (SandboxError(f"{_MISSING_PYTHON_MESSAGE} {error}") if spec.image else error) from None


def requires_supplementary_group(path: Path) -> bool:
    """Return True if this user's access to `path` depends on a group other than the primary one."""
    stat_result = path.stat()
    return stat_result.st_uid != os.geteuid() and stat_result.st_gid in set(os.getgroups()) - {os.getegid()}


def _build_worker_setup(spec: ContainerSpec) -> WorkerSetup:
    try:
        mounts = [
            {
                "target": str(mount.target),
                "writable": mount.writable,
                "identity": get_file_identity(mount.source),
            }
            for mount in spec.mounts
        ]
    except OSError as error:
        raise SandboxError(f"Cannot mount {error.filename}: {error.strerror}.") from None
    return WorkerSetup(
        roots=["/"],
        env=spec.env,
        programs=[str(directory) for directory in spec.bin_directories],
        mounts=mounts,
        limits={"memory": spec.memory_limit_bytes, "processes": spec.process_limit},
        forwards=[
            *([(PROXY_PORT, str(_PROXY_SOCKET_PATH), "")] if spec.proxy_socket else []),
            *((port, str(TUNNEL_SOCKET_PATH), f"host {port}\n") for port in spec.host_ports),
        ],
    )


async def _start_container(
    service: PodmanService, spec: ContainerSpec, exit_stack: AsyncExitStack, apply_limits: bool
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, Path]:
    """Return the stdio streams and root directory of a new container, which `exit_stack` removes."""
    container_name = f"muntin-{secrets.token_hex(6)}"
    rootfs_directory = service.runtime_directory / "places" / container_name
    writer: asyncio.StreamWriter | None = None

    async def remove_container() -> None:
        try:
            with suppress(SandboxError):  # it is already removed, or will be when its stdin closes
                await service.call_api(lambda client: client.containers.remove(container_name, force=True))
        finally:
            if writer:
                writer.close()
        await asyncio.to_thread(shutil.rmtree, rootfs_directory, ignore_errors=True)

    exit_stack.push_async_callback(remove_container)
    async with service.create_lock:
        container = await service.call_api_uninterrupted(
            lambda client: client.containers.create(
                name=container_name, **_build_create_options(spec, rootfs_directory, apply_limits)
            )
        )
    reader, writer = await _attach_container(service, container.id)
    await service.call_api_uninterrupted(
        lambda client: client.containers.prepare_model({"Id": container.id}).start()
    )
    return reader, writer, rootfs_directory


def _build_create_options(spec: ContainerSpec, rootfs_directory: Path, apply_limits: bool) -> dict[str, Any]:
    mounts = [*spec.mounts, BindMount(WORKER_PACKAGE_PATH, _WORKER_MOUNT_PATH)]
    if spec.proxy_socket:
        mounts.append(BindMount(spec.proxy_socket, _PROXY_SOCKET_PATH))
    if spec.tunnel_socket:
        mounts.append(BindMount(spec.tunnel_socket, TUNNEL_SOCKET_PATH))
    binds = {mount.target: (mount.source, mount.writable) for mount in mounts}
    options: dict[str, Any] = {"image": spec.image or "", "entrypoint": ["python3"]}
    if not spec.image:
        binds = {path: (path, False) for path in rootfs.list_host_mounts()} | binds
        overlays = rootfs.build_rootfs(
            rootfs_directory,
            {target: source.is_dir() for target, (source, _) in binds.items()},
            spec.files,
            spec.env.get("HOME", "/tmp"),
        )
        binds |= {target: (source, False) for target, source in overlays.items()}
        options |= {
            "rootfs": str(rootfs_directory),
            "entrypoint": [rootfs.find_python()],
            "environment": {"PATH": rootfs.CONTAINER_PATH},
        }
    if apply_limits:
        options |= {"mem_limit": spec.memory_limit_bytes, "pids_limit": spec.process_limit}
    if os.geteuid():
        options["userns_mode"] = "keep-id"
    if any(mount.writable and requires_supplementary_group(mount.source) for mount in spec.mounts):
        options["annotations"] = {"run.oci.keep_original_groups": "1"}  # only crun implements it
    return options | {
        "command": build_worker_arguments(_WORKER_MOUNT_PATH),
        "user": f"{os.geteuid()}:{os.getegid()}",
        "hostname": "sandbox",
        "workdir": "/",
        "mounts": [
            *(
                {
                    "type": "tmpfs",
                    "source": "tmpfs",
                    "target": str(target),
                    "mode": "1777",
                    "size": spec.memory_limit_bytes,
                }
                for target in rootfs.TMPFS_DIRECTORIES
                if target not in binds
            ),
            *(
                {"type": "bind", "source": str(source), "target": str(target), "read_only": not writable}
                for target, (source, writable) in binds.items()
            ),
        ],
        "read_only": True,
        "read_write_tmpfs": False,
        "image_volume_mode": "ignore",
        "cap_drop": ["ALL"],
        "no_new_privileges": True,
        # disables SELinux labels; the alternative is to relabel the user's files
        "security_opt": ["disable"],
        "network_mode": "none",
        "use_config_proxy": False,
        "systemd": "false",
        "healthcheck": {"Test": ["NONE"]},
        "log_config": {"Type": "none"},  # otherwise all output, including secrets, is written to disk
        "stdin_open": True,
        "auto_remove": True,
        "stop_signal": 9,
    }


async def _attach_container(
    service: PodmanService, container_id: str
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Return the stdio streams of `container_id`.

    podman-py does not implement attach, so this sends the HTTP upgrade request itself.
    """
    try:
        reader, writer = await asyncio.open_unix_connection(service.socket_path)
        try:
            writer.write(
                f"POST /v4.0.0/libpod/containers/{container_id}/attach"
                "?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
                "Host: podman\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n".encode()
            )
            if (await reader.readuntil(b"\r\n\r\n")).split()[1] not in (b"101", b"200"):
                raise build_podman_error((await reader.read(4096)).decode(errors="replace"))
        except BaseException:
            writer.close()
            raise
    except OSError, EOFError:
        raise SandboxError("Podman's service stopped while the container was starting. Try again.") from None
    return reader, writer


async def _iter_output_chunks(reader: asyncio.StreamReader) -> AsyncIterator[tuple[bool, bytes]]:
    decoder = WorkerFrameDecoder()
    while data := await reader.read(1 << 18):
        for stream_id, _, payload in decoder.decode_frames(data):
            yield stream_id == _STDERR_STREAM_ID, payload
