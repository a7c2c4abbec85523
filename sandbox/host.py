"""Run a worker on the host. Commands have the user's permissions; only file operations are confined."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .errors import SandboxError
from .worker_client import (
    KILL_TIMEOUT_SECONDS,
    WORKER_PACKAGE_PATH,
    WorkerClient,
    WorkerSetup,
    WorkerTransport,
    build_worker_arguments,
)

HOST_LABEL = "host"


async def open_host_worker(
    roots: Sequence[Path], read_only_paths: Sequence[Path], env: Mapping[str, str]
) -> WorkerClient:
    """Start a worker whose file operations are confined to `roots` and cannot modify `read_only_paths`.

    Its commands inherit only `env`.
    """
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *build_worker_arguments(WORKER_PACKAGE_PATH),
            stdin=pipe,
            stdout=pipe,
            env=env,
            cwd="/",
            start_new_session=True,
        )
    except OSError as error:
        raise SandboxError(f"Cannot start a worker on the host: {error.strerror}.") from None
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout

    async def iter_output_chunks() -> AsyncIterator[tuple[bool, bytes]]:
        while data := await stdout.read(1 << 18):
            yield False, data

    async def terminate_worker() -> None:
        stdin.close()
        try:
            await asyncio.wait_for(process.wait(), KILL_TIMEOUT_SECONDS)
        except TimeoutError:
            with suppress(ProcessLookupError):
                process.kill()

    setup = WorkerSetup([str(root.resolve()) for root in roots], [str(path) for path in read_only_paths])
    return await WorkerClient.open(
        WorkerTransport(HOST_LABEL, iter_output_chunks(), stdin.write, terminate_worker), setup
    )
