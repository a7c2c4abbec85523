"""The measurement phases. Every phase after `startup` reuses the last launch of the program."""

import statistics
import time

from ..metrics import summarize_latencies, wait_until
from . import mock_server
from .driver import PeerDriver

SETTLE_SECONDS, IDLE_SECONDS = 15, 10


def measure_startup(driver: PeerDriver, launch_count: int) -> dict:
    def compute_medians(runs: list[dict]) -> dict:
        return {
            **{metric: round(statistics.median(run[metric] for run in runs), 3) for metric in runs[0]},
            "runs": runs,
        }

    has_service = bool(driver.peer.service_command)
    cold_runs, warm_runs = [], []
    for _ in range(launch_count + 1):
        driver.process_tree.terminate_processes()
        cold_runs.append(driver.measure_launch(with_service=has_service))
        driver.wait_for_idle(10)  # let first-run set-up and cache writes finish
        if has_service and len(cold_runs) > 1:
            driver.process_tree.terminate_processes(driver.terminal.process.pid)
            warm_runs.append(driver.measure_launch(with_service=False))
    driver.clear_input()
    return {
        "first_run": cold_runs[0],
        "cold": compute_medians(cold_runs[1:] or cold_runs),
        **({"service_running": compute_medians(warm_runs)} if warm_runs else {}),
    }


def measure_idle(driver: PeerDriver) -> dict:
    time.sleep(SETTLE_SECONDS)
    driver.capture_screen("idle")
    initial_cpu_seconds, initial_output_bytes = (
        driver.process_tree.read_cpu_seconds(),
        driver.terminal.output_bytes,
    )
    time.sleep(IDLE_SECONDS)
    result = {
        "cpu_s": round(driver.process_tree.read_cpu_seconds() - initial_cpu_seconds, 2),
        "terminal_bytes": driver.terminal.output_bytes - initial_output_bytes,
        "pss_mb": driver.process_tree.read_total_pss_mb(),
        "processes": driver.process_tree.read_pss_mb(),
    }
    driver.watch_keys()
    key_times = driver.type_keys(4, interval_seconds=0.15)
    time.sleep(0.5)
    result["echo_ms"] = driver.summarize_echo_latency(key_times)
    driver.clear_input()
    return result


def measure_turns(driver: PeerDriver) -> dict:
    requests, delays_ms = [], []
    for tag in ("s0", "s1", "s2", "s3"):
        end_marker = mock_server.format_marker(tag, "end")
        driver.terminal.watch_patterns(end_marker)
        submitted_at, request = driver.submit_directive("SHORT", tag)
        wait_until(
            lambda end_marker=end_marker: driver.terminal.get_match_time(end_marker), 60, "reply on screen"
        )
        driver.wait_for_idle(10)
        requests.append(request)
        delays_ms.append(round(1000 * (request["t"] - submitted_at), 1))
    return {
        "first_ms": delays_ms[0],
        "later_ms": statistics.median(delays_ms[1:]),
        "all_ms": delays_ms,
        "first_request": {metric: requests[0][metric] for metric in ("bytes", "tools", "tool_bytes")},
        "side_requests": len(driver.read_mock_events("request", kind="AUX")),
    }


def measure_stream(driver: PeerDriver, tag: str, with_typing: bool) -> dict:
    markers = driver.watch_markers(tag)
    driver.watch_keys()
    _, request = driver.submit_directive("LONG", tag)
    initial_cpu_seconds, initial_output_bytes = (
        driver.process_tree.read_cpu_seconds(),
        driver.terminal.output_bytes,
    )
    key_times = []
    if with_typing:
        time.sleep(1)
        key_times = driver.type_keys(mock_server.TOKEN_COUNT / mock_server.TOKENS_PER_SECOND - 1.5)
    done_event = wait_until(
        lambda: driver.read_mock_events("done", tag=tag), 120, "end of stream", interval_seconds=0.2
    )[0]
    time.sleep(1)
    resource_usage = (
        driver.process_tree.read_cpu_seconds() - initial_cpu_seconds,
        driver.terminal.output_bytes - initial_output_bytes,
    )  # sampled before the slow replay
    if not driver.terminal.get_match_time(markers[-1]):
        wait_until(
            lambda: driver.terminal.get_match_time(markers[-1]),
            120,
            "last token on screen",
            interval_seconds=0.2,
        )
    if driver.terminal.get_match_time(markers[-1]) > done_event["t"] + 1:
        resource_usage = (
            driver.process_tree.read_cpu_seconds() - initial_cpu_seconds,
            driver.terminal.output_bytes - initial_output_bytes,
        )
    lag_seconds = {
        log_entry["text"]: displayed_at - log_entry["t"]
        for log_entry in driver.read_mock_events("marker")
        if log_entry["text"] in markers
        and (displayed_at := driver.terminal.get_match_time(log_entry["text"]))
    }
    driver.wait_for_idle(10)
    result = {
        "cpu_s": round(resource_usage[0], 2),
        "terminal_bytes": resource_usage[1],
        "send_s": round(done_event["t"] - request["t"], 2),
        "last_token_lag_ms": round(1000 * lag_seconds[markers[-1]], 1),
        "token_lag_ms": {
            **summarize_latencies([*lag_seconds.values()]),
            "never_shown": len(markers) - len(lag_seconds),
        },
        "pss_mb": driver.process_tree.read_total_pss_mb(),
    }
    driver.capture_screen("stream-typing" if with_typing else "stream")
    if with_typing:
        result["echo_ms"] = driver.summarize_echo_latency(key_times)
        driver.clear_input()
    return result


def measure_subagents(driver: PeerDriver) -> dict:
    markers = {tag: driver.watch_markers(tag) for tag in driver.child_tags}
    driver.watch_keys()
    _, request = driver.submit_directive("SPAWN", "p")
    initial_cpu_seconds, initial_output_bytes = (
        driver.process_tree.read_cpu_seconds(),
        driver.terminal.output_bytes,
    )

    def read_subagent_events(event: str) -> list[dict]:
        return driver.read_mock_events(event, kind="CHILD")

    def count_visible_subagents(after: float, before: float) -> int:
        return sum(
            any(after < (driver.terminal.get_match_time(marker) or 0) < before for marker in markers[tag])
            for tag in markers
        )

    subagent_count = driver.peer.subagent_count
    wait_until(
        lambda: len(read_subagent_events("request")) == subagent_count or read_subagent_events("done"),
        90,
        "sub-agents",
        interval_seconds=0.1,
    )
    key_times = driver.type_keys(9, interval_seconds=0.2)
    pss_samples = [driver.process_tree.read_total_pss_mb()]
    time.sleep(1)
    driver.capture_screen("subagents")
    echo_latency = driver.summarize_echo_latency(key_times)
    opened_at = time.monotonic()
    if driver.peer.open_subagent_keys:
        driver.terminal.send_keys("\x15")
        for keys in driver.peer.open_subagent_keys:
            time.sleep(0.9)
            driver.terminal.send_keys(keys)
        time.sleep(2)
        driver.capture_screen("subagents-peek")

    def are_subagents_finished() -> bool:
        pss_samples.append(driver.process_tree.read_total_pss_mb())
        return len(read_subagent_events("done") + read_subagent_events("aborted")) == subagent_count

    wait_until(are_subagents_finished, 180, "end of the sub-agents", interval_seconds=1)
    resource_usage = (
        driver.process_tree.read_cpu_seconds() - initial_cpu_seconds,
        driver.terminal.output_bytes - initial_output_bytes,
    )
    driver.wait_for_idle(60)
    start_times, end_times = (
        [log_entry["t"] for log_entry in read_subagent_events(event)] for event in ("request", "done")
    )
    result = {
        "cpu_s": round(resource_usage[0], 2),
        "cpu_until_quiet_s": round(driver.process_tree.read_cpu_seconds() - initial_cpu_seconds, 2),
        "terminal_bytes": resource_usage[1],
        "peak_pss_mb": max(pss_samples),
        "echo_ms": echo_latency,
        "all_started_s": round(max(start_times) - request["t"], 2),
        "wall_s": round(max(end_times) - request["t"], 2),
        "completed": len(end_times),
        "most_at_once": max(
            sum(start_time <= timestamp for start_time in start_times)
            - sum(end_time <= timestamp for end_time in end_times)
            for timestamp in start_times
        ),
        "live_text_by_default": count_visible_subagents(0, min(opened_at, *end_times)),
        "live_text_after_peek": count_visible_subagents(opened_at, max(end_times))
        if driver.peer.open_subagent_keys
        else None,
    }
    driver.capture_screen("subagents-done")
    return result
