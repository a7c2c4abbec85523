"""The root command and its table of subcommands, each of which is imported only when it is used."""

import sys
from collections.abc import Callable
from difflib import get_close_matches
from io import TextIOWrapper
from pathlib import Path

import click
lazy from click.shell_completion import shell_complete

from ...core.protocol import VERSION
from .options import agent_option, format_examples
from .screen import open_screen
lazy from . import (
    agents,
    approvals,
    audit,
    auth,
    backup,
    channels,
    config,
    cron,
    demo,
    doctor,
    explain,
    gateway,
    mcp,
    openclaw,
    ports,
    route,
    send,
    sessions,
    setup,
    skills,
    usage,
)


class _LazyCommandGroup(click.Group):
    """A group that loads its subcommands from `COMMANDS` on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        load_command, _ = COMMANDS[cmd_name]
        return load_command()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Resolve the command in `args`, treating a first argument that is not a command as a directory to
        open.
        """
        first_argument = args[0]
        if first_argument in COMMANDS or ctx.resilient_parsing:
            name, command, remaining_args = super().resolve_command(ctx, args)
            if (
                command
                and ctx.params["agent_id"] is not None
                and not _accepts_agent_option(command, remaining_args)
            ):
                ctx.fail(f"That {name} command does not take --agent.")
            return name, command, remaining_args
        is_remote = ctx.params["host"] or any(arg.startswith("--host") for arg in args)
        if not (is_remote or "/" in first_argument or Path(first_argument).is_dir()):
            hints = [
                f" Did you mean {name}?" for name in get_close_matches(first_argument.lower(), COMMANDS, n=1)
            ]
            ctx.fail(f"{first_argument!r} is neither a command nor a folder.{''.join(hints)}")
        return "open", open_project, args


def _accepts_agent_option(command: click.Command, args: list[str]) -> bool:
    if isinstance(command, click.Group) and args and args[0] in command.commands:
        command = command.commands[args[0]]
    return isinstance(command, click.Group) or any(option.name == "agent_id" for option in command.params)


@click.group(
    "muntin",
    cls=_LazyCommandGroup,
    invoke_without_command=True,
    subcommand_metavar="[DIR | COMMAND ...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=format_examples(
        "muntin                      open the screen; in a git repository, at its chat",
        "muntin ~/code/shop          open that folder's own session",
        "muntin demo                 take a tour, with no key",
        "git diff | muntin send -    ask from a pipe, and print the reply",
        "muntin COMMAND --help       more about a command",
    ),
)
@click.option("--agent", "agent_id", metavar="ID", help="The agent to use, if not the default one.")
@click.option("--host", metavar="SSH_HOST", help="Show the gateway of another machine, over SSH.")
@click.version_option(VERSION, "--version", "-V", message="muntin %(version)s")
@click.pass_context
def root_command(ctx: click.Context, /, agent_id: str | None, host: str | None) -> None:
    """tmux for AI agents: a main chat, and a live pane for every sub-agent and cron run."""
    if ctx.invoked_subcommand is None:
        open_screen(run_cli, agent_id, None, host)
    elif host and ctx.invoked_subcommand != "open":
        ctx.fail(f"--host is for the screen. For a command, run: ssh {host} muntin {ctx.invoked_subcommand}")


@click.command("open", epilog=format_examples("muntin .", "muntin --agent work", "muntin --host me@server"))
@click.argument("project_directory", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
@click.option("--host", metavar="SSH_HOST", help="Show the gateway of another machine, over SSH.")
@agent_option
@click.pass_context
def open_project(
    ctx: click.Context, /, project_directory: str | None, host: str | None, agent_id: str | None
) -> None:
    """Open the screen. With DIR, open or resume that folder's own session.

    The word `open` is needed only for a folder that is named like a command.
    """
    host = host or ctx.find_root().params["host"]
    if project_directory is not None and not host:
        if not Path(project_directory).is_dir():
            ctx.fail(f"There is no folder {project_directory}.")
        project_directory = str(Path(project_directory).resolve())
    open_screen(run_cli, agent_id, project_directory, host)


@click.command(
    "completion",
    epilog=format_examples(
        "muntin completion bash > ~/.local/share/bash-completion/completions/muntin",
        "muntin completion fish > ~/.config/fish/completions/muntin.fish",
        'eval "$(muntin completion zsh)"',
    ),
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def print_completion_script(shell: str) -> None:
    """Print the script that completes muntin's commands and options in a shell."""
    shell_complete(root_command, {}, "muntin", "_MUNTIN_COMPLETE", f"{shell}_source")


# Each command's loader and its summary in --help. The lambda defers the lazy import of its module.
COMMANDS: dict[str, tuple[Callable[[], click.Command], str]] = {
    "open": (lambda: open_project, "Open the screen, as plain `muntin` does"),
    "demo": (lambda: demo.run_demo, "Take a tour, with a scripted model and no key"),
    "setup": (lambda: setup.set_up_model, "Choose a model, and check that it answers"),
    "send": (lambda: send.send_message, "Send a message and print the reply"),
    "sessions": (lambda: sessions.sessions_group, "List, read, search and end sessions"),
    "approvals": (lambda: approvals.approvals_group, "Answer the confirms that wait for you"),
    "grants": (lambda: approvals.grants_group, "List and revoke standing grants"),
    "cron": (lambda: cron.cron_group, "Add, change and watch scheduled jobs"),
    "ports": (lambda: ports.ports_group, "List the servers that run in sessions' containers"),
    "usage": (lambda: usage.report_usage, "Report tokens and cost"),
    "agents": (lambda: agents.agents_group, "List, add and remove agents"),
    "auth": (lambda: auth.auth_group, "Add, list and remove keys"),
    "models": (lambda: setup.list_models, "List models"),
    "mcp": (lambda: mcp.list_mcp_servers, "Try out the MCP servers and list their tools"),
    "skills": (lambda: skills.skills_group, "List skills, and any that could not be loaded"),
    "channels": (lambda: channels.channels_group, "Connect Telegram, Slack and WhatsApp, and admit people"),
    "route": (lambda: route.resolve_route, "Say which agent and session would answer a message"),
    "config": (lambda: config.config_group, "Read, change and check the config"),
    "explain": (lambda: explain.explain_session, "Say what a session may do and see, and why"),
    "audit": (lambda: audit.run_audit, "Check how safe the config is, with a fix for each finding"),
    "doctor": (lambda: doctor.run_diagnostics, "Check that tools can run on this host"),
    "gateway": (lambda: gateway.gateway_group, "Start, stop or install the background process"),
    "logs": (lambda: gateway.print_logs, "Print the gateway's log"),
    "backup": (lambda: backup.create_backup, "Save the boxes and the config to an archive"),
    "restore": (lambda: backup.restore_backup, "Bring boxes back from an archive"),
    "import": (lambda: openclaw.import_group, "Bring over what you set up in OpenClaw"),
    "completion": (lambda: print_completion_script, "Print the script that completes commands in a shell"),
}


def run_cli(arguments: list[str]) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale's encoding may lack a character
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    try:
        root_command.main(arguments, "muntin", standalone_mode=False)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
