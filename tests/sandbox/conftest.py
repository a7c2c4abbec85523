import os
import shutil

import pytest

from muntin.sandbox.container import BindMount, ContainerSpec, open_container_worker
from muntin.sandbox.host import open_host_worker
from muntin.sandbox.podman_service import PodmanService


@pytest.fixture
def podman_service(tmp_path):
    podman_service = PodmanService(str(tmp_path))
    yield podman_service
    shutil.rmtree(podman_service.runtime_directory, ignore_errors=True)


@pytest.fixture
def working_directory(tmp_path):
    (directory := tmp_path / "a folder").mkdir(mode=0o700)
    return directory


@pytest.fixture
async def container_factory(podman_service, working_directory):
    """A function that opens a container with `working_directory` mounted. Each is closed at teardown."""
    workers = []

    async def start_container(**options):
        workers.append(
            await open_container_worker(
                podman_service,
                ContainerSpec([BindMount(working_directory, working_directory, True)], **options),
            )
        )
        return workers[-1]

    yield start_container
    for worker in workers:
        await worker.close()


@pytest.fixture
async def host_worker(working_directory):
    worker = await open_host_worker(
        [working_directory], [working_directory / "guarded"], {"PATH": os.defpath}
    )
    yield worker
    await worker.close()


@pytest.fixture(params=["host", "container"])
async def worker(request, host_worker, container_factory):
    return host_worker if request.param == "host" else await container_factory()
