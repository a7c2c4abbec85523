"""Configure one program in an empty home, and drive it through a headless terminal."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from string import Template

from ..metrics import ProcessTree, summarize_latencies, wait_until
from ..terminal import HeadlessTerminal
from . import mock_server
from .programs import PeerProgram

BENCH_DIRECTORY = Path(os.environ["BENCH_DIR"])
INSTALL_DIRECTORY = BENCH_DIRECTORY / "inst"
MOCK_PORT = 8099
PROBE_TEXT = "ZQZ"
PROBE_KEY, KEY_PREFIX_LENGTH, MAX_KEYS = "Z", 3, 70  # the run of keys must fit on one line of the input box


class PeerDriver:
    """Owns the scratch home, mock server and terminal of the program `peer`."""

    def __init__(self, name: str, peer: PeerProgram):
        self.name, self.peer = name, peer
        self.scratch_directory = BENCH_DIRECTORY / "scratch" / name
        shutil.rmtree(self.scratch_directory, ignore_errors=True)
        self.home, self.work_directory, temporary_directory = (
            self.scratch_directory / part for part in ("home", "work", "tmp")
        )
        for directory in (self.home, self.work_directory, temporary_directory, BENCH_DIRECTORY / "screens"):
            directory.mkdir(parents=True, exist_ok=True)
        self.env = {  # nothing is inherited
            "HOME": str(self.home),
            "TMPDIR": str(temporary_directory),
            "USER": "bench",
            "SHELL": "/bin/bash",
            "PATH": f"{INSTALL_DIRECTORY}/node/bin:{INSTALL_DIRECTORY}/py312/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "COLORTERM": "truecolor",
            "MOCK_KEY": "dummy",
            "DO_NOT_TRACK": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "METADATA_SERVER_DETECTION": "none",
            "npm_config_offline": "true",
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
            **{key: self.expand_template(value) for key, value in peer.env.items()},
        }
        for path, content in peer.files.items():
            (self.home / path).parent.mkdir(parents=True, exist_ok=True)
            (self.home / path).write_text(
                self.expand_template(content if isinstance(content, str) else json.dumps(content))
            )
        subprocess.run(["git", "init", "-q", "-b", "main", self.work_directory], check=True)

        self.child_tags = [f"c{index}" for index in range(peer.subagent_count)]
        calls = (
            peer.build_spawn_calls([f"Write a report. BENCH_CHILD_{tag}" for tag in self.child_tags])
            if peer.build_spawn_calls
            else []
        )
        self.mock_process = subprocess.Popen(
            [
                sys.executable,
                mock_server.__file__,
                "--port",
                str(MOCK_PORT),
                "--out",
                self.scratch_directory / "mock",
                "--spawn-calls",
                json.dumps(calls),
            ]
        )
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", MOCK_PORT)) == 0, 10, "mock")
        self.process_tree = ProcessTree(excluded_pid=self.mock_process.pid)
        self.terminal: HeadlessTerminal | None = None

    def expand_template(self, text: str) -> str:
        origin = f"http://127.0.0.1:{MOCK_PORT}"
        return Template(text).safe_substitute(
            HOME=self.home,
            WORK=self.work_directory,
            INST=INSTALL_DIRECTORY,
            ORIGIN=origin,
            URL=f"{origin}/v1",
        )

    def close(self) -> None:
        self.process_tree.terminate_processes()
        self.mock_process.terminate()
        self.mock_process.wait()

    def read_mock_events(self, event: str, **expected_fields: str) -> list[dict]:
        lines = (self.scratch_directory / "mock" / "mock.jsonl").read_text().split("\n")[:-1]
        return [
            log_entry
            for log_entry in map(json.loads, lines)
            if log_entry["event"] == event and expected_fields.items() <= log_entry.items()
        ]

    def capture_screen(self, label: str) -> None:
        if self.terminal:
            (BENCH_DIRECTORY / "screens" / f"{self.name}-{label}.txt").write_text(
                self.terminal.get_text() + "\n"
            )

    def start_service(self) -> None:
        log_path = self.scratch_directory / "service.log"
        with log_path.open("w") as log_file:
            service = subprocess.Popen(
                [*map(self.expand_template, self.peer.service_command)],
                env=self.env,
                cwd=self.work_directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        wait_until(
            lambda: (
                re.search(self.peer.service_ready_pattern, log_path.read_text()) or service.poll() is not None
            ),
            180,
            "service",
        )
        if service.returncode is not None:
            raise RuntimeError(f"the service exited; see {log_path}")

    def measure_launch(self, with_service: bool) -> dict:
        """Start the program, send `PROBE_TEXT` until it is echoed, and return the timings."""
        started_at, initial_cpu_seconds = time.monotonic(), self.process_tree.read_cpu_seconds()
        timestamps = {}
        if with_service:
            self.start_service()
            timestamps["service_s"] = time.monotonic()
        terminal = self.terminal = HeadlessTerminal(
            [*map(self.expand_template, self.peer.command)], self.env, self.work_directory
        )
        ready_pattern = self.peer.ready_pattern or PROBE_TEXT
        terminal.watch_patterns(r"\S", PROBE_TEXT, ready_pattern)

        probe_sent_at = 0.0

        def poll_echo() -> float | None:
            nonlocal probe_sent_at
            if terminal.process.poll() is not None:
                raise RuntimeError(f"exited with status {terminal.process.returncode}")
            # The resolution is 50 ms or 3% of the elapsed time, whichever is larger.
            retry_interval_seconds = max(0.05, (time.monotonic() - terminal.started_at) / 30)
            if (
                not terminal.get_match_time(PROBE_TEXT)
                and terminal.is_raw_mode()
                and time.monotonic() - probe_sent_at > retry_interval_seconds
            ):
                probe_sent_at = terminal.send_keys(PROBE_TEXT)
            return terminal.get_match_time(PROBE_TEXT)

        timestamps["echo_s"] = wait_until(poll_echo, 60, "echo", interval_seconds=0.01)
        timestamps["ready_s"] = max(
            timestamps["echo_s"],
            wait_until(lambda: terminal.get_match_time(ready_pattern), 90, "ready pattern"),
        )
        timestamps["first_paint_s"] = terminal.get_match_time(r"\S")
        return {
            "cpu_s": round(self.process_tree.read_cpu_seconds() - initial_cpu_seconds, 2),
            **{metric: round(timestamp - started_at, 3) for metric, timestamp in timestamps.items()},
        }

    def clear_input(self) -> None:
        def try_clear_input() -> bool:
            self.terminal.send_keys("\x15")  # ctrl+u
            time.sleep(0.5)
            return not re.search(f"{PROBE_TEXT}|{PROBE_KEY * KEY_PREFIX_LENGTH}", self.terminal.get_text())

        wait_until(try_clear_input, 20, "empty input box")

    def submit_directive(self, kind: str, tag: str) -> tuple[float, dict]:
        """Submit `BENCH_<kind>_<tag>`, and return the time of Enter and the resulting model request."""
        directive = f"BENCH_{kind}_{tag}"
        self.terminal.send_keys(f"Please run {directive}")
        wait_until(lambda: directive in self.terminal.get_text(), 30, "echo of the prompt")
        time.sleep(0.7)  # otherwise Enter may be parsed as part of a paste
        submitted_at = self.terminal.send_keys("\r")
        return submitted_at, wait_until(
            lambda: self.read_mock_events("request", kind=kind, tag=tag), 90, "request"
        )[0]

    def watch_keys(self) -> None:
        self.terminal.watch_patterns(*(PROBE_KEY * (KEY_PREFIX_LENGTH + n) for n in range(1, MAX_KEYS + 1)))

    def type_keys(self, duration_seconds: float, interval_seconds: float = 0.26) -> list[float]:
        """Send a key about every `interval_seconds`, and return the send times. Call `watch_keys` first."""
        rng, key_times, deadline = random.Random(0), [], time.monotonic() + duration_seconds
        self.terminal.send_keys(PROBE_KEY * KEY_PREFIX_LENGTH)
        while len(key_times) < MAX_KEYS and time.monotonic() < deadline:
            time.sleep(interval_seconds * rng.uniform(0.7, 1.3))
            key_times.append(self.terminal.send_keys(PROBE_KEY))
        return key_times

    def summarize_echo_latency(self, key_times: list[float]) -> dict:
        echo_times = [
            self.terminal.get_match_time(PROBE_KEY * (KEY_PREFIX_LENGTH + n))
            for n in range(1, len(key_times) + 1)
        ]
        return {
            **summarize_latencies(
                [
                    echoed_at - sent_at
                    for sent_at, echoed_at in zip(key_times, echo_times, strict=True)
                    if echoed_at
                ]
            ),
            "never_shown": echo_times.count(None),
        }

    def watch_markers(self, tag: str) -> list[str]:
        markers = [
            token.strip() for token in mock_server.generate_markdown_tokens(tag) if token.startswith(" mk")
        ]
        self.terminal.watch_patterns(*markers)
        return markers

    def wait_for_idle(self, timeout_seconds: float = 20) -> None:
        """Wait up to `timeout_seconds` for the process tree to use under 15% of a core."""
        for _ in range(int(timeout_seconds)):
            initial_cpu_seconds = self.process_tree.read_cpu_seconds()
            time.sleep(1)
            if self.process_tree.read_cpu_seconds() - initial_cpu_seconds < 0.15:
                return
