"""The commands, options and `--json` keys of 0.1.0 still exist. Later versions may add more."""

import asyncio
import json
import shlex

from muntin.core.protocol.events import DeliveryEvent
from tests.compatibility.key_paths import (
    collect_command_options,
    collect_key_paths,
    find_missing_names,
    load_golden_file,
)
from tests.driver import MAIN_SESSION_KEY, MUNTIN_EXECUTABLE

# Run in order. Each needs data that makes its output non-empty. `{tmp}` is a temporary directory.
JSON_INVOCATIONS = (
    "sessions list",
    "sessions show main",
    "sessions export main",
    "sessions search Fridays",
    "sessions tail 'count the tests'",
    "approvals list",
    "grants list",
    "cron list",
    "cron show poll",
    "cron runs briefing",
    "cron tail briefing",
    "cron next --every 1h",
    "cron add extra --every 1h --message hello",
    "cron edit extra --every 2h",
    "cron disable extra",
    "cron enable extra",
    "cron run extra --wait",
    "send hello",
    "send hello --no-wait",
    "usage",
    "agents list",
    "auth add --secret TEST_TOKEN",
    "auth list",
    "models lab",
    "setup",
    "setup --model lab/small",
    "mcp",
    "skills list",
    "channels list",
    "channels requests --all",
    "route --channel telegram --peer 2002",
    "config check",
    "config get tools",
    "explain main",
    "explain will main see /etc",
    "audit",
    "doctor",
    "ports list",
    "gateway status",
    "import openclaw {tmp}/openclaw --dry-run",
    "agents add extra",
    "backup {tmp}/extra.tar.gz --agent extra",
    "restore {tmp}/extra.tar.gz --replace",
)


async def read_first_line(arguments):
    """Return the first line of a command that runs until it is interrupted."""
    process = await asyncio.create_subprocess_exec(
        MUNTIN_EXECUTABLE, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        return await asyncio.wait_for(process.stdout.readline(), 60)
    finally:
        process.kill()
        await process.communicate()


async def collect_json_keys(gateway, temporary_directory):
    """Return the key paths in the output of each of `JSON_INVOCATIONS`."""
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent, count=2)
    (temporary_directory / "openclaw").mkdir()
    (temporary_directory / "openclaw/openclaw.json").write_text('{agents: {list: [{id: "old"}]}, other: 1}')
    keys_by_invocation = {}
    for invocation in JSON_INVOCATIONS:
        arguments = [argument.format(tmp=temporary_directory) for argument in shlex.split(invocation)]
        if invocation.startswith("cron tail"):
            output = json.loads(await read_first_line([*arguments, "--json"]))
        elif invocation.startswith("sessions tail"):
            # `run_cli` parses `--json` output as one value, but this command prints one value per line.
            process = await asyncio.create_subprocess_exec(
                MUNTIN_EXECUTABLE, *arguments, "--json", stdout=asyncio.subprocess.PIPE
            )
            output = [json.loads(line) for line in (await process.communicate())[0].splitlines()]
        else:
            process = await gateway.run_cli(*arguments, "--json", input="test-key\n")
            assert process.json or invocation == "ports list", (invocation, process.stderr)
            output = process.json
        keys_by_invocation[invocation] = sorted(collect_key_paths(output))
    return keys_by_invocation


def test_released_commands_and_options_exist():
    assert find_missing_names(load_golden_file("command-options.json"), collect_command_options()) == {}


def test_every_command_with_json_output_has_an_invocation():
    uncovered_commands = [
        command
        for command, options in collect_command_options().items()
        if "--json" in options
        and not any(f"{invocation} ".startswith(f"{command} ") for invocation in JSON_INVOCATIONS)
    ]
    assert uncovered_commands == []


async def test_json_output_has_every_released_key(restored, tmp_path):
    actual = await collect_json_keys(restored, tmp_path)
    assert find_missing_names(load_golden_file("json-keys.json"), actual) == {}
