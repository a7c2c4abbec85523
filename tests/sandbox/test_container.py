"""Real Podman: container restrictions, and recovery when a component is killed."""

import asyncio
import os
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

import pytest

from muntin.sandbox.container import (
    PROXY_PORT,
    BindMount,
    ContainerSpec,
    _build_create_options,
    open_container_worker,
)
from muntin.sandbox.errors import SandboxError, WorkerLostError
from tests.sandbox.process_helpers import (
    build_lock_command,
    is_file_locked,
    is_process_running,
    run_command,
    start_and_wait_for_output,
    wait_until,
)


async def list_containers(podman_service):
    return await podman_service.call_api(lambda client: client.containers.list(all=True, sparse=True))


async def test_container_is_isolated_from_host_and_runs_as_current_user(
    container_factory, working_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("CANARY", "from the host")
    monkeypatch.setenv("https_proxy", "http://from-the-host.invalid")
    (tmp_path / "beside").write_text("hidden")
    worker = await container_factory()
    assert worker.label == ("podman" if os.geteuid() else "podman rootful")
    assert await run_command(worker, "id -u; echo hi > made; ls /sys/class/net", working_directory) == (
        0,
        f"{os.geteuid()}\nlo\n",
    )
    assert (working_directory / "made").stat().st_uid == os.geteuid()
    _, process_status = await run_command(worker, "cat /proc/self/status")
    assert "CapBnd:\t0000000000000000" in process_status
    assert "NoNewPrivs:\t1" in process_status
    assert "host" not in (await run_command(worker, "env"))[1]
    for denied_command in (
        "touch /x",
        "touch /usr/x",
        "touch /run/muntin/worker/x",
        f"cat {tmp_path}/beside",
        "cat /etc/shadow",
    ):
        assert (await run_command(worker, denied_command))[0] == 1, denied_command
    assert (await run_command(worker, "echo > /proc/1/fd/1"))[0] == 1
    assert await run_command(
        worker, "git --version >/dev/null && python3 -c 'import ssl' && touch /tmp/x"
    ) == (0, "")


async def test_container_command_fails_above_memory_or_process_limit(container_factory):
    worker = await container_factory(memory_limit_bytes=128 << 20, process_limit=40)
    assert (await run_command(worker, "python3 -c 'b\"x\" * (400 << 20)'"))[0] != 0
    status, output = await run_command(
        worker, 'python3 -c \'import subprocess as s; [s.Popen(["sleep", "1"]) for _ in range(60)]\''
    )
    assert status == 1
    assert "Resource temporarily unavailable" in output


async def test_proxy_socket_is_reachable_on_container_loopback(container_factory, podman_service):
    async def handle_connection(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 300_000)
        writer.close()

    async with (
        podman_service.ensure_running(),
        await asyncio.start_unix_server(handle_connection, podman_service.runtime_directory / "proxy"),
    ):
        worker = await container_factory(proxy_socket=podman_service.runtime_directory / "proxy")
        assert await run_command(worker, f"curl -s 127.0.0.1:{PROXY_PORT} | wc -c") == (0, "300000\n")


async def test_killed_container_fails_only_its_command(container_factory, podman_service, working_directory):
    worker = await container_factory()
    (killed_container,) = await list_containers(podman_service)
    other_worker = await container_factory()
    process = await start_and_wait_for_output(worker, build_lock_command("lock"), working_directory)
    await podman_service.call_api(lambda client: client.containers.get(killed_container.id).kill(9))
    with pytest.raises(WorkerLostError, match="container stopped"):
        await process.wait_for_exit_code()
    assert not worker.is_alive
    assert await run_command(other_worker, "echo fine") == (0, "fine\n")


async def test_killed_podman_service_stops_its_containers_and_is_restarted(
    container_factory, podman_service, working_directory
):
    process = await start_and_wait_for_output(
        await container_factory(), build_lock_command("lock"), working_directory
    )
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(podman_service.socket_path))
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(WorkerLostError):
        await process.wait_for_exit_code()
    await wait_until(lambda: not is_file_locked(working_directory / "lock"))
    assert await run_command(await container_factory(), "echo back") == (0, "back\n")
    assert len(await list_containers(podman_service)) == 1


async def test_container_missing_from_podman_database_is_killed_with_service(
    podman_service, working_directory
):
    options = _build_create_options(ContainerSpec(), working_directory / "root", apply_limits=False)
    async with podman_service.ensure_running():
        await podman_service.call_api(lambda client: client.containers.create(name="lost", **options))
        await podman_service.call_api(
            lambda client: client.api.post("/containers/lost/init").raise_for_status()
        )
        pid = await podman_service.call_api(
            lambda client: client.containers.get("lost").attrs["State"]["Pid"]
        )
        for database_file in (
            *podman_service.runtime_directory.glob("*/libpod/*.db"),
            *podman_service.runtime_directory.glob("*/db.sql"),
        ):
            database_file.unlink()
        assert is_process_running(pid)
    await wait_until(lambda: not is_process_running(pid))


async def test_containers_stop_when_parent_process_is_killed(
    container_factory, podman_service, working_directory, tmp_path
):
    script = f"""
import asyncio, pathlib
from muntin.sandbox.container import *
async def main():
    directory = pathlib.Path({str(working_directory)!r})
    service = PodmanService({str(tmp_path)!r})
    worker = await open_container_worker(service, ContainerSpec([BindMount(directory, directory, True)]))
    await service.call_api(lambda client: client.containers.create("", "true", rootfs=str(directory)))
    process = worker.start_process({build_lock_command("lock")!r}, directory, lambda data: print(flush=True))
    await process.wait_for_exit_code()
asyncio.run(main())
"""
    parent_process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, stdout=asyncio.subprocess.PIPE
    )
    await parent_process.stdout.readline()
    assert is_file_locked(working_directory / "lock")
    parent_process.kill()
    await parent_process.wait()
    await wait_until(lambda: not is_file_locked(working_directory / "lock"))
    await container_factory()
    assert len(await list_containers(podman_service)) == 1, (
        "the container that was never started is removed as an orphan"
    )


async def test_containers_work_after_runtime_directory_is_deleted(container_factory, tmp_path, monkeypatch):
    (runtime_directory := tmp_path / "runtime").mkdir(mode=0o700)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime_directory))
    existing_worker = await container_factory()
    shutil.rmtree(runtime_directory)
    for worker in (existing_worker, await container_factory()):
        assert await run_command(worker, "echo here") == (0, "here\n")
    assert not runtime_directory.exists()


async def test_closing_last_container_leaves_no_process(container_factory, podman_service):
    def list_service_processes():
        process_directories = []
        for process_directory in Path("/proc").glob("[0-9]*"):
            try:
                if bytes(podman_service.runtime_directory) in (process_directory / "environ").read_bytes():
                    process_directories.append(process_directory)
            except OSError:
                continue
        return process_directories

    worker = await container_factory()
    assert list_service_processes()
    await worker.close()
    await wait_until(lambda: not list_service_processes())


async def test_open_container_rejects_mount_replaced_by_symlink_during_start(
    podman_service, working_directory, tmp_path, monkeypatch
):
    (private_directory := tmp_path / "private").mkdir()
    original_call = podman_service.call_api

    async def swap_mount_then_call(action):
        if not working_directory.is_symlink():
            working_directory.rmdir()
            working_directory.symlink_to(private_directory)
        return await original_call(action)

    async with podman_service.ensure_running():
        monkeypatch.setattr(podman_service, "call_api", swap_mount_then_call)
        with pytest.raises(SandboxError, match="changed while the container was starting"):
            await open_container_worker(
                podman_service, ContainerSpec([BindMount(working_directory, working_directory, True)])
            )


async def test_podman_start_failure_error_includes_stderr(container_factory, tmp_path, monkeypatch):
    (tmp_path / "podman").write_text(
        "#!/bin/sh\necho 'Error: cannot clone: Operation not permitted' >&2; exit 125"
    )
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"cannot clone: Operation not permitted\. Run: muntin doctor"):
        await container_factory()


async def test_concurrently_opened_containers_all_start(container_factory):
    workers = await asyncio.gather(*(container_factory() for _ in range(8)))
    assert [await run_command(worker, "echo up") for worker in workers] == [(0, "up\n")] * 8
