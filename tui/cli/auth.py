"""`muntin auth`: manage an agent's API keys and secrets."""

import sys

import click

from ...core.errors import UsageError
from ...core.protocol.models import SECRET_PROVIDER, AddKey, ListKeys, RemoveKey
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stderr, print_stdout, print_table

_MAX_KEY_INPUT_BYTES = 100_000  # far above the longest valid key, so the gateway rejects truncated input

secret_option = click.option(
    "--secret",
    "is_secret",
    is_flag=True,
    help="PROVIDER is a secret's name, for a sandbox, an MCP server or web search.",
)


def read_key(prompt: str) -> str:
    """Read a key from a hidden `prompt`, or from stdin if it is not a terminal.

    A command-line argument would be visible in the process list and the shell history.
    """
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read(_MAX_KEY_INPUT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("The key on stdin is not UTF-8 text.") from None


@click.group(
    "auth",
    epilog=format_examples(
        "muntin auth add anthropic",
        "pass show openai | muntin auth add openai --agent work",
        "muntin auth add openai --name spare",
        "muntin auth add GITHUB_TOKEN --secret",
    ),
)
def auth_group() -> None:
    """Add, list and remove keys. Each belongs to one agent."""


@auth_group.command("add")
@click.argument("provider")
@click.option(
    "--name", "key_name", default="default", help="Keys with different names take over from one another."
)
@secret_option
@agent_option
@json_option
def add_key(provider: str, key_name: str, is_secret: bool, agent_id: str | None, as_json: bool) -> None:
    """Store a key, read from a hidden prompt or stdin. It replaces the key of the same name."""
    key = read_key(f"Key for {provider}")
    profile = send_request(
        AddKey(SECRET_PROVIDER, key, provider, agent_id)
        if is_secret
        else AddKey(provider, key, key_name, agent_id)
    )
    if as_json:
        print_json(profile)
        return
    storage_description = "the keyring" if profile.store == "keyring" else "a file that only you can read"
    print_stdout(
        f"Stored {profile.agent}'s {profile.provider} key {profile.name!r} in {storage_description}."
    )
    if profile.note:
        print_stderr(f"It went in a file because {profile.note}.")


@auth_group.command("list")
@agent_option
@json_option
def list_keys(agent_id: str | None, as_json: bool) -> None:
    """List the keys, without their values."""
    profiles = send_request(ListKeys(agent_id))
    if as_json:
        print_json(profiles)
        return
    rows = ((profile.agent, profile.provider, profile.name, profile.store) for profile in profiles)
    empty_message = "There are no keys. Add one with: muntin auth add PROVIDER"
    print_table(("agent", "provider", "name", "store"), rows, empty_message=empty_message)


@auth_group.command("rm")
@click.argument("provider")
@click.option("--name", "key_name", help="Only the key of this name.")
@secret_option
@agent_option
def remove_keys(provider: str, key_name: str | None, is_secret: bool, agent_id: str | None) -> None:
    """Remove a provider's keys."""
    if provider.strip().lower() == SECRET_PROVIDER and not (is_secret or key_name):
        raise UsageError("Say which secret: muntin auth rm NAME --secret")
    for profile in send_request(
        RemoveKey(SECRET_PROVIDER, provider, agent_id)
        if is_secret
        else RemoveKey(provider, key_name, agent_id)
    ):
        print_stdout(f"Removed {profile.agent}'s {profile.provider} key {profile.name!r}.")
