"""Stream 200 sub-agents across 20 agents with 1,000 jobs and a million events, then run a soak test."""

import asyncio
import itertools
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from muntin.core import launcher
from muntin.core.paths import write_private_file
from muntin.core.protocol import wire
from muntin.core.protocol.cron import AddJob, JobSettings
from muntin.core.protocol.sessions import AttachClient, WatchSession
from tests.fakes.provider import make_text_response, make_tool_call_response

from .fixtures import BenchmarkScreen, populate_history, run_gateway
from .metrics import ProcessTree, wait_until
from .peers import mock_server

AGENT_IDS = [f"a{index}" for index in range(20)]
SUBAGENTS_PER_AGENT, JOB_COUNT, EVENT_COUNT = 10, 1000, 1_000_000
SLOW_BYTES_PER_SECOND = 8000


@contextmanager
def run_mock_server():
    """Run the mock model server in a subprocess, and yield its URL and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    with tempfile.TemporaryDirectory() as output_directory:
        server = subprocess.Popen(
            [sys.executable, mock_server.__file__, "--port", str(port), "--out", output_directory]
        )
        try:
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, 10, "mock")
            yield f"http://127.0.0.1:{port}/v1", server.pid
        finally:
            server.terminate()
            server.wait()


async def run_slow_client(gateway, session_keys, bytes_per_second):
    """Watch `session_keys`, and read pushes at `bytes_per_second`. With 0, never read."""
    with launcher.connect_or_start(gateway.home) as connection:
        for request_id, request in enumerate([AttachClient(), *map(WatchSession, session_keys)], 1):
            connection.sendall(wire.encode_request(request_id, request))
        connection.setblocking(False)
        while True:
            await asyncio.sleep(0.1)
            if bytes_per_second:
                await asyncio.get_running_loop().sock_recv(connection, bytes_per_second // 10)


async def wait_for_idle_sessions(gateway):
    while any(info.state in ("working", "queued") or info.queued for info in gateway.sessions.values()):
        await asyncio.sleep(0.2)


async def measure_concurrent_load():
    toml = "".join(f"[agents.{agent_id}]\n" for agent_id in AGENT_IDS)
    with run_mock_server() as (url, pid):
        process_tree = ProcessTree(excluded_pid=pid)
        async with run_gateway(
            toml=toml, defaults=f"subagents.max_concurrent = {SUBAGENTS_PER_AGENT}", agents=AGENT_IDS
        ) as gateway:
            for agent_id in AGENT_IDS:
                await populate_history(gateway, EVENT_COUNT // len(AGENT_IDS), agent_id)
                await gateway.send_message("/new", agent_id=agent_id)
                registry = f'[providers.lab]\nbase_url = "{url}"\nauth = "none"\n'
                write_private_file(gateway.home.agents_directory / agent_id / "state/models.toml", registry)
            for index in range(JOB_COUNT):
                settings = JobSettings(cron=f"{index % 60} 3 1 7 *", message="report")
                await gateway.send_request(
                    AddJob(f"job-{index}", settings, AGENT_IDS[index % len(AGENT_IDS)])
                )
            await gateway.send_and_wait("warm up")
            screen = BenchmarkScreen(gateway)
            await screen.measure_launch("warm up")
            initial_cpu_seconds, started_at = process_tree.read_cpu_seconds(), time.monotonic()
            for agent_id, index in itertools.product(AGENT_IDS, range(SUBAGENTS_PER_AGENT)):
                await gateway.send_message(f"/spawn BENCH_CHILD_{agent_id}x{index}", agent_id=agent_id)
            working_session_keys = [info.key for info in gateway.sessions.values() if info.state == "working"]
            elapsed_seconds = time.monotonic() - started_at
            print(f"{len(working_session_keys)} sub-agents streaming after {elapsed_seconds:.1f} s")
            slow_client_tasks = [
                asyncio.create_task(run_slow_client(gateway, working_session_keys, bytes_per_second))
                for bytes_per_second in (SLOW_BYTES_PER_SECOND, 0)
            ]
            print("key echo, ms:", await screen.measure_echo_latency(60, interval_seconds=0.1))
            print("PSS, MB:", process_tree.read_total_pss_mb())
            await wait_for_idle_sessions(gateway)
            done_count = sum(info.state == "done" for info in gateway.sessions.values())
            elapsed_seconds = time.monotonic() - started_at
            cpu_seconds = process_tree.read_cpu_seconds() - initial_cpu_seconds
            print(f"{done_count} done after {elapsed_seconds:.1f} s, with {cpu_seconds:.1f} s of CPU")
            for task in slow_client_tasks:
                task.cancel()
            screen.close()


async def run_soak_test(minutes):
    """Spawn sub-agents that run a command in a container for `minutes`, with the TUI attached."""
    process_tree, limits = ProcessTree(), 'tools.confirm = "never"\nlimits.daily_tokens = 10000000000'
    async with run_gateway(defaults=limits, context_window=20_000) as gateway:
        gateway.provider.add_responses(
            "an errand",
            make_tool_call_response("exec", command="seq 1000"),
            make_text_response("word " * 500),
        )
        gateway.provider.add_responses("ended. Status", make_text_response("Noted."))
        gateway.provider.add_responses("User: [Sub-agent", make_text_response("Errands were run."))
        await gateway.send_request(
            AddJob("tick", JobSettings(every="5s", message="an errand", deliver="none"))
        )
        screen = BenchmarkScreen(gateway)
        await screen.measure_launch("main")
        print("| Minute | Runs | Gateway MB | Screen MB | Descriptors | Threads | Processes |")
        print("|---" * 7 + "|")
        started_at, run_count, proc_directory = time.monotonic(), 0, Path(f"/proc/{gateway.hello.pid}")
        for minute in (minutes * index / 6 for index in range(1, 7)):
            while time.monotonic() - started_at < minute * 60:
                for _ in range(4):
                    await gateway.send_message("/spawn an errand")
                run_count += 4
                await asyncio.sleep(1)
                await wait_for_idle_sessions(gateway)
                for recorded_items in (gateway.pushes, gateway.provider.requests):
                    recorded_items.clear()
                screen.terminal.get_text()
                process_tree.reap_zombies()
            pss_mb_by_pid = {
                int(name.rpartition(":")[2]): size for name, size in process_tree.read_pss_mb().items()
            }
            counts = (len(list((proc_directory / part).iterdir())) for part in ("fd", "task"))
            row_values = (
                minute,
                run_count,
                pss_mb_by_pid[gateway.hello.pid],
                pss_mb_by_pid[screen.terminal.process.pid],
                *counts,
                len(pss_mb_by_pid),
            )
            print("|", " | ".join(f"{value:g}" for value in row_values), "|", flush=True)
        screen.close()


if __name__ == "__main__":
    asyncio.run(measure_concurrent_load())
    if minutes := float(sys.argv[1]) if sys.argv[1:] else 30:
        asyncio.run(run_soak_test(minutes))
