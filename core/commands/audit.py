"""Check one agent's config against the hardening steps, and give a fix for each finding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..config.agent import AgentConfig
from ..config.schema import MuntinConfig
from ..config.tools import TOOL_NAMES, find_matching_entry
from ..policy.gate import Permissions, check_tool_access
from ..policy.session_spec import build_chat_spec
from ..protocol.explain import AuditFinding

_UNTRUSTED_INPUT_TOOLS = ("web_search", "web_fetch")
_FILE_WRITING_TOOLS = ("exec", "write", "edit")
_SIDE_EFFECT_TOOLS = (*_FILE_WRITING_TOOLS, "cron", "message")

type AuditIssue = tuple[Literal["advice", "warning"], str, str]  # the level, the message and the fix


@dataclass(frozen=True, slots=True)
class AuditSubject:
    """The inputs of one agent's audit."""

    config: MuntinConfig
    agent_id: str
    admitted_senders: Sequence[str]  # the guests whose direct messages are routed to this agent
    permanent_grant_count: int

    @property
    def agent_config(self) -> AgentConfig:
        return self.config.resolved_agents[self.agent_id]

    def filter_allowed_tools(
        self, tool_names: Sequence[str], *, agent_id: str | None = None, as_guest: bool = False
    ) -> list[str]:
        spec = build_chat_spec(
            self.config.resolved_agents[agent_id or self.agent_id],
            "main",
            project=None,
            guest="any" if as_guest else None,
        )
        return [
            tool_name
            for tool_name in tool_names
            if check_tool_access(Permissions.from_session_kind(spec, "main"), tool_name).verdict == "run"
        ]

    def format_config_fix(self, setting: str) -> str:
        return f"Set {setting} under [{f'agents.{self.agent_id}' if self.config.agents else 'defaults'}]."


def _audit_sandbox(subject: AuditSubject) -> Iterator[AuditIssue]:
    sandbox, fix = subject.agent_config.sandbox, subject.format_config_fix('sandbox.mode = "all"')
    if sandbox.mode == "off":
        yield (
            "warning",
            "sandbox.mode is off: tools run on the host, where a command can read every box.",
            fix,
        )
    elif sandbox.mode == "non-main" and subject.filter_allowed_tools(["exec"]):
        yield "advice", "sandbox.mode is non-main: the main session's commands run on the host.", fix
    if sandbox.network == "all" and subject.filter_allowed_tools(["exec", "web_fetch"]):
        yield (
            "warning",
            "sandbox.network is all: data can go to any host unasked.",
            subject.format_config_fix('sandbox.network = "ask"'),
        )


def _audit_allowlist(subject: AuditSubject) -> Iterator[AuditIssue]:
    if any(
        all(find_matching_entry(tool_name, [entry]) for tool_name in TOOL_NAMES)
        for entry in subject.agent_config.tools.allow
    ):
        fix = subject.format_config_fix(
            'tools.allow to only what the job needs, such as ["read", "web_search"],'
        )
        yield "warning", "tools.allow lets in every tool, even those added later.", fix
    if privileged_guest_tools := subject.filter_allowed_tools(
        [*_SIDE_EFFECT_TOOLS, "web_fetch"], as_guest=True
    ):
        fix = subject.format_config_fix('guests.tools.allow = ["group:memory", "web_search"]')
        yield "warning", f"Guests have {', '.join(privileged_guest_tools)}.", fix


def _audit_role_separation(subject: AuditSubject) -> Iterator[AuditIssue]:
    input_tools, side_effect_tools = (
        subject.filter_allowed_tools(_UNTRUSTED_INPUT_TOOLS),
        subject.filter_allowed_tools(_SIDE_EFFECT_TOOLS),
    )
    if input_tools and side_effect_tools:
        is_unguarded = (
            subject.agent_config.tools.confirm == "never" or subject.agent_config.sandbox.mode == "off"
        )
        fix = (
            'Set tools.deny = ["group:web"] and subagents.allow_agents = ["reader"] '
            f"under [agents.{subject.agent_id}], "
            'and after it add [agents.reader] with tools.allow = ["group:web"].'
        )
        message = (
            f"It reads untrusted text ({', '.join(input_tools)}) "
            f"and also acts ({', '.join(side_effect_tools)})."
        )
        yield "warning" if is_unguarded else "advice", message, fix
    for peer_agent_id in subject.agent_config.subagents.allow_agents:
        if gained_tools := [
            tool_name
            for tool_name in subject.filter_allowed_tools(_FILE_WRITING_TOOLS, agent_id=peer_agent_id)
            if tool_name not in side_effect_tools
        ]:
            fix = (
                f"Take {peer_agent_id} out of subagents.allow_agents, or those tools out of its tools.allow."
            )
            yield "warning", f"By spawning {peer_agent_id} it gains {', '.join(gained_tools)}.", fix


def _audit_elevation(subject: AuditSubject) -> Iterator[AuditIssue]:
    elevated_tools = [
        tool_name
        for tool_name in TOOL_NAMES
        if find_matching_entry(tool_name, subject.agent_config.tools.elevated)
    ]
    if set(elevated_tools) - {"exec", "process"}:
        yield (
            "warning",
            f"tools.elevated covers {', '.join(elevated_tools)}.",
            subject.format_config_fix('tools.elevated = ["exec"], or [],'),
        )


def _audit_confirms(subject: AuditSubject) -> Iterator[AuditIssue]:
    if subject.agent_config.tools.confirm == "never" and subject.filter_allowed_tools(_SIDE_EFFECT_TOOLS):
        message = "tools.confirm is never: deleting, deploying, exporting and posting go unasked."
        yield "warning", message, subject.format_config_fix('tools.confirm = "changes", or "risky",')
    if subject.permanent_grant_count:
        yield (
            "advice",
            f"Grants that hold for always: {subject.permanent_grant_count}.",
            "Review them: muntin grants list",
        )


def _audit_session_scope(subject: AuditSubject) -> Iterator[AuditIssue]:
    if subject.agent_config.dm_scope != "main":
        return
    fix = subject.format_config_fix('dm_scope = "owner"')
    if subject.admitted_senders:
        senders = ", ".join(subject.admitted_senders)
        message = f"dm_scope is main, so your main session's history is shared with {senders}."
        yield "warning", message, fix
    else:
        yield "advice", "dm_scope is main: anyone whom you admit will share your main session's history.", fix


# For each step name: its check, and the function that formats the message when the check finds no issue.
_AUDIT_STEPS: dict[
    str, tuple[Callable[[AuditSubject], Iterator[AuditIssue]], Callable[[AuditSubject], str]]
] = {
    "1 sandbox": (_audit_sandbox, lambda subject: f"sandbox.mode is {subject.agent_config.sandbox.mode}."),
    "2 allowlist": (
        _audit_allowlist,
        lambda subject: f"tools.allow has only: {', '.join(subject.agent_config.tools.allow) or 'nothing'}.",
    ),
    "3 split roles": (_audit_role_separation, lambda subject: "It does not both read the web and act."),
    "4 elevated": (
        _audit_elevation,
        lambda subject: (
            f"May ask for the host: {', '.join(subject.agent_config.tools.elevated) or 'nothing'}."
        ),
    ),
    "5 confirms": (
        _audit_confirms,
        lambda subject: f"tools.confirm is {subject.agent_config.tools.confirm}.",
    ),
    "sessions": (
        _audit_session_scope,
        lambda subject: f"dm_scope is {subject.agent_config.dm_scope}: nobody else shares your session.",
    ),
}


def audit_agent(subject: AuditSubject) -> Iterator[AuditFinding]:
    for step_name, (run_check, describe_success) in _AUDIT_STEPS.items():
        findings = [AuditFinding(subject.agent_id, step_name, *issue) for issue in run_check(subject)]
        yield from findings or [AuditFinding(subject.agent_id, step_name, "ok", describe_success(subject))]
