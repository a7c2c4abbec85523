"""`muntin skills`: list an agent's skills."""

import click

from ...core.protocol.skills import ReportSkills
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stderr, print_table


@click.group("skills", epilog=format_examples("muntin skills list", "muntin skills list --project ."))
def skills_group() -> None:
    """List the skills that an agent can use."""


@skills_group.command("list", epilog=format_examples("muntin skills list --agent work --json"))
@click.option(
    "--project",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Also list this project's skills.",
)
@agent_option
@json_option
def list_skills(project: str | None, agent_id: str | None, as_json: bool) -> None:
    """List the skills, then each one that could not be loaded and why."""
    report = send_request(ReportSkills(agent_id, project))
    if as_json:
        print_json(report)
        return
    rows = [
        [
            skill.name,
            ", ".join(["you"] * skill.user_invocable + ["model"] * skill.model_invocable),
            skill.description,
        ]
        for skill in report.skills
    ]
    print_table(["name", "invoked by", "description"], rows, empty_message="There are no skills.")
    for problem in report.problems:
        print_stderr(problem)
