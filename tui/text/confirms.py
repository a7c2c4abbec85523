"""Describe a confirm as a sentence, from its fields. The TUI and the CLI share it."""

from ...core.protocol.escape import escape_invisible
from ...core.protocol.views import QUESTION_TOOL_NAME, CallEnvironment, Confirm

_GATEWAY_LOCATION = "gateway"
_PHRASES_BY_TOOL = {
    "exec": "run this command",
    "process": "send this input to a background command",
    "read": "read this file",
    "write": "write this file",
    "edit": "edit this file",
    "network": "connect to this host",
    "web_fetch": "fetch this page",
    "web_search": "search the web",
    "message": "send this message",
    "memory_save": "save this note",
    "cron": "change the scheduled jobs",
    "sessions_spawn": "start this sub-agent",
    "budget": "continue past a limit",
    "git": "allow this git change",
    "project": "trust these settings from the project",
    "image": "download this container image",
}
_PHRASES_BY_NETWORK = {
    "none": "with no network",
    "ask": "with network on request",
    "all": "with open network access",
}


def format_confirm_title(confirm: Confirm) -> str:
    """Return the question that the card of `confirm` asks, such as "Run this command in the sandbox?"."""
    if confirm.tool == QUESTION_TOOL_NAME:
        return "The agent has a question"
    phrase = format_request_phrase(confirm)
    return f"{phrase[0].upper()}{phrase[1:]}?"


def format_request_phrase(confirm: Confirm) -> str:
    """Return the verb phrase for what `confirm` would allow, and where it would run."""
    default_phrase = f"use {confirm.tool}" if confirm.arguments or confirm.call else "allow this"
    phrase = _PHRASES_BY_TOOL.get(confirm.tool, default_phrase)
    if confirm.environment:
        phrase += _format_environment(confirm.environment, confirm.body_kind != "diff")
    elif confirm.execution_location != _GATEWAY_LOCATION:
        phrase += f" ({confirm.execution_location})"
    return escape_invisible(phrase)


def _format_environment(environment: CallEnvironment, can_use_network: bool) -> str:
    if not environment.is_sandboxed:
        return " on the host, outside the sandbox"
    location = " in a sandbox that runs as root" if environment.is_rootful else " in the sandbox"
    if not can_use_network:
        return location
    if isinstance(environment.network, str):
        return f"{location}, {_PHRASES_BY_NETWORK[environment.network]}"
    return f"{location}, with access to {', '.join(environment.network)}"
