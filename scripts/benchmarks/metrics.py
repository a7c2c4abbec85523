"""Polling, percentiles, and the CPU and memory of the processes that a benchmark started."""

import ctypes
import math
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def wait_until(predicate, timeout_seconds: float, description: str, interval_seconds: float = 0.02):
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"no {description} within {timeout_seconds:g} s")
        time.sleep(interval_seconds)
    return value


def summarize_latencies(durations_seconds: list[float]) -> dict:
    sorted_durations = sorted(durations_seconds)
    quantiles = {"p50": 0.5, "p95": 0.95, "max": 1} if sorted_durations else {}
    return {
        "n": len(sorted_durations),
        **{
            name: round(1000 * sorted_durations[math.ceil(quantile * len(sorted_durations)) - 1], 1)
            for name, quantile in quantiles.items()
        },
    }


class ProcessTree:
    """The descendants of this process, except `excluded_pid`. As a subreaper it also tracks daemons."""

    def __init__(self, excluded_pid: int | None = None):
        self.excluded_pid = excluded_pid
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def read_stats(self, root_pid: int | None = None) -> dict[int, list[str]]:
        """Return, by pid, the /proc/PID/stat fields from `state` on, for the descendants of `root_pid`."""
        stats_by_pid = {}
        for pid in filter(str.isdigit, (entry.name for entry in Path("/proc").iterdir())):
            try:
                stats_by_pid[int(pid)] = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            except OSError:
                continue
        descendants, parent_pids = {}, {root_pid or os.getpid()}
        while parent_pids:
            parent_pids = {
                process_id
                for process_id, stat_fields in stats_by_pid.items()
                if int(stat_fields[1]) in parent_pids and process_id != self.excluded_pid
            }
            descendants |= {process_id: stats_by_pid[process_id] for process_id in parent_pids}
        return descendants

    def read_cpu_seconds(self) -> float:
        """Return the total user and system CPU seconds, including children that have exited."""
        ticks = sum(int(tick_count) for fields in self.read_stats().values() for tick_count in fields[11:15])
        return ticks / os.sysconf("SC_CLK_TCK") + sum(os.times()[2:4])

    def read_pss_mb(self) -> dict[str, float]:
        sizes = {}
        for pid in self.read_stats():
            try:
                process_name = Path(f"/proc/{pid}/comm").read_text().strip()
                match = re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
            except OSError:
                continue
            if match:
                sizes[f"{process_name}:{pid}"] = round(int(match[1]) / 1024, 1)
        return sizes

    def read_total_pss_mb(self) -> int:
        return round(sum(self.read_pss_mb().values()))

    def terminate_processes(self, root_pid: int | None = None) -> None:
        """Terminate `root_pid` and its descendants, or by default every descendant of this process."""
        pids = {*self.read_stats(root_pid), root_pid} - {None}

        def list_live_pids() -> list[int]:
            return [
                process_id
                for process_id, stat_fields in self.read_stats().items()
                if stat_fields[0] != "Z" and (root_pid is None or process_id in pids)
            ]

        for signal_number, grace_seconds in ((signal.SIGTERM, 15), (signal.SIGKILL, 5)):
            for pid in list_live_pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
            deadline = time.monotonic() + grace_seconds
            while list_live_pids() and time.monotonic() < deadline:
                time.sleep(0.05)
        self.reap_zombies()

    def reap_zombies(self) -> None:
        """Reap exited children, including the daemons that this process adopted as subreaper."""
        for pid, fields in self.read_stats().items():
            if fields[0] == "Z" and int(fields[1]) == os.getpid():
                with suppress(ChildProcessError):  # the launcher's thread reaps the gateway
                    os.waitpid(pid, os.WNOHANG)
