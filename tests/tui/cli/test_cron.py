import asyncio
import json
import shlex
import subprocess
from contextlib import asynccontextmanager

from muntin.core.protocol.cron import AddJob, JobSettings, RunJob
from tests.driver import MUNTIN_EXECUTABLE
from tests.fakes.provider import StreamBarrier, make_error_response, make_text_response


async def run_cron_command(gateway, command_line, **options):
    return await gateway.run_cli("cron", *shlex.split(command_line), **options)


@asynccontextmanager
async def run_cron_tail(*arguments):
    process = await asyncio.create_subprocess_exec(
        MUNTIN_EXECUTABLE, "cron", "tail", *arguments, stdout=subprocess.PIPE
    )
    try:
        yield process.stdout
    finally:
        process.kill()
        await process.communicate()


async def test_cron_commands_add_edit_run_and_remove_job(gateway, provider):
    provider.add_responses("Compile it", make_text_response("Three meetings."))
    add_result = await run_cron_command(
        gateway, "add news --cron '0 8 1 1 *' --tz asia/tokyo --message - --grant make", input="Compile it"
    )
    assert "Added news: the 1st of Jan at 08:00 (Asia/Tokyo). Next:" in add_result.stdout
    await run_cron_command(gateway, "edit news --model lab/large --grant ''")
    show_output = (await run_cron_command(gateway, "show news")).stdout
    assert "lab/large" in show_output and "Compile it" in show_output and "make" not in show_output
    assert (await run_cron_command(gateway, "disable news --json")).json["enabled"] is False

    run_result = await run_cron_command(gateway, "run news --wait")
    assert run_result.returncode == 0 and "Three meetings." in run_result.stdout
    (run,) = (await run_cron_command(gateway, "runs news --json")).json
    assert (run["outcome"], run["session"]) == ("ok", "agent:main:cron:news:run:1")
    assert run["slot"].endswith("+09:00")
    provider.add_responses("Compile it", lambda request: make_error_response(401))
    assert (await run_cron_command(gateway, "run news --wait")).returncode == 1
    assert "401" in (await run_cron_command(gateway, "runs news -n 1")).stdout

    await run_cron_command(gateway, "enable news")
    assert "scheduled" in (await run_cron_command(gateway, "list")).stdout
    await run_cron_command(gateway, "rm news")
    assert (await run_cron_command(gateway, "list --json")).json == []


async def test_cron_next_prints_times_with_utc_offsets(gateway):
    result = await run_cron_command(
        gateway, "next --cron '30 2 * * *' --tz Europe/Paris --from 2026-03-28T02:30 --count 2 --json"
    )
    assert result.json == ["2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"]


async def test_cron_invalid_input_prints_one_line_and_exits_nonzero(gateway):
    for command_line, expected_status, expected_error in [
        ("add a --cron '0 25 * * *' --message hi", 1, "the hour cannot be 25"),
        ("add a --message hi", 2, "exactly one schedule"),
        ("runs nothing", 1, "no job nothing"),
    ]:
        result = await run_cron_command(gateway, command_line)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (expected_status, "", 1)
        assert expected_error in result.stderr


async def test_cron_tail_streams_each_new_run_to_pipe(gateway, provider):
    await gateway.send_request(AddJob("news", JobSettings(every="1d", message="Compile it")))
    provider.add_responses(
        "Compile it", make_text_response("early words and late words", barrier=(barrier := StreamBarrier()))
    )
    await gateway.send_request(RunJob("news"))
    async with (
        run_cron_tail("news") as text_stream,
        run_cron_tail("news", "--json", "-n", "9") as json_stream,
    ):
        await text_stream.readuntil(b"early")
        await gateway.send_request(RunJob("news"))
        barrier.resume_stream()
        await text_stream.readuntil(b"late words")
        await text_stream.readuntil(b"skipped")
        await gateway.restart()
        provider.add_responses("Compile it", make_text_response("the second edition"))
        await gateway.send_request(RunJob("news"))
        assert b"early" not in await text_stream.readuntil(b"the second edition")
        assert [json.loads(await json_stream.readline())["outcome"] for _ in range(3)] == [
            "ok",
            "skipped",
            "ok",
        ]
