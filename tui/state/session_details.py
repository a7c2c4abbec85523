"""The sentences that explain a session, including everything that its pane's border abbreviates."""

from ...core.protocol import number_format
from ...core.protocol.views import SessionInfo
from ..text.sanitize import truncate_line
from .session_labels import format_context_percentage

_SENTENCES_BY_LOCATION = {
    "": "It has not run a command or opened a file yet.",
    "podman": "Its last command or file operation ran in the sandbox, a rootless Podman container.",
    "podman rootful": "Its last command or file operation ran in a Podman container that root owns.",
    "host": "Its last command or file operation ran on the host, outside the sandbox.",
}


def list_session_details(session_info: SessionInfo) -> list[tuple[str, str]]:
    """Return a (heading, text) pair for each fact about `session_info`."""
    location = session_info.execution_location
    project = truncate_line(session_info.project or "", 1000)
    branch_clause = f", on the branch {session_info.branch}" if session_info.branch else ""
    details = {
        "Project": f"{project}{branch_clause}." if project else "None. It works in the agent's workspace.",
        "Agent": f"{session_info.agent}. The session's key is {session_info.key}.",
        "Model": f"{session_info.model or 'None yet'}, with thinking set to {session_info.thinking}.",
        "Context": _describe_context(session_info),
        "Cost": _describe_cost(session_info),
        "Sandbox": _SENTENCES_BY_LOCATION.get(location, f"Its last command ran in {location}."),
        "Trust": _describe_trust(session_info),
        "Running": "\n".join(truncate_line(command.command) for command in session_info.background_commands),
        "Ports": "\n".join(f"{port.port} is at {port.url}" for port in session_info.ports),
    }
    return [(heading, text) for heading, text in details.items() if text]


def _describe_context(session_info: SessionInfo) -> str:
    size = f"The conversation takes {number_format.format_count(session_info.context_tokens)} tokens"
    if window := session_info.context_window:
        size += (
            f", {format_context_percentage(session_info)} of the model's {number_format.format_count(window)}"
        )
    return f"{size}. Older turns are summarised before it fills; /compact does that now."


def _describe_cost(session_info: SessionInfo) -> str:
    usage = session_info.usage
    if not usage.unpriced_tokens:
        return f"{number_format.format_cost(usage)} for {number_format.format_tokens(usage)}."
    unpriced_count = number_format.format_count(usage.unpriced_tokens)
    priced_sentence = f" The rest cost ${usage.priced_usd:.2f}." if usage.priced_usd else ""
    return f"{unpriced_count} tokens went to a model whose price muntin does not know.{priced_sentence}"


def _describe_trust(session_info: SessionInfo) -> str:
    if session_info.guest:
        return "Someone other than you writes here, so it has a guest's permissions."
    if session_info.untrusted:
        return (
            "It has read text from the web, an MCP server or another sender, which may hold instructions. "
            "It asks before more actions until /new."
        )
    return ""
