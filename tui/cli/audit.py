"""`muntin audit`: check the config against the steps that harden an agent."""

import sys
from itertools import groupby

import click

from ...core.protocol.explain import RunAudit
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stdout


@click.command("audit", epilog=format_examples("muntin audit", "muntin audit --agent work --strict"))
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a warning.")
@agent_option
@json_option
def run_audit(strict: bool, agent_id: str | None, as_json: bool) -> None:
    """Check each agent's sandbox, allowlist, roles, elevated tools, confirms and shared sessions."""
    findings = send_request(RunAudit(agent_id))
    warning_count = sum(finding.level == "warning" for finding in findings)
    if as_json:
        print_json(findings)
    else:
        for agent_id, agent_findings in groupby(findings, lambda finding: finding.agent):
            print_stdout(agent_id)
            for finding in agent_findings:
                print_stdout(f"  {finding.level:8} {finding.step:14} {finding.text}")
                if finding.fix:
                    print_stdout(f"  {'':23} Fix: {finding.fix}")
        print_stdout(f"{warning_count or 'No'} warning{'' if warning_count == 1 else 's'}.")
    if strict and warning_count:
        sys.exit(1)
