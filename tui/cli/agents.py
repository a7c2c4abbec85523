"""`muntin agents`: list, add and remove agents."""

import click

from ...core.protocol.agents import AddAgent, ListAgents, RemoveAgent
from .client import send_request
from .options import format_examples, json_option, require_confirmation, yes_option
from .output import print_json, print_stderr, print_stdout, print_table


@click.group(
    "agents",
    epilog=format_examples("muntin agents list", "muntin agents add work --model openai/gpt-6.2-sol"),
)
def agents_group() -> None:
    """List, add and remove agents. Each has its own workspace, keys and history."""


@agents_group.command("list")
@json_option
def list_agents(as_json: bool) -> None:
    """List the agents."""
    agent_infos = send_request(ListAgents())
    if as_json:
        print_json(agent_infos)
        return
    rows = (
        (
            f"{agent_info.id} (default)" if agent_info.default else agent_info.id,
            agent_info.model,
            agent_info.sandbox,
            agent_info.confirm,
            agent_info.workspace,
        )
        for agent_info in agent_infos
    )
    print_table(
        ("agent", "model", "sandbox", "confirm", "workspace"), rows, empty_message="There are no agents."
    )


@agents_group.command("add")
@click.argument("agent_id", metavar="ID")
@click.option("--model", metavar="MODEL", help="provider/model, or an alias.")
@json_option
def add_agent(agent_id: str, model: str | None, as_json: bool) -> None:
    """Add an agent. It starts from the config's defaults, with no keys."""
    agent_info = send_request(AddAgent(agent_id, model))
    if as_json:
        print_json(agent_info)
        return
    print_stdout(f"Added {agent_info.id}. Its workspace is {agent_info.workspace}")
    print_stderr(f"Agents share no keys. Give it one with: muntin auth add PROVIDER --agent {agent_info.id}")


@agents_group.command("rm")
@click.argument("agent_id", metavar="ID")
@yes_option
def remove_agent(agent_id: str, assume_yes: bool) -> None:
    """Delete an agent: its workspace, history, jobs, keys and containers."""
    agent_id = send_request(RemoveAgent(agent_id, dry_run=True)).id
    require_confirmation(
        f"Delete {agent_id}, with its workspace, history, jobs and keys? This cannot be undone.", assume_yes
    )
    result = send_request(RemoveAgent(agent_id))
    print_stdout(f"Deleted {agent_id}.")
    for path in result.replaced_boxes:
        print_stdout(f"A box that a restore replaced still has its earlier history and files. Delete {path}")
