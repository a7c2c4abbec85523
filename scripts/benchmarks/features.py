"""Time each feature through the command line and the screen, at a typical size and at ten times that."""

import asyncio
import json
import random
import statistics
import sys
import time

from muntin.core.protocol.channels import AddChannel
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.fakes.telegram import TOKEN, FakeTelegram

from .fixtures import BenchmarkScreen, generate_text, populate_history, run_gateway

LEADER_KEY = "\x18"
HIGH_LIMIT_CONFIG = {
    "defaults": 'tools.confirm = "never"\nlimits.daily_tokens = 10000000000',
    "context_window": 100_000_000,
}


async def measure_command_seconds(gateway, *arguments, run_count=3):
    """Run the CLI with `arguments` `run_count` times, and return the median duration in seconds."""
    durations = []
    for _ in range(run_count):
        started_at = time.monotonic()
        result = await gateway.run_cli(*arguments)
        durations.append(time.monotonic() - started_at)
        if result.returncode:
            raise RuntimeError(f"muntin {' '.join(arguments)}: {result.stderr}")
    return statistics.median(durations)


async def measure_history(scale):
    """Measure operations on a main session with `scale` times 2,000 messages."""
    async with run_gateway(**HIGH_LIMIT_CONFIG) as gateway:
        await populate_history(gateway, 2000 * scale)
        await gateway.send_and_wait("warm up")
        yield "CLI: a turn on a long history", await measure_command_seconds(gateway, "send", "hello")
        yield "CLI: search", await measure_command_seconds(gateway, "sessions", "search", "wrong input")
        yield "CLI: export", await measure_command_seconds(gateway, "sessions", "export", "main")
        archive_path = str(gateway.home.state_directory / "backup.tar.gz")
        yield "CLI: backup", await measure_command_seconds(gateway, "backup", archive_path, run_count=1)
        screen = BenchmarkScreen(gateway)
        await screen.measure_launch("hello")
        gateway.provider.add_responses("question", make_text_response("the-answer"))
        yield "screen: a turn on a long history", await screen.measure_key_press("question\r", "the-answer")
        await screen.measure_key_press(f"{LEADER_KEY}/", "(?i)search")
        yield "screen: search", await screen.measure_key_press("Message 1234:", r"Message 1234: \w")
        await screen.measure_key_press("\x1b", "the-answer")
        yield "screen: export", await screen.measure_key_press(f"/export {archive_path}.md\r", "Saved")
        screen.close()
        yield "CLI: compaction", await measure_command_seconds(gateway, "send", "/compact", run_count=1)


async def measure_navigation(scale):
    """Measure transcript navigation with 100 messages if `scale` is 1, and otherwise with 100,000."""
    async with run_gateway(**HIGH_LIMIT_CONFIG) as gateway:
        message_count = 100 if scale == 1 else 100_000
        await populate_history(gateway, message_count)
        gateway.provider.add_responses("errand", make_text_response("the-errand-is-done"))
        screen, attach_durations = BenchmarkScreen(gateway), []
        for _ in range(5):
            if attach_durations:
                screen.close()
            attach_durations.append(await screen.measure_launch(f"Message {message_count - 1}:"))
        yield "screen: attach", statistics.median(attach_durations)
        yield "screen: key echo, median", (await screen.measure_echo_latency(30, 0.03))["p50"] / 1000
        scroll_durations = []
        for _ in range(9):
            scroll_durations.append(
                await screen.measure_key_press("\x1b[5~" * 3, f"Message {message_count - 66}:")
            )
            await screen.measure_key_press("\x1b[1;5F", f"Message {message_count - 1}:")
        yield "screen: scroll three pages", statistics.median(scroll_durations)
        yield "screen: resize", await screen.measure_resize(120, f"Message {message_count - 1}:")
        screen.close()


async def measure_panes(scale):
    """Measure session lists and pane switches with `scale` times 10 finished sub-agents."""
    async with run_gateway(**HIGH_LIMIT_CONFIG) as gateway:
        await gateway.send_message("/new")
        for index in range(10 * scale):
            gateway.provider.add_responses(
                f"errand-{index}.", make_text_response(f"{generate_text(2000)}\n\nend-of-{index}.")
            )
            await gateway.send_message(f"/spawn errand-{index}.")
            await gateway.wait_for_session(f"errand-{index}.", "done")
        yield "CLI: sessions list", await measure_command_seconds(gateway, "sessions", "list")
        yield "CLI: usage", await measure_command_seconds(gateway, "usage")
        screen = BenchmarkScreen(gateway)
        await screen.measure_launch("end-of-")
        await screen.measure_key_press(f"{LEADER_KEY}z", "zoomed")
        screen.close()
        await screen.measure_launch("zoomed")  # relaunch, so that no transcript is prefetched
        switch_durations = []
        for index in range(9):
            await asyncio.sleep(0.1)
            # When zoomed, each switch draws exactly one hidden pane, whatever the pane count.
            switch_durations.append(
                await screen.measure_key_press(f"{LEADER_KEY}n{LEADER_KEY}z", rf"end-of-{index}\.")
            )
        yield "screen: pane switch", statistics.median(switch_durations)
        screen.close()


async def measure_replies(scale):
    """Measure the rendering of large replies that the provider streams without delay."""
    rng = random.Random(scale)
    table_rows = (
        "| " + " | ".join(generate_text(2, rng) for _ in range(20)) + " |\n" for _ in range(50 * scale)
    )
    texts = {
        "a code fence of 2,000 lines": "```python\n" + "total=add(total,1)#step\n" * 2000 * scale + "```",
        "a table of 20 by 50": "| a " * 20 + "|\n" + "|---" * 20 + "|\n" + "".join(table_rows),
        "20,000 CJK characters": ("窗格里的每个代理都在工作，" * 15 + "🙂\n\n") * 100 * scale,
    }
    async with run_gateway(**HIGH_LIMIT_CONFIG) as gateway:
        await gateway.send_and_wait("warm up")
        screen = BenchmarkScreen(gateway)
        await screen.measure_launch("warm up")
        for index, (name, text) in enumerate(texts.items()):
            gateway.provider.add_responses(f"ask-{index}", make_text_response(f"{text}\n\nthe-end-{index}"))
            yield f"screen: {name}", await screen.measure_key_press(f"ask-{index}\r", f"the-end-{index}")
            await gateway.wait_for_session("main", "idle")
            await gateway.send_message("/new")
        screen.close()


async def measure_tools(scale):
    """Measure tool calls in a container, with `scale` times 10 MB of output and 500 note files."""
    async with run_gateway(**HIGH_LIMIT_CONFIG) as gateway:
        for index in range(500 * scale):
            (gateway.get_workspace() / f"memory/{index}.md").write_text(
                "\n\n".join(generate_text(60) for _ in range(5))
            )
        gateway.provider.add_responses("nothing", make_tool_call_response("exec", command="true"))
        gateway.provider.add_responses(
            "flood",
            make_tool_call_response("exec", command=f"yes 'a line of output' | head -c {10 * scale}M"),
        )
        gateway.provider.add_responses(
            "recall", make_tool_call_response("memory_search", query="wrong input")
        )
        await gateway.send_and_wait("warm up")
        yield (
            "CLI: a turn with a cold tool call",
            await measure_command_seconds(gateway, "send", "nothing", run_count=1),
        )
        yield "CLI: a turn with a warm tool call", await measure_command_seconds(gateway, "send", "nothing")
        yield (
            "CLI: first memory search",
            await measure_command_seconds(gateway, "send", "recall", run_count=1),
        )
        yield "CLI: memory search", await measure_command_seconds(gateway, "send", "recall")
        yield "CLI: 10 MB of output", await measure_command_seconds(gateway, "send", "flood", run_count=1)
        screen = BenchmarkScreen(gateway)
        await screen.measure_launch("flood")
        gateway.provider.add_responses(
            "flood",
            make_tool_call_response("exec", command=f"yes | head -c {10 * scale}M"),
            make_text_response("drained"),
        )
        yield "screen: 10 MB of output", await screen.measure_key_press("flood\r", "drained")
        screen.close()


async def measure_routing(scale):
    """Measure routing with `scale` times 100 routes."""
    route_template = '[[routes]]\nagent = "main"\nchannel = "telegram"\npeer = {}\n'
    async with run_gateway(
        toml="".join(route_template.format(index + 1) for index in range(100 * scale))
    ) as gateway:
        yield (
            "CLI: route",
            await measure_command_seconds(gateway, "route", "--channel", "telegram", "--peer", "77"),
        )
        yield (
            "CLI: a guest's turn",
            await measure_command_seconds(gateway, "send", "--as", "telegram:77", "hello"),
        )
        yield "CLI: --help", await measure_command_seconds(gateway, "--help")


async def measure_channel(scale):
    """Measure replies through a fake Telegram, in an owner's chat with `scale` times 200 messages."""
    async with (
        FakeTelegram() as bot,
        run_gateway(toml='owner = "telegram:1001"', **HIGH_LIMIT_CONFIG) as gateway,
    ):
        await populate_history(gateway, 200 * scale)
        await gateway.send_request(AddChannel("telegram", (TOKEN,), None, bot.url))
        gateway.provider.add_responses("essay", make_text_response(generate_text(70 * scale)))
        gateway.provider.add_responses(
            "errand", make_tool_call_response("exec", command="true"), make_text_response("Done.")
        )
        prompts = {"a turn": "essay", "a turn with a warm tool call": "errand", "a slash command": "/think"}
        for name, text in prompts.items():
            durations = []
            for _ in range(4):
                await asyncio.sleep(1.1)  # Telegram accepts one message per second in a chat
                started_at, posted_count = time.monotonic(), len(bot.posted_messages)
                bot.simulate_message(1001, text)
                await bot.wait_for_replies(1001, posted_count + 1)
                durations.append(time.monotonic() - started_at)
            yield f"channel: {name}", statistics.median(durations[1:])


async def measure_import(scale):
    """Measure the import of an OpenClaw transcript with `scale` times 2,000 messages."""
    async with run_gateway() as gateway:
        state_directory = gateway.home.state_directory / "openclaw"
        sessions_directory = state_directory / "agents/old/sessions"
        sessions_directory.mkdir(parents=True)
        (state_directory / "openclaw.json").write_text('{agents: {list: [{id: "old"}]}}')
        (sessions_directory / "sessions.json").write_text(json.dumps({"agent:old:main": {"sessionId": "s"}}))
        with (sessions_directory / "s.jsonl").open("w") as transcript:
            for index in range(2000 * scale):
                message = {
                    "role": ("user", "assistant")[index % 2],
                    "content": [{"type": "text", "text": generate_text(30)}],
                }
                entry = {"type": "message", "id": f"m{index}", "parentId": f"m{index - 1}" if index else None}
                print(json.dumps(entry | {"message": message}), file=transcript)
        await gateway.send_and_wait("warm up")
        yield (
            "CLI: import",
            await measure_command_seconds(gateway, "import", "openclaw", str(state_directory), run_count=1),
        )


BENCHMARK_GROUPS = {
    "history": measure_history,
    "reading": measure_navigation,
    "panes": measure_panes,
    "replies": measure_replies,
    "tools": measure_tools,
    "routing": measure_routing,
    "channel": measure_channel,
    "importing": measure_import,
}


async def main(group_names):
    print("| Feature | Usual, ms | Large, ms |\n|---|---|---|")
    for group_name, measure_group in BENCHMARK_GROUPS.items():
        if group_names and group_name not in group_names:
            continue
        baseline_seconds, scaled_seconds = [
            {name: seconds async for name, seconds in measure_group(scale)} for scale in (1, 10)
        ]
        for name in baseline_seconds:
            print(
                f"| {name} | {baseline_seconds[name] * 1000:.1f} | {scaled_seconds[name] * 1000:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
