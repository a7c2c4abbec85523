"""`muntin config`: read and edit `muntin.toml`, preserving its comments."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from ...core.errors import MuntinError
from ...core.paths import HomePaths, read_user_file, write_private_file
from ...core.protocol.config import (
    CheckConfig,
    GetConfig,
    GetConfigSchema,
    ListConfigOverrides,
    ListConfigWarnings,
    ReplaceConfig,
    SetConfig,
)
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stderr, print_stdout


@click.group(
    "config",
    epilog=format_examples(
        "muntin config get defaults.sandbox",
        "muntin config set thinking high",
        """muntin config set tools.allow '["read", "web_search"]' --agent work""",
        "muntin config edit",
    ),
)
def config_group() -> None:
    """Read and change muntin.toml. Comments are kept, and changes apply at once.

    An agent's KEY, such as `thinking`, means the one in [defaults], or with --agent that agent's own.
    """


@config_group.command("get")
@click.argument("key", default="")
@agent_option
@json_option
def get_config_value(key: str, agent_id: str | None, as_json: bool) -> None:
    """Print the value in effect, whether it is set or a default. With no KEY, print them all."""
    value = send_request(GetConfig(key, agent_id))
    if as_json:
        print_json(value)
    elif isinstance(value, dict):
        print_stdout("\n".join(_iter_config_lines(value)))
    elif value is not None:
        print_stdout(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _iter_config_lines(table: dict[str, object], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_config_lines(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"


@config_group.command(
    "set", context_settings={"ignore_unknown_options": True}
)  # a value may start with a dash
@click.argument("key")
@click.argument("value")
@agent_option
def set_config_value(key: str, value: str, agent_id: str | None) -> None:
    """Set a key. VALUE is TOML, or plain text. A change that would break the file is refused."""
    full_key = send_request(SetConfig(key, value, agent_id))
    print_stdout(f"Set {full_key}.")
    if agent_id is None:
        for overriding_key in send_request(ListConfigOverrides(key)):
            print_stderr(f"{overriding_key} overrides it. To change that: muntin config edit")


@config_group.command("unset")
@click.argument("key")
@agent_option
def unset_config_value(key: str, agent_id: str | None) -> None:
    """Remove a key, so that its default applies."""
    print_stdout(f"Removed {send_request(SetConfig(key, None, agent_id))}.")


@config_group.command("check")
@json_option
def check_config(as_json: bool) -> None:
    """Check muntin.toml and each agent's models.toml."""
    validation_errors = send_request(CheckConfig(), warn=False)
    warnings = send_request(ListConfigWarnings(), warn=False)
    if as_json:
        print_json({"valid": not validation_errors, "mistakes": validation_errors, "warnings": warnings})
    elif validation_errors or warnings:
        print_stderr("\n".join([*validation_errors, *(f"Warning: {warning}" for warning in warnings)]))
    else:
        print_stdout("The config is valid.")
    sys.exit(bool(validation_errors))


@config_group.command("edit")
def edit_config() -> None:
    """Edit a copy in $VISUAL or $EDITOR. It replaces the file only once it is valid."""
    config_path = HomePaths.from_env().config_file
    original_text, draft_path = (
        read_user_file(config_path),
        config_path.with_name(f"muntin.draft-{os.getpid()}.toml"),
    )
    write_private_file(draft_path, original_text)
    try:
        while not _edit_and_apply_draft(draft_path, original_text):
            if not (sys.stdin.isatty() and click.confirm("Edit it again?", default=True, err=True)):
                raise MuntinError(f"The config is unchanged. Your edit is kept in {draft_path}")
        draft_path.unlink()
    finally:
        if read_user_file(draft_path) == original_text:
            draft_path.unlink(missing_ok=True)


def _edit_and_apply_draft(draft_path: Path, original_text: str) -> bool:
    click.edit(filename=str(draft_path))
    try:
        if (text := read_user_file(draft_path)) != original_text:
            send_request(ReplaceConfig(text, original_text), warn=False)
    except MuntinError as error:
        print_stderr(str(error))
        return False
    return True


@config_group.command("schema")
@click.option("--models", "for_models", is_flag=True, help="The schema of models.toml instead.")
def print_config_schema(for_models: bool) -> None:
    """Print the config's JSON Schema, for an editor to complete and check with."""
    print_json(send_request(GetConfigSchema(for_models)))


@config_group.command("path")
def print_config_path() -> None:
    """Print where muntin.toml is, or would be."""
    print_stdout(str(HomePaths.from_env().config_file))
