"""The worker runs on the container's own Python, which may be as old as 3.9."""

import os
import shutil
import subprocess
import sys

import pytest

from muntin.sandbox.errors import SandboxError
from muntin.sandbox.host import open_host_worker
from muntin.sandbox.worker_client import WORKER_PACKAGE_PATH
from tests.sandbox.process_helpers import (
    build_lock_command,
    is_file_locked,
    run_command,
    start_and_wait_for_output,
)


@pytest.fixture
def python39():
    executable = shutil.which("python3.9")
    assert executable, "python3.9 is not on PATH. scripts/test installs it."
    assert subprocess.check_output([executable, "-V"], text=True).startswith("Python 3.9.")
    return executable


@pytest.fixture
async def worker(python39, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", python39)
        worker = await open_host_worker([tmp_path], [], {"PATH": os.defpath})
    yield worker
    await worker.close()


def test_every_worker_module_imports(python39):
    modules = ", ".join(
        f"{WORKER_PACKAGE_PATH.name}.{path.stem}" for path in WORKER_PACKAGE_PATH.glob("[!_]*.py")
    )
    script = f"import sys; sys.path.append(sys.argv[1]); import {modules}"
    subprocess.run(
        [python39, "-I", "-S", "-B", "-W", "error", "-c", script, WORKER_PACKAGE_PATH.parent], check=True
    )


async def test_commands_return_output_and_exit_status(worker, python39, tmp_path):
    assert await run_command(worker, "echo é; echo two >&2; exit 3", tmp_path) == (3, "é\ntwo\n")
    _, parent_command_line = await run_command(worker, "cat /proc/$PPID/cmdline")
    assert parent_command_line.startswith(python39)


async def test_kill_terminates_a_command(worker, tmp_path):
    process = await start_and_wait_for_output(worker, build_lock_command("lock"), tmp_path)
    await process.kill()
    assert not is_file_locked(tmp_path / "lock")


async def test_file_operations_succeed_only_inside_the_roots(worker, tmp_path):
    path = tmp_path / "notes" / "plan.md"
    await worker.write_file(str(path), "one\ntwo\n")
    assert (await worker.resolve_path(path)).size == 8
    assert await worker.read_file(str(path), 100, 1) == b"two\n"
    assert (await worker.list_directory(str(path.parent), 0, 10)).total == 1
    with pytest.raises(SandboxError):
        await worker.write_file(str(tmp_path.parent / "outside.md"), "one\n")
