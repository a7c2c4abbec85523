"""Behavior that all CLI commands share."""

import os
import subprocess
import sys

import click
import pytest

from muntin.tui.cli import commands, output
from tests.driver import MUNTIN_EXECUTABLE

SLOW_IMPORTS = {"asyncio", "pydantic", "textual", "aiosqlite"}


def list_imported_modules(*arguments):
    result = subprocess.run(
        [MUNTIN_EXECUTABLE, *arguments],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
    )
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_cli_without_arguments_imports_no_command_module(home):
    assert "muntin.tui.cli" in list_imported_modules()
    assert not list_imported_modules() & {*SLOW_IMPORTS, "muntin.tui.cli.commands"}


def test_command_modules_import_no_slow_dependency(home):
    load_commands_code = (
        "import sys; from muntin.tui.cli.commands import COMMANDS, root_command; "
        "[root_command.get_command(None, name) for name in COMMANDS]"
    )
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"{load_commands_code}; print(*sys.modules)"], text=True
    ).split()
    assert "muntin.tui.cli.send" in loaded_modules
    assert not SLOW_IMPORTS.intersection(loaded_modules)


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_every_command_epilog_has_examples(name):
    assert "muntin" in commands.root_command.get_command(click.Context(commands.root_command), name).epilog


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_error"),
    [
        ([], 1, "needs a terminal"),
        (["sesions"], 2, "Did you mean sessions?"),
        (["./nowhere"], 2, "There is no folder"),
        (["send"], 2, "Missing argument"),
        (["backup", "-"], 2, "not to stdout"),
        (["send", " "], 2, "nothing to send"),
        (["--host", "far", "send", "hi"], 2, "ssh far muntin send"),
        (["--agent", "work", "logs"], 2, "does not take --agent"),
    ],
)
async def test_invalid_arguments_print_error_and_start_no_gateway(
    stopped_gateway, arguments, expected_status, expected_error
):
    result = await stopped_gateway.run_cli(*arguments)
    assert (result.returncode, result.stdout) == (expected_status, "")
    assert expected_error in result.stderr
    assert not stopped_gateway.home.socket_path.exists()


async def test_help_command_prints_subcommand_usage(stopped_gateway):
    assert "Usage: muntin cron add" in (await stopped_gateway.run_cli("help", "cron", "add")).stdout


async def test_shell_completion_lists_matching_options(stopped_gateway):
    assert "_MUNTIN_COMPLETE" in (await stopped_gateway.run_cli("completion", "zsh")).stdout
    completion_env = {
        "_MUNTIN_COMPLETE": "bash_complete",
        "COMP_WORDS": "muntin sessions list --j",
        "COMP_CWORD": "3",
    }
    assert (await stopped_gateway.run_cli(env=completion_env)).stdout == "plain,--json\n"


def test_command_with_closed_stdout_prints_no_error(home):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = subprocess.run([MUNTIN_EXECUTABLE, "config", "path"], stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert result.stderr == b""


def test_table_and_json_output_neutralize_control_sequences(capsys):
    untrusted_text = "a\x1b]52;c;aGk=\x07\x9b2J\u202eb\nc"
    output.print_table(("name", "more"), [(untrusted_text, None), ("日本語", "x")], empty_message="")
    output.print_json(untrusted_text)
    assert capsys.readouterr().out.splitlines() == [
        "NAME    MORE",
        "ab c    -",
        "日本語  x",
        r'"a\u001b]52;c;aGk=\u0007\u009b2J\u202eb\nc"',
    ]
