"""Kill the processes that Podman leaves running, identified by the service's runtime directory."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def kill_pause_process(runtime_directory: Path) -> None:
    """Kill the pause process of the service in `runtime_directory`.

    Rootless Podman keeps it running indefinitely, to hold a namespace that only this service uses.
    """
    pid_file = runtime_directory / "libpod/tmp/pause.pid"
    with suppress(OSError, ValueError):
        pid = int(pid_file.read_text())
        pid_file.unlink()
        if os.fsencode(runtime_directory) in Path(f"/proc/{pid}/environ").read_bytes():
            os.kill(pid, signal.SIGKILL)


def kill_conmon_processes(runtime_directory: Path) -> None:
    """Kill each conmon process of the service in `runtime_directory`, and its container.

    Podman has no record of a container if the service crashed while starting it.
    """
    exit_dir_argument = b"\0--exit-dir\0" + os.fsencode(runtime_directory) + b"/"
    for process_directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (
                process_directory.stat().st_uid == os.geteuid()
                and exit_dir_argument in (process_directory / "cmdline").read_bytes()
            ):
                _kill_process_tree(int(process_directory.name))


def _kill_process_tree(pid: int) -> None:
    with suppress(OSError):
        child_pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(pid, signal.SIGKILL)
        for child_pid in child_pids:
            _kill_process_tree(int(child_pid))
