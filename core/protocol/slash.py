"""The table of slash commands. The gateway responds in text; for some, the TUI opens its own view."""

from typing import NamedTuple


class SlashCommand(NamedTuple):
    name: str
    arguments: str
    help: str


SLASH_COMMANDS = (
    SlashCommand("model", "[NAME]", "Show or change this session's model"),
    SlashCommand("think", "[LEVEL]", "Show or change thinking: off minimal low medium high max"),
    SlashCommand("new", "", "Empty the context and the pane; scroll up for the transcript"),
    SlashCommand("clear", "", "The same as /new"),
    SlashCommand("init", "", "Have the agent write the project's AGENTS.md"),
    SlashCommand("compact", "[FOCUS]", "Summarise older turns to free context"),
    SlashCommand("stop", "[all]", "Interrupt this session; with all, its sub-agents too"),
    SlashCommand("spawn", "TASK", "Start a sub-agent"),
    SlashCommand("project", "[DIR]", "Open a folder's own session"),
    SlashCommand("agent", "[ID]", "List the agents, or go to one"),
    SlashCommand("sessions", "", "List the sessions"),
    SlashCommand("ps", "", "List this session's background commands and ports"),
    SlashCommand("cron", "", "List the cron jobs"),
    SlashCommand("skills", "", "List the skills, and any that could not be loaded"),
    SlashCommand("notes", "[approve|reject ID]", "Review what was saved after reading untrusted text"),
    SlashCommand("usage", "", "Show tokens and cost"),
    SlashCommand("cost", "", "The same as /usage"),
    SlashCommand("status", "", "Show this session's project, model, sandbox, context and cost"),
    SlashCommand("context", "", "Show what fills the context window"),
    SlashCommand("explain", "", "Show this session's tools, where they run, and why"),
    SlashCommand("grants", "[revoke ID]", "List or revoke standing grants"),
    SlashCommand("requests", "", "List the strangers who wait to be admitted to a channel"),
    SlashCommand("admit", "CHANNEL:ID", "Let a person or a group write, as a guest"),
    SlashCommand("block", "CHANNEL:ID", "Ignore a person or a group"),
    SlashCommand("export", "[FILE]", "Save the transcript as markdown, or as JSON if FILE ends in .json"),
    SlashCommand("theme", "[NAME]", "Choose the colours"),
    SlashCommand("help", "", "List the commands"),
    SlashCommand("detach", "", "Leave the screen; everything keeps running"),
    SlashCommand("exit", "", "The same as /detach"),
)
SLASH_ALIASES = frozendict(clear="new", cost="usage", exit="detach", quit="detach")


def parse_slash_command(text: str) -> tuple[str, str] | None:
    """Return the name and argument of the slash command in `text`, or None, as for a leading file path."""
    parts = text.split(maxsplit=1)
    if not text.startswith("/") or not parts[0][1:].replace("-", "").replace("_", "").isalnum():
        return None
    return parts[0][1:].lower(), "".join(parts[1:]).strip()
