"""Run commands on a worker, and check from outside whether they are still running."""

import asyncio
import fcntl
from pathlib import Path


async def run_command(worker, command, working_directory=Path("/"), **options):
    output = bytearray()
    status = await worker.start_process(
        command, working_directory, output.extend, **options
    ).wait_for_exit_code()
    return status, output.decode()


async def start_and_wait_for_output(worker, command, working_directory, **options):
    """Start `command` on `worker`, and return its process after its first output."""
    output_received = asyncio.Event()
    process = worker.start_process(command, working_directory, lambda data: output_received.set(), **options)
    await output_received.wait()
    return process


def build_lock_command(file_name):
    """Build a command that prints once, and holds a lock on `file_name` until it exits."""
    return f"flock {file_name} sh -c 'echo held; sleep 600'"


def is_file_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_process_running(pid):
    """Return whether process `pid` exists and is not a zombie. Not every Python has `os.pidfd_open`."""
    try:
        stat_line = Path(f"/proc/{pid}/stat").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False
    return stat_line.rpartition(")")[2].split()[0] not in "ZX"


async def wait_until(predicate):
    """Poll `predicate`, for changes outside this process that have no event to wait on."""
    async with asyncio.timeout(60):
        while not predicate():
            await asyncio.sleep(0.02)
