"""`muntin channels`."""

import io
import sys

import click
lazy import segno

from ...core.errors import MuntinError
from ...core.protocol.channels import (
    CHANNELS,
    AddChannel,
    AdmitContact,
    AwaitChannel,
    BlockContact,
    ListChannels,
    ListContacts,
    RemoveChannel,
)
from .client import connect_gateway, send_request
from .options import format_examples, json_option, require_confirmation, yes_option
from .output import format_local_time, print_json, print_stderr, print_stdout, print_table

_OWNER_SETUP_HINT = (
    "then run `muntin channels requests` to see your id, and `muntin channels admit ID --owner`."
)
_SETUP_INSTRUCTIONS = {  # for each channel: the prerequisites, and the next steps
    "telegram": (
        "In Telegram, send /newbot to @BotFather. It answers with a bot token.\n"
        "For groups, also send /setprivacy and choose Disable, or Telegram keeps mentions from the bot.",
        f"Write to the bot, {_OWNER_SETUP_HINT}",
    ),
    "slack": (
        """At https://api.slack.com/apps, create an app, and in its settings:
  1. Turn on Socket Mode. That gives the app token (xapp-…), with the scope connections:write.
  2. Subscribe to the bot events message.im and app_mention, and for threads message.channels.
  3. Add the bot scopes chat:write, files:read, users:read and channels:read.
  4. Under App Home, allow messages in the Messages tab.
  5. Install it to the workspace. That gives the bot token (xoxb-…).""",
        f"Write to the app, {_OWNER_SETUP_HINT}",
    ),
    "whatsapp": (
        "muntin joins your WhatsApp as a linked device. That is unofficial, and can get a number banned.",
        'Write in your chat with yourself ("Message yourself") to talk to your agent.',
    ),
}

_channel_argument = click.argument("channel", type=click.Choice(list(CHANNELS), case_sensitive=False))
_account_option = click.option("--account", metavar="NAME", help="Which of the channel's accounts.")


@click.group(
    "channels",
    epilog=format_examples(
        "muntin channels add telegram",
        "muntin channels requests",
        "muntin channels admit telegram:2002",
    ),
)
def channels_group() -> None:
    """Connect Telegram, Slack and WhatsApp, and choose who may write there."""


@channels_group.command("add", epilog=format_examples("muntin channels add slack --account office"))
@_channel_argument
@_account_option
@click.option("--base-url", metavar="URL", help="Your own Telegram or Slack API server.")
def add_channel(channel: str, account: str | None, base_url: str | None) -> None:
    """Connect an account. Its tokens come from hidden prompts, or a line each from stdin."""
    prerequisites, next_steps = _SETUP_INSTRUCTIONS[channel]
    print_stderr(prerequisites)
    tokens = tuple(
        click.prompt(token_name.capitalize(), hide_input=True, err=True)
        if sys.stdin.isatty()
        else sys.stdin.readline()
        for token_name in CHANNELS[channel]
    )
    with connect_gateway() as client:
        channel_info = client.send_request(AddChannel(channel, tokens, account, base_url))
        while channel_info.state in ("connecting", "pairing"):
            if channel_info.state == "pairing":
                _print_qr_code(channel_info.detail)
            channel_info = client.send_request(AwaitChannel(channel_info))
    if channel_info.state != "connected":
        raise MuntinError(f"The account is saved, but {channel} is not connected: {channel_info.detail}.")
    print_stdout(f"Connected to {channel} as {channel_info.detail}.")
    print_stderr(next_steps)


def _print_qr_code(code: str) -> None:
    qr_buffer = io.StringIO()
    segno.make_qr(code).terminal(qr_buffer, compact=True, border=2)
    print_stderr("\nOn your phone, open Settings > Linked devices > Link a device, and scan:")
    # use fixed colors, because a light theme would invert the code
    for line in qr_buffer.getvalue().splitlines():
        click.secho(line, fg="bright_white", bg="black", err=True)


@channels_group.command("list")
@json_option
def list_channels(as_json: bool) -> None:
    """List the accounts, and whether each is connected."""
    accounts = send_request(ListChannels())
    if as_json:
        print_json(accounts)
        return
    rows = [
        (channel_info.channel, channel_info.account, channel_info.state, channel_info.detail)
        for channel_info in accounts
    ]
    empty_message = "No channels. Add one with: muntin channels add telegram"
    print_table(("channel", "account", "state", "detail"), rows, empty_message=empty_message)


@channels_group.command("rm")
@_channel_argument
@_account_option
@yes_option
def remove_channel(channel: str, account: str | None, assume_yes: bool) -> None:
    """Disconnect an account, and forget its tokens and who was admitted. Its sessions stay."""
    account_label = f"{channel} ({account})" if account else channel
    require_confirmation(
        f"Disconnect {account_label}, and delete its tokens, contacts and undelivered messages?", assume_yes
    )
    send_request(RemoveChannel(channel, account))
    print_stdout(f"Removed {account_label}.")
    if channel == "whatsapp":
        print_stderr("Remove the device on your phone too, under Settings > Linked devices.")


@channels_group.command("requests")
@click.option("--all", "include_all", is_flag=True, help="Those who are admitted or blocked, too.")
@json_option
def list_access_requests(include_all: bool, as_json: bool) -> None:
    """List the strangers and groups that wait to be admitted."""
    contacts = send_request(ListContacts(None if include_all else "waiting"))
    if as_json:
        print_json(contacts)
        return
    rows = [
        (
            contact.sender,
            contact.account,
            contact.kind,
            contact.admission_status,
            format_local_time(contact.since),
            contact.name,
        )
        for contact in contacts
    ]
    print_table(
        ("id", "account", "kind", "standing", "since", "name"), rows, empty_message="Nobody is waiting."
    )


@channels_group.command("admit", epilog=format_examples("muntin channels admit telegram:1001 --owner"))
@click.argument("sender", metavar="CHANNEL:ID")
@_account_option
@click.option("--owner", "is_owner", is_flag=True, help="This is you: give it all your rights.")
def admit_contact(sender: str, account: str | None, is_owner: bool) -> None:
    """Let a person or a group write, as a guest. What they wrote before was not kept."""
    contact = send_request(AdmitContact(sender, account, is_owner))
    print_stdout(f"Admitted {contact.sender} as {'the owner' if is_owner else 'a guest'}.")


@channels_group.command("block")
@click.argument("sender", metavar="CHANNEL:ID")
@_account_option
def block_contact(sender: str, account: str | None) -> None:
    """Ignore a person or a group, and send them nothing more."""
    print_stdout(f"Blocked {send_request(BlockContact(sender, account)).sender}.")
