"""Describe a session's tools, where they run, and the deciding rules. Every verdict comes from the gate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...sandbox.runtime import get_podman_label
from ..boxes.box import Box
from ..config.tools import TOOL_GROUPS, ConfirmMode
from ..execution.mount_plan import MountPlan
from ..policy.gate import Permissions, check_elevation, check_tool_access
from ..policy.grants import Grant
from ..policy.session_spec import SessionSpec
from ..protocol.explain import SessionExplanation, ToolPermission
from ..protocol.views import SessionInfo, SessionKind

_WORKER_TOOLS = (*TOOL_GROUPS["group:fs"], "exec", "process")
_CONFIRM_MODE_DESCRIPTIONS: dict[ConfirmMode, str] = {
    "always": "Every call asks",
    "changes": "A call asks unless it only reads, touches only scratch, or writes a plain workspace file",
    "risky": "Deleting, changing permissions, deploying, exporting, posting and what is not understood ask",
    "never": "Only elevation, secrets and new hosts ask",
}
_NETWORK_MODE_DESCRIPTIONS = {"none": "No host", "all": "Any public host", "ask": "Each new host asks"}


@dataclass(frozen=True, slots=True)
class ExplainSubject:
    """The session to explain. `info` is None for a hypothetical session."""

    agent_id: str
    session_key: str
    kind: SessionKind
    spec: SessionSpec
    info: SessionInfo | None = None

    @property
    def permissions(self) -> Permissions:
        if self.info is None:
            return Permissions.from_session_kind(self.spec, self.kind)
        return Permissions.from_spec(self.spec, self.info)

    def has_any_tool(self, *tool_names: str) -> bool:
        return any(
            check_tool_access(self.permissions, tool_name).verdict == "run" for tool_name in tool_names
        )


def build_explanation(
    subject: ExplainSubject,
    box: Box,
    mount_plan: MountPlan,
    tool_names: Iterable[str],
    active_grants: Sequence[Grant],
) -> SessionExplanation:
    spec, permissions = subject.spec, subject.permissions
    descriptions = {
        "runs in": _describe_execution_location(spec),
        "folders": _describe_mounts(spec, mount_plan),
        "network": _describe_network(spec),
        "confirms": f"{_CONFIRM_MODE_DESCRIPTIONS[spec.confirm]} (tools.confirm is {spec.confirm}).",
        "elevation": _describe_elevation(subject),
        "trust": _describe_trust(permissions),
    }
    return SessionExplanation(
        subject.session_key,
        subject.agent_id,
        permissions.is_guest,
        permissions.is_untrusted,
        spec.sandboxed,
        descriptions,
        tools=tuple(_explain_tool_access(subject, tool_name) for tool_name in tool_names),
        grants=() if permissions.is_guest else tuple(map(str, active_grants)),
        storage_areas={
            "workspace": str(box.workspace),
            "state": str(box.state_directory),
            "session store": str(box.db.path),
        },
    )


def _explain_tool_access(subject: ExplainSubject, tool_name: str) -> ToolPermission:
    decision = check_tool_access(subject.permissions, tool_name)
    if decision.verdict == "deny":
        return ToolPermission(tool_name, False, "", decision.reason)
    if tool_name not in _WORKER_TOOLS:
        return ToolPermission(tool_name, True, "gateway", decision.reason)
    return ToolPermission(tool_name, True, "podman" if subject.spec.sandboxed else "host", decision.reason)


def _describe_execution_location(spec: SessionSpec) -> str:
    location = get_podman_label() if spec.sandboxed else "host"
    reason = "a guest is always sandboxed" if spec.guest else f"sandbox.mode is {spec.sandbox.mode}"
    return f"{location}, because {reason}."


def _describe_mounts(spec: SessionSpec, mount_plan: MountPlan) -> str:
    mounts = [
        f"{directory} ({'rw' if mount_plan.writable_by_path[directory] else 'ro'})"
        for directory in (mount_plan.project, mount_plan.workspace, *mount_plan.extra_mounts)
        if directory
    ]
    if not mount_plan.workspace:
        mounts.append("a private scratch folder")
    description = f"{', '.join(mounts)}."
    if not spec.sandboxed:
        description += " That binds file tools only; unless sandbox.workspace_access is rw, commands ask."
    return description


def _describe_network(spec: SessionSpec) -> str:
    network = spec.sandbox.network
    hosts = _NETWORK_MODE_DESCRIPTIONS[network] if isinstance(network, str) else ", ".join(network)
    description = f"{hosts} (sandbox.network)."
    if not spec.sandboxed:
        description += " That binds web_fetch only: commands have the host's network."
    return description


def _describe_elevation(subject: ExplainSubject) -> str:
    decision = check_elevation(subject.permissions, "exec")
    if decision.verdict == "deny":
        return f"None. {decision.reason}"
    if decision.verdict == "ask" and subject.has_any_tool("exec"):
        return "exec may ask to run on the host, each time (tools.elevated)."
    return "None. It has no exec."


def _describe_trust(permissions: Permissions) -> str:
    if permissions.is_guest:
        return "A guest's: it has none of the owner's memory, files, grants or elevation."
    if permissions.is_untrusted:
        return "It has read untrusted text, so until /new no grant covers a risky call."
    return "The owner's, and it has read no untrusted text."
