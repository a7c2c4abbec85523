import asyncio
import fcntl
import os
import shutil
import threading

import pytest
from podman.domain.containers_manager import ContainersManager

from muntin.sandbox.container import ContainerSpec, open_container_worker
from muntin.sandbox.runtime_lock import lock_runtime_directory, release_runtime_directory


async def test_shared_memory_and_var_tmp_are_writable(container_factory, working_directory):
    worker, output = await container_factory(), bytearray()
    command = "python3 -c 'import multiprocessing; multiprocessing.Lock()' && touch /var/tmp/a /dev/shm/a"
    assert await worker.start_process(command, working_directory, output.extend).wait_for_exit_code() == 0, (
        output
    )


async def test_runtime_directory_is_locked_in_use_and_deleted_afterwards(podman_service):
    worker = await open_container_worker(podman_service, ContainerSpec())
    directory_fd = os.open(podman_service.runtime_directory, os.O_RDONLY)
    with pytest.raises(BlockingIOError):
        fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the test that systemd-tmpfiles makes
    os.close(directory_fd)
    await worker.close()
    assert not podman_service.runtime_directory.exists()


async def test_deleted_runtime_directory_is_detected_and_recreated(
    podman_service, container_factory, working_directory
):
    worker = await container_factory()
    assert worker.is_intact
    shutil.rmtree(podman_service.runtime_directory, ignore_errors=True)
    assert not worker.is_intact
    await worker.close()
    process = (await container_factory()).start_process("true", working_directory, print)
    assert await process.wait_for_exit_code() == 0


async def test_cancellation_during_creation_leaves_no_container(podman_service, monkeypatch):
    loop, create_called, may_continue = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    original_create, create_returned = ContainersManager.create, threading.Event()

    def create_after_barrier(self, **options):
        loop.call_soon_threadsafe(create_called.set)
        may_continue.wait()
        container = original_create(self, **options)
        create_returned.set()
        return container

    monkeypatch.setattr(ContainersManager, "create", create_after_barrier)
    async with podman_service.ensure_running():
        task = asyncio.create_task(open_container_worker(podman_service, ContainerSpec()))
        await create_called.wait()
        task.cancel()
        may_continue.set()
        await asyncio.wait([task])
        assert create_returned.is_set()
        assert await podman_service.call_api(lambda client: client.containers.list(all=True)) == []


def test_abandoned_directory_is_deleted_at_next_start(tmp_path):
    abandoned, running, unmarked, new = (tmp_path / "run" / name for name in ("a", "b", "c", "d"))
    running_fd = lock_runtime_directory(running)
    os.close(lock_runtime_directory(abandoned))
    unmarked.mkdir()
    (unmarked / "containers.conf").touch()
    (new.parent / "recreated/overlay").mkdir(parents=True)
    release_runtime_directory(new, lock_runtime_directory(new))
    assert set(new.parent.iterdir()) == {running, unmarked}
    os.close(running_fd)
