"""Match grants against tool requests, and build the grants that a confirm offers."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..config.hosts import matches_host_list
from ..config.tools import MCP_SEPARATOR, find_matching_entry
from .action import ToolRequest
from .command_analysis import CommandEffect, classify_action
from .risks import detect_command_risks

# Programs and subcommands whose next argument selects the action, so a prefix includes that argument.
_DISPATCHER_PATTERN = re.compile(
    r"git|gh|npm|npx|pnpm|yarn|bun|node|uvx?|pip3?|poetry|python[\d.]*|cargo|go|just|(ba)?sh|ruby|perl|docker"
    r"|podman|kubectl|source|\.|run|exec|-m"
)


@dataclass(frozen=True, slots=True)
class Grant:
    """A stored permission for the tool requests that match `kind` and `value`."""

    kind: Literal["exact", "prefix", "file", "folder", "host", "private_host", "tool"]
    value: str
    text: str  # what it allows, as shown in the confirm
    where: str | None = None  # the scope from `format_grant_scope`; None for any scope
    project: str | None = None  # if set, it applies to every session of this project, and to no other

    def __str__(self) -> str:
        return f"{self.text} ({self.where})" if self.where else self.text


def format_grant_scope(tool_request: ToolRequest, project: str | None) -> str:
    execution_location = tool_request.action.execution_location
    return (
        f"{execution_location} · {project}"
        if project and execution_location != "gateway"
        else execution_location
    )


def compute_request_fingerprint(tool_request: ToolRequest) -> str:
    """Hash `tool_request`. Two requests have the same hash only if their confirms request the same effect.

    A command's other arguments, such as its timeout, are excluded.
    """
    action = tool_request.action
    arguments = tool_request.arguments if action.command is None else action.command
    hashed_fields = [
        tool_request.tool_name,
        action.subject,
        action.details,
        action.execution_location,
        action.write_scope,
        arguments,
    ]
    return hashlib.sha256(
        json.dumps([*hashed_fields, action.elevated, action.secret_names], sort_keys=True).encode()
    ).hexdigest()


def build_exact_grant(tool_request: ToolRequest, project: str | None) -> Grant:
    action = tool_request.action
    text = f"exactly this change: {action.subject}" if action.diff else f"exactly: {action.subject}"
    return Grant(
        "exact", compute_request_fingerprint(tool_request), text, format_grant_scope(tool_request, project)
    )


def build_host_grant(host: str, *, is_private: bool = False, project: str | None = None) -> Grant:
    text = f"reach {host} at a private address" if is_private else f"reach {host}"
    if project:
        text += f" from now on, in {project}"
    return Grant("private_host" if is_private else "host", host, text, project=project)


def iter_wider_grants(
    tool_request: ToolRequest, project: str | None, *, include_directory_grant: bool
) -> Iterator[Grant]:
    """Yield grants that cover `tool_request` and similar requests. A risky request yields none."""
    action, scope = tool_request.action, format_grant_scope(tool_request, project)
    analysis = classify_action(action) if action.command is not None else None
    if action.risk or (analysis and (analysis.risks or analysis.unsupported_reason)):
        return
    if include_directory_grant and _is_confined_to_directory(tool_request, project):
        description = f"edit and run in {project}" if project else "run commands in the workspace"
        text = f"{description}, sandboxed, sub-agents too; risky commands and new hosts still ask"
        yield Grant("folder", project or "", text, scope)
    if MCP_SEPARATOR in tool_request.tool_name:
        yield Grant("tool", tool_request.tool_name.lower(), f"any call of {tool_request.tool_name}", scope)
    elif action.diff:
        yield Grant("file", action.target_path, f"any change to {action.target_path}", scope)
    elif analysis and action.is_command:
        prefixes = {_extract_command_prefix(effect.argv) for effect in analysis.effects}
        if len(prefixes) == 1 and (prefix := prefixes.pop()):
            yield Grant("prefix", prefix, f"any command that starts with: {prefix}", scope)


def find_covering_grant(
    tool_request: ToolRequest,
    project: str | None,
    grants: Sequence[Grant],
    *,
    is_risky: bool,
    is_network_open: bool = True,
) -> Grant | None:
    """Find one of `grants` that covers all of `tool_request`.

    `is_risky` is true if the request has a risk category or could not be analyzed. A folder grant
    outlasts a change of `sandbox.network`, unless `is_network_open`: its card said that new hosts still ask.
    """
    action, fingerprint = tool_request.action, compute_request_fingerprint(tool_request)
    scoped_grants = [
        grant
        for grant in grants
        if grant.where in (None, format_grant_scope(tool_request, project))
        or (grant.kind == "folder" and grant.value == (project or "") and not is_network_open)
    ]
    for grant in scoped_grants:
        match grant.kind:
            case "exact" if grant.value == fingerprint or (
                action.is_command and grant.value == action.subject
            ):
                return grant
            case "tool" if find_matching_entry(tool_request.tool_name, [grant.value]) and not is_risky:
                return grant
            case "folder" if _is_confined_to_directory(tool_request, project) and not is_risky:
                return grant
            case "file" if action.command is None and action.diff and grant.value == action.target_path:
                return grant
    if not action.is_command or classify_action(action).unsupported_reason:
        return None
    prefix_grants = [grant for grant in scoped_grants if grant.kind == "prefix"]
    covering_grants = [
        next((grant for grant in prefix_grants if _is_covered_by_prefix(effect, grant.value)), None)
        for effect in classify_action(action).effects
    ]
    return covering_grants[0] if covering_grants and all(covering_grants) else None


def describe_out_of_scope_grant(
    tool_request: ToolRequest, project: str | None, grants: Sequence[Grant], *, is_risky: bool
) -> str:
    """Return a sentence about one of `grants` that would cover `tool_request` but for its scope, or ""."""
    for grant in grants:
        is_same_directory = grant.kind != "folder" or grant.value == (project or "")
        if is_same_directory and find_covering_grant(
            tool_request, project, [replace(grant, where=None)], is_risky=is_risky
        ):
            scope = format_grant_scope(tool_request, project)
            return f" A grant covers this under ({grant.where}), and does not apply under ({scope})."
    return ""


def find_host_grant(host: str, grants: Sequence[Grant], *, is_private: bool = False) -> Grant | None:
    """Find a grant for `host`. If `is_private`, only one whose confirm showed a private address counts."""
    for grant in grants:
        if grant.kind == "private_host" and grant.value == host:
            return grant
        matches_wildcard = grant.value.startswith("*.") and matches_host_list(host, [grant.value])
        if grant.kind == "host" and not is_private and (grant.value == host or matches_wildcard):
            return grant
    return None


def _is_confined_to_directory(tool_request: ToolRequest, project: str | None) -> bool:
    action = tool_request.action
    return action.is_sandboxed and action.write_scope == ("project" if project else "workspace")


def _extract_command_prefix(argv: Sequence[str]) -> str:
    """Return the leading arguments of `argv` that identify the command, such as `python -m pytest`, or ""."""
    prefix_length = 1
    while prefix_length <= len(argv) and _DISPATCHER_PATTERN.fullmatch(argv[prefix_length - 1]):
        prefix_length += 1
    prefix = argv[:prefix_length]
    is_literal = len(prefix) == prefix_length and all(
        re.fullmatch(r"-m|[\w./][\w./:+-]*", argument) for argument in prefix
    )
    return " ".join(prefix) if is_literal else ""


def _is_covered_by_prefix(effect: CommandEffect, prefix: str) -> bool:
    """Return whether `effect` starts with `prefix` and has no risk that `prefix` itself lacks.

    For example, `git push` does not cover `git push --force`.
    """
    prefix_argv = tuple(shlex.split(prefix))
    return effect.argv[: len(prefix_argv)] == prefix_argv and effect.risks <= detect_command_risks(
        prefix_argv
    )
