"""Compare the latency of `exec` in a warm container with `podman exec` in the same container."""

import asyncio
import json
import statistics
import time

from muntin.core.protocol.events import ToolEndedEvent
from muntin.sandbox.podman_service import PodmanService
from muntin.sandbox.subprocess_output import capture_output
from tests.fakes.provider import make_text_response, make_tool_call_response

from .fixtures import run_gateway
from .metrics import summarize_latencies

SAMPLE_COUNT = 20


async def measure_command_latency() -> dict:
    """Measure muntin from tool call start to result. The first sample of each series is excluded."""
    async with run_gateway() as gateway:
        gateway.provider.add_responses(
            "go",
            # The commands differ, because identical calls would reach `limits.repeats`.
            *(make_tool_call_response("exec", command=f"true {index}") for index in range(SAMPLE_COUNT + 1)),
            make_text_response("done"),
        )
        await gateway.send_and_wait("go")
        muntin_seconds = [
            event.seconds
            for event in await gateway.get_events(event_type=ToolEndedEvent)
            if event.status == "ok"
        ]
        (socket_path,) = PodmanService(str(gateway.home.run_directory)).runtime_directory.glob("*.sock")
        podman_argv, podman_seconds = ("podman", f"--url=unix://{socket_path}"), []
        container_id = await capture_output(*podman_argv, "ps", "--quiet") or ""
        for _ in muntin_seconds:
            started_at = time.monotonic()
            if await capture_output(*podman_argv, "exec", container_id, "bash", "-c", "true") is None:
                raise RuntimeError(f"podman exec failed in container {container_id!r}.")
            podman_seconds.append(time.monotonic() - started_at)
    return {
        "warm_command_ms": summarize_latencies(muntin_seconds[1:]),
        "podman_exec_ms": summarize_latencies(podman_seconds[1:]),
        "ratio": round(statistics.median(muntin_seconds[1:]) / statistics.median(podman_seconds[1:]), 3),
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure_command_latency()), indent=2))
