"""Inject faults into a busy gateway, then assert that no work was lost or duplicated."""

import os
import random
import re
import resource
import signal
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import AddJob, JobSettings, ListRuns, PauseJob
from muntin.sandbox.podman_service import PodmanService
from muntin.sandbox.subprocess_output import capture_output
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)
from tests.sandbox.process_helpers import wait_until

AGENT_IDS = ("main", "work")
CHAOS_CONFIG = {
    "toml": "[agents.main]\n[agents.work]\n",
    "defaults": 'tools.confirm = "never"\nlimits.daily_tokens = 10000000000',
    "agents": AGENT_IDS,
    "provider_settings": "stall_timeout = 1",
    "context_window": 100_000_000,
}


class ChaosRunner:
    """Injects faults in an order fixed by `seed`. Their timing relative to the work is nondeterministic."""

    def __init__(self, gateway, seed):
        self.gateway, self.rng = gateway, random.Random(seed)
        self.acknowledged_messages, self.fault_counts = [], Counter()
        self._fault_rng, self._marker_ids = random.Random(seed), iter(range(10**9))
        self._podman_directory = PodmanService(str(gateway.home.run_directory)).runtime_directory

    async def run(self, kill_count):
        gateway = self.gateway
        spawn_response = make_tool_call_response("sessions_spawn", task="a chore")
        gateway.provider.add_responses(
            "a request",
            self._make_faulty_responder(spawn_response, spawn_response),
            self._make_faulty_responder(),
            self._make_faulty_responder(is_final=True),
        )
        gateway.provider.add_responses(
            "a chore", self._make_faulty_responder(), self._make_faulty_responder(is_final=True)
        )
        gateway.provider.add_responses("ended. Status", make_text_response("Noted."))
        await gateway.send_request(
            AddJob("tick", JobSettings(every="1s", message="a chore", deliver="none"), "main")
        )
        faults = self._iter_shuffled_faults()
        for _ in range(kill_count):
            await gateway.send_and_wait("warm up", agent_id="work")
            with suppress(MuntinError):  # rejected while the disk is full, so never acknowledged
                for agent_id in AGENT_IDS:
                    text = f"a request, number {len(self.acknowledged_messages)}-{self.rng.random()}"
                    await gateway.send_message(text, agent_id=agent_id)
                    self.acknowledged_messages.append(text)
                    await self._wait_for_random_push_count()
                    await next(faults)()
            await self._wait_for_random_push_count()
            await gateway.kill_and_restart()
            self.fault_counts["kill -9"] += 1
        await gateway.send_request(PauseJob("tick"))
        await gateway.wait_until(lambda: all(is_session_inactive(info) for info in gateway.sessions.values()))
        gateway.provider.add_responses(
            "a last command", make_tool_call_response("exec", command="true"), make_text_response("Done.")
        )
        await gateway.send_and_wait("a last command")  # starting Podman removes what a crash left behind
        self.cron_runs = await gateway.send_request(ListRuns("tick"))
        await gateway.stop()
        await wait_until(lambda: not self._list_orphan_processes())

    def assert_invariants(self):
        """Assert every delivery guarantee, and return counts of the work that was checked."""
        message_counts, result_counts, child_counts = Counter(), Counter(), Counter()
        for agent_id in AGENT_IDS:
            with closing(sqlite3.connect(self.gateway.home.agents_directory / agent_id / "box.db")) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                assert db.execute("SELECT * FROM inbox").fetchall() == []
                field_query = "SELECT json_extract(event, ?) FROM events WHERE type = ?"
                message_counts.update(text for (text,) in db.execute(field_query, ("$.text", "Said")))
                result_counts.update(key for (key,) in db.execute(field_query, ("$.child", "Reported")))
                child_counts.update(
                    key for (key,) in db.execute("SELECT key FROM sessions WHERE parent NOTNULL")
                )
        with closing(sqlite3.connect(self.gateway.home.database_file)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        marker_counts = Counter(
            marker
            for agent_id in AGENT_IDS
            for file in self.gateway.get_workspace(agent_id).glob("marks")
            for marker in file.read_text().split()
        )
        assert [text for text in self.acknowledged_messages if message_counts[text] != 1] == []
        assert result_counts == child_counts
        assert set(marker_counts.values()) == {1}
        assert len({run.slot for run in self.cron_runs}) == len(self.cron_runs)
        assert all(run.outcome for run in self.cron_runs)
        assert self.gateway.provider.validation_errors == []
        log_text = self.gateway.home.log_file.read_text()
        assert "Traceback" not in log_text, log_text
        return {
            "messages": len(self.acknowledged_messages),
            "children": len(child_counts),
            "commands": len(marker_counts),
            "slots": len(self.cron_runs),
        }

    def _make_faulty_responder(self, *extra_calls, is_final=False):
        """Return a responder that sometimes fails. Each command writes a unique marker, to detect reruns."""

        def build_response(request):
            marker_call = make_tool_call_response("exec", command=f"echo {next(self._marker_ids)} >> marks")
            valid_response = (
                make_text_response("All done here.")
                if is_final
                else make_parallel_calls_response(marker_call, *extra_calls, text="On it now.")
            )
            faulty_responses = {
                "stall": valid_response.with_changes(barrier=StreamBarrier()),
                "cut": valid_response.with_changes(truncated=True),
                "garbage": valid_response.with_changes(raw=b"data: {\xff\n\n"),
                "error": make_error_response(500, headers={"Retry-After": "0"}),
            }
            fault = self._fault_rng.choice([*faulty_responses, *[None] * 20])
            self.fault_counts[fault] += bool(fault)
            return faulty_responses.get(fault, valid_response)

        return build_response

    async def _wait_for_random_push_count(self):
        gateway = self.gateway
        target_push_count = len(gateway.pushes) + self.rng.randrange(25)
        await gateway.wait_until(
            lambda: (
                len(gateway.pushes) >= target_push_count
                or all(is_session_inactive(info) or info.status for info in gateway.sessions.values())
            )
        )

    def _list_orphan_processes(self):
        """Return the command lines of this home's Podman service and container monitors."""
        command_lines = []
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                command_lines.append(file.read_bytes())
        return [
            command_line
            for command_line in command_lines
            if os.fsencode(self._podman_directory) in command_line
        ]

    def _iter_shuffled_faults(self):
        """Yield faults in shuffled rounds of eight, so that even a short run injects each one."""
        faults = [self._simulate_full_disk, self._kill_podman_service, self._kill_containers]
        while True:
            yield from self.rng.sample([*faults, *[self._skip_fault] * 5], 8)

    async def _skip_fault(self):
        pass

    async def _kill_containers(self):
        for socket_path in self._podman_directory.glob("*.sock"):
            kill_output = await capture_output("podman", f"--url=unix://{socket_path}", "kill", "--all")
            self.fault_counts["killed container"] += len((kill_output or "").split())

    async def _simulate_full_disk(self):
        resource.prlimit(self.gateway.hello.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        self.fault_counts["full disk"] += 1

    async def _kill_podman_service(self):
        """Kill the Podman service, which is the gateway's only child process."""
        children_files = Path(f"/proc/{self.gateway.hello.pid}/task").glob("*/children")
        with suppress(OSError, IndexError):
            pids = sorted(
                int(pid)
                for children_file in children_files
                for pid in re.findall(r"\d+", children_file.read_text())
            )
            os.kill(self._fault_rng.choice(pids), signal.SIGKILL)
            self.fault_counts["killed service"] += 1


def is_session_inactive(info):
    return info.state in ("idle", "done", "failed") and not info.queued and not info.status
