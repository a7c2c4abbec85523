"""The gate: pure functions that decide whether a tool call runs, needs a confirm or is denied, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..config.hosts import matches_host_list
from ..config.tools import ConfirmMode, find_matching_entry
from ..protocol.views import SessionInfo, SessionKind
from . import grants
from .action import CONTEXT_WRITE_SCOPES, ToolAction, ToolRequest, WriteScope
from .command_analysis import classify_action
from .grants import Grant
from .risks import RISK_DESCRIPTIONS
from .session_spec import SessionSpec, ToolRule

NETWORK_TOOL_NAME = "network"  # the tool name of a confirm for a host that is requested outside any tool call
CONTEXT_TOOL_NAME = "memory"  # likewise, for changes that were found in prompt files, notes and skills

_WRITE_SCOPE_DESCRIPTIONS: dict[WriteScope, str] = {
    "workspace": "may change files in the workspace",
    "prompt": "changes a file that steers later sessions",
    "memory": "changes a file that steers later sessions",
    "project": "may change the project",
    "scratch": "may use the network, which is open",
    "elsewhere": "may change things outside the workspace",
}


@dataclass(frozen=True, slots=True)
class Permissions:
    """The session settings and flags that the gate evaluates."""

    rules: tuple[ToolRule, ...]
    confirm_mode: ConfirmMode
    elevated_tools: tuple[str, ...]
    network: str | tuple[str, ...]
    session_kind: SessionKind
    is_guest: bool
    is_untrusted: bool
    project: str | None
    workspace_access: Literal["rw", "ro", "none"] = "rw"

    @classmethod
    def from_spec(cls, spec: SessionSpec, info: SessionInfo) -> Permissions:
        """Return the permissions of an existing session, with the guest and untrusted flags in `info`."""
        permissions = cls.from_session_kind(spec, info.kind)
        return replace(permissions, is_guest=permissions.is_guest or info.guest, is_untrusted=info.untrusted)

    @classmethod
    def from_session_kind(cls, spec: SessionSpec, session_kind: SessionKind) -> Permissions:
        """Return the permissions that a new session of `session_kind` would have under `spec`."""
        is_guest = spec.guest is not None
        return cls(
            spec.rules,
            spec.confirm,
            spec.elevated,
            spec.sandbox.network,
            session_kind,
            is_guest,
            False,
            spec.project,
            workspace_access=spec.sandbox.workspace_access,
        )


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    """The gate's verdict on one call, and the rule that decided it."""

    verdict: Literal["run", "ask", "deny"]
    reason: str
    matched_grant: Grant | None = None  # the grant that made a confirm unnecessary
    offered_grant: Grant | None = None  # stored by "session" or "always"; if None, only "once" is offered
    wider_grants: tuple[Grant, ...] = ()


def check_tool_access(permissions: Permissions, tool_name: str) -> PolicyDecision:
    """Decide whether `permissions` allow `tool_name`. Every rule must allow it, and deny overrides allow."""
    for rule in permissions.rules:
        if entry := find_matching_entry(tool_name, rule.deny):
            if rule.is_config_filter:
                return PolicyDecision("deny", f"{rule.source}.deny has {entry}.")
            return PolicyDecision("deny", f"Denied by {rule.source}.")
    entries = [(rule.source, find_matching_entry(tool_name, rule.allow)) for rule in permissions.rules]
    for source, entry in entries:
        if entry is None:
            return PolicyDecision("deny", f"{source}.allow does not have {tool_name}.")
    narrowest_entry = next(
        (source_entry for source_entry in reversed(entries) if source_entry[1] != "*"), entries[0]
    )
    return PolicyDecision("run", "{}.allow has {}.".format(*narrowest_entry))


def check_elevation(permissions: Permissions, tool_name: str) -> PolicyDecision:
    """Decide whether `tool_name` may request to run on the host. The verdict is never "run"."""
    if permissions.session_kind != "main" or permissions.is_guest:
        return PolicyDecision("deny", "Only the owner's main session may ask to run on the host.")
    if not find_matching_entry(tool_name, permissions.elevated_tools):
        return PolicyDecision("deny", f"tools.elevated does not have {tool_name}.")
    return PolicyDecision("ask", "Asked because it would run on the host, outside the sandbox.")


def evaluate_tool_call(
    permissions: Permissions, tool_request: ToolRequest, active_grants: Sequence[Grant] = ()
) -> PolicyDecision:
    """Decide whether `tool_request` runs, needs a confirm or is denied under `permissions`.

    `active_grants` can only change "ask" to "run", and are ignored for a guest.
    """
    active_grants = () if permissions.is_guest else active_grants
    action = tool_request.action
    if tool_request.tool_name == NETWORK_TOOL_NAME and action.host:
        return _evaluate_host_request(permissions, action.host, active_grants, action.private_address)
    if tool_request.tool_name == CONTEXT_TOOL_NAME:
        return PolicyDecision(
            "ask",
            "Asked because these files steer later sessions, and changed while a session that has read "
            "untrusted text was running a command. Denying undoes the changes.",
        )
    if (access_decision := check_tool_access(permissions, tool_request.tool_name)).verdict == "deny":
        return access_decision
    if tool_request.tool_name in ("ask_user", "update_plan"):
        return PolicyDecision("run", "It only addresses the owner.")
    if mandatory_decision := _check_mandatory_confirm(permissions, tool_request):
        return mandatory_decision
    decision = _evaluate_confirm_mode(permissions, tool_request, active_grants)
    if action.host:
        host_decision = _evaluate_host_request(permissions, action.host, active_grants)
        return host_decision if host_decision.verdict != "run" or decision.verdict == "run" else decision
    return decision


def check_host_access(
    network: str | tuple[str, ...], host: str, active_grants: Sequence[Grant], private_address: str = ""
) -> PolicyDecision:
    if network == "all" or (not isinstance(network, str) and matches_host_list(host, network)):
        return PolicyDecision("run", f"sandbox.network allows {host}.")
    if network != "ask":
        return PolicyDecision("deny", f"sandbox.network does not allow {host}.")
    if matched_grant := grants.find_host_grant(host, active_grants, is_private=bool(private_address)):
        return PolicyDecision("run", f"A grant allows it to {matched_grant.text}.", matched_grant)
    if private_address:
        return PolicyDecision(
            "ask",
            f"Asked because {host} is at the private address {private_address}, inside your own network.",
        )
    return PolicyDecision("ask", f"Asked because {host} is a new host, and a request can carry data out.")


def _check_mandatory_confirm(permissions: Permissions, tool_request: ToolRequest) -> PolicyDecision | None:
    """Return the decision for `tool_request` that no grant can override, or None if there is none."""
    action = tool_request.action
    if action.secret_names and permissions.is_guest:
        return PolicyDecision("deny", "A guest's commands get no secrets.")
    secrets_phrase = f"would receive {', '.join(action.secret_names)}"
    if action.elevated:
        decision = check_elevation(permissions, tool_request.tool_name)
        extra_phrases = [*_list_risks(action), *([secrets_phrase] if action.secret_names else [])]
        if decision.verdict == "ask" and extra_phrases:
            return PolicyDecision("ask", f"{decision.reason} It {_join_phrases(extra_phrases)}.")
        return decision
    if action.secret_names:
        return _build_confirm_decision([secrets_phrase, *_list_risks(action)])
    access = permissions.workspace_access
    is_host_command = action.command is not None and not action.is_sandboxed
    if is_host_command and (access == "none" or (access == "ro" and not _is_read_only(action))):
        return _build_confirm_decision(
            [
                f"would run on the host, where sandbox.workspace_access = {access} cannot bind a command",
                *_list_risks(action),
            ]
        )
    # What a command changes is not known yet, so `ContextGuard` confirms that afterwards.
    if permissions.is_untrusted and not permissions.is_guest and action.write_scope in CONTEXT_WRITE_SCOPES:
        target = "a prompt file or skill" if action.write_scope == "prompt" else "the owner's memory"
        return _build_confirm_decision([f"changes {target} after reading untrusted text"])
    if action.write_scope == "schedule" and permissions.confirm_mode != "never":
        return _build_confirm_decision(["would run later, unattended"])
    return None


def _evaluate_confirm_mode(
    permissions: Permissions, tool_request: ToolRequest, active_grants: Sequence[Grant]
) -> PolicyDecision:
    action = tool_request.action
    if permissions.confirm_mode == "never":
        return PolicyDecision("run", "tools.confirm is never.")
    risk_phrases, auto_approval_reason = _list_risks(action), _get_auto_approval_reason(permissions, action)
    if permissions.confirm_mode != "always" and auto_approval_reason:
        return PolicyDecision("run", auto_approval_reason)
    if permissions.confirm_mode == "risky" and not risk_phrases:
        return PolicyDecision("run", "It is of none of the risky kinds.")
    if risk_phrases and permissions.is_untrusted and not permissions.is_guest:
        return PolicyDecision(
            "ask",
            f"{_build_confirm_decision(risk_phrases).reason} No grant covers that after untrusted text.",
        )
    if permissions.confirm_mode == "always":
        active_grants = [grant for grant in active_grants if grant.kind != "folder"]
    if matched_grant := grants.find_covering_grant(
        tool_request,
        permissions.project,
        active_grants,
        is_risky=bool(risk_phrases),
        is_network_open=permissions.network == "all",
    ):
        return PolicyDecision("run", f"A grant allows {matched_grant.text}.", matched_grant)
    if risk_phrases or permissions.confirm_mode == "changes":
        reason = _build_confirm_decision(
            risk_phrases or [_WRITE_SCOPE_DESCRIPTIONS[action.write_scope]]
        ).reason
    else:
        reason = "Asked because tools.confirm is always."
    if permissions.is_guest:
        return PolicyDecision("ask", f"{reason} This session is a guest's.")
    reason += grants.describe_out_of_scope_grant(
        tool_request, permissions.project, active_grants, is_risky=bool(risk_phrases)
    )
    wider_grants = grants.iter_wider_grants(
        tool_request, permissions.project, include_directory_grant=permissions.confirm_mode == "changes"
    )
    return PolicyDecision(
        "ask",
        reason,
        offered_grant=grants.build_exact_grant(tool_request, permissions.project),
        wider_grants=tuple(wider_grants),
    )


def _get_auto_approval_reason(permissions: Permissions, action: ToolAction) -> str:
    """Return why `action` needs no confirm in the modes "changes" and "risky", or "" if it may need one."""
    if action.risk:
        return ""
    if _is_read_only(action):
        return "It only reads."
    if action.command is None:
        is_plain_write = action.write_scope in ("scratch", "workspace", "notes")
        return "It is a plain write in the session's own folder." if is_plain_write else ""
    outbound_risks = classify_action(action).risks - {"deleting", "discarding", "permissions"}
    is_network_isolated = permissions.network in ("none", ()) or (
        permissions.network == "ask" and not outbound_risks
    )
    if (
        action.write_scope == "scratch"
        and is_network_isolated
        and (permissions.confirm_mode == "changes" or not _list_risks(action))
    ):
        return "It can touch only scratch."
    return ""


def _is_read_only(action: ToolAction) -> bool:
    return action.write_scope == "nothing" or (
        action.command is not None and classify_action(action).is_read_only
    )


def _list_risks(action: ToolAction) -> list[str]:
    """List a phrase for each risk category of `action`, and one if its command could not be analyzed."""
    analysis = classify_action(action) if action.command else None
    risks = {action.risk, *(analysis.risks if analysis else ())}
    unsupported_phrases = (
        [f"is not understood: {analysis.unsupported_reason}"]
        if analysis and analysis.unsupported_reason
        else []
    )
    return [
        description for risk, description in RISK_DESCRIPTIONS.items() if risk in risks
    ] + unsupported_phrases


def _evaluate_host_request(
    permissions: Permissions, host: str, active_grants: Sequence[Grant], private_address: str = ""
) -> PolicyDecision:
    if private_address and permissions.is_guest:
        return PolicyDecision("deny", f"{host} is at a private address, which a guest may not reach.")
    decision = check_host_access(permissions.network, host, active_grants, private_address)
    if decision.verdict != "ask":
        return decision
    if permissions.is_guest:
        return PolicyDecision("ask", f"{decision.reason} This session is a guest's.")
    return PolicyDecision(
        "ask",
        f"{decision.reason} A grant covers the whole host.",
        offered_grant=grants.build_host_grant(host, is_private=bool(private_address)),
        wider_grants=(
            grants.build_host_grant(host, is_private=bool(private_address), project=permissions.project),
        )
        if permissions.project
        else (),
    )


def _build_confirm_decision(phrases: Sequence[str]) -> PolicyDecision:
    return PolicyDecision("ask", f"Asked because it {_join_phrases(phrases)}.")


def _join_phrases(phrases: Sequence[str]) -> str:
    *leading_phrases, last_phrase = phrases
    return f"{', '.join(leading_phrases)} and {last_phrase}" if leading_phrases else last_phrase
