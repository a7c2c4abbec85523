"""The table of screen commands: the source of key bindings, the palette, hints, help and the manual."""

from typing import NamedTuple

LEADER = "leader"


class ScreenCommand(NamedTuple):
    """A command and its default keys, such as "ctrl+p", "?", or "leader x" for a key after the leader."""

    id: str
    keys: tuple[str, ...]
    help: str
    hint: str = ""  # its label in the key hints; empty to omit it
    slash_name: str = ""  # the slash command that runs it when given no argument


# The keys of these two groups are bound only in their own mode.
CONFIRM_GROUP = "At a confirm"
COPY_MODE_GROUP = "Copy mode"

COMMAND_GROUPS: dict[str, tuple[ScreenCommand, ...]] = {
    "Chat": (
        ScreenCommand("send", ("enter",), "Send the message"),
        ScreenCommand(
            "newline", ("ctrl+j", "shift+enter", "alt+enter"), "Start a new line; so does \\ then Enter"
        ),
        ScreenCommand("complete", ("tab",), "Complete; with nothing typed, go to the next pane"),
        ScreenCommand("up", ("up",), "Go up a line, take back a queued message, or go back in history"),
        ScreenCommand("down", ("down",), "Go down a line, or forward in history"),
        ScreenCommand("escape", ("escape",), "Close what is open; twice, interrupt"),
        ScreenCommand("cancel", ("ctrl+c",), "Clear the draft, else interrupt"),
        ScreenCommand("input-history", ("ctrl+r",), "Search the messages that you have sent"),
        ScreenCommand("undo", ("ctrl+z", "ctrl+underscore"), "Undo the last edit of the draft"),
        ScreenCommand("model", (), "Choose this session's model", "", "model"),
        ScreenCommand("editor", ("leader e",), "Write the message in $EDITOR", "editor"),
        ScreenCommand("confirm", ("leader a",), "Go to the oldest confirm", "confirm"),
        ScreenCommand(
            "detach", ("leader d", "ctrl+q"), "Detach; everything keeps running", "detach", "detach"
        ),
    ),
    CONFIRM_GROUP: (
        ScreenCommand("once", ("y",), "Allow this once", "once"),
        ScreenCommand("session", ("s",), "Allow for this session", "session"),
        ScreenCommand("always", ("A",), "Always allow; Enter confirms it", "always"),
        ScreenCommand("deny", ("n",), "Deny", "deny"),
        ScreenCommand("deny-note", ("r",), "Deny, with a note to the model", "deny, note"),
    ),
    "Panes": (
        *(ScreenCommand(f"pane-{digit}", (f"leader {digit}",), f"Go to pane {digit}") for digit in range(10)),
        ScreenCommand("next-pane", ("leader n",), "Go to the next pane", "next"),
        ScreenCommand("previous-pane", ("leader p", "shift+tab"), "Go to the previous pane", "previous"),
        ScreenCommand("next-project", ("ctrl+t", "leader tab"), "Go to the next project's panes", "project"),
        ScreenCommand("pane-left", ("leader left",), "Go to the pane on the left"),
        ScreenCommand("pane-right", ("leader right",), "Go to the pane on the right"),
        ScreenCommand("pane-up", ("leader up",), "Go to the pane above"),
        ScreenCommand("pane-down", ("leader down",), "Go to the pane below"),
        ScreenCommand("zoom", ("leader z",), "Zoom the pane, or leave zoom", "zoom"),
        ScreenCommand("layout", ("leader space",), "Switch to the next layout", "layout"),
        ScreenCommand("wider", ("leader >",), "Move the main pane's edge to the right"),
        ScreenCommand("narrower", ("leader <",), "Move the main pane's edge to the left"),
        ScreenCommand("taller", ("leader +",), "Make the pane taller"),
        ScreenCommand("shorter", ("leader -",), "Make the pane shorter"),
        ScreenCommand("pin", ("leader .",), "Pin the pane so that it stays, or unpin it", "pin"),
        ScreenCommand(
            "close", ("leader x",), "Close the pane, or from pane 0 the project; sessions go on", "close"
        ),
        ScreenCommand("reopen", ("leader u",), "Reopen the last closed pane", "reopen"),
        ScreenCommand(
            "mark-seen", ("leader m",), "Mark every result as seen, which folds its pane", "all seen"
        ),
        ScreenCommand("details", ("leader i",), "Explain the pane's border, cost and sandbox", "about"),
        ScreenCommand("rename", ("leader ,",), "Rename the session", "rename"),
        ScreenCommand("kill", ("leader k",), "Kill the session and its sub-agents; it asks first", "kill"),
    ),
    "Reading": (
        ScreenCommand("page-up", ("pageup",), "Scroll up"),
        ScreenCommand("page-down", ("pagedown",), "Scroll down"),
        ScreenCommand("bottom", ("ctrl+end",), "Go to the newest message"),
        ScreenCommand("unfold", ("leader o", "ctrl+o"), "Unfold or fold thinking and tool calls", "unfold"),
        ScreenCommand("find", ("leader f",), "Search in this pane", "find"),
        ScreenCommand("copy-mode", ("leader [",), "Select and copy with the keyboard", "copy mode"),
        ScreenCommand("copy-reply", ("leader y",), "Copy the last reply", "copy reply"),
        ScreenCommand("copy-code", ("leader Y",), "Copy the last code block"),
        ScreenCommand("export", (), "Save the transcript as markdown", "", "export"),
    ),
    "Finding things": (
        ScreenCommand("palette", ("ctrl+p", "leader :"), "Open the palette of commands"),
        ScreenCommand("sessions", ("leader w",), "Browse all sessions", "sessions", "sessions"),
        ScreenCommand("agents", ("leader g",), "Switch agent", "agents", "agent"),
        ScreenCommand("search", ("leader /",), "Search this agent's history", "search"),
        ScreenCommand("cron", ("leader c",), "Manage cron jobs", "cron", "cron"),
        ScreenCommand("requests", (), "Admit or block strangers who wrote on a channel", "", "requests"),
        ScreenCommand("grants", ("leader G",), "List and revoke grants", "", "grants"),
        ScreenCommand("theme", ("leader t",), "Choose a theme", "theme", "theme"),
        ScreenCommand("setup", (), "Choose a provider and a model"),
        ScreenCommand("redraw", ("ctrl+l",), "Draw the whole screen again"),
        ScreenCommand("help", ("leader ?",), "Show every key", "all keys", "help"),
    ),
    "Editing": (
        ScreenCommand("left", ("left", "ctrl+b"), "Back a character"),
        ScreenCommand("right", ("right", "ctrl+f"), "Forward a character"),
        ScreenCommand("word-left", ("ctrl+left", "alt+b"), "Back a word"),
        ScreenCommand("word-right", ("ctrl+right", "alt+f"), "Forward a word"),
        ScreenCommand("line-start", ("home", "ctrl+a"), "To the start of the line"),
        ScreenCommand("line-end", ("end", "ctrl+e"), "To the end of the line"),
        ScreenCommand("backspace", ("backspace", "shift+backspace"), "Delete the character before"),
        ScreenCommand("delete", ("delete", "ctrl+d"), "Delete the character after"),
        ScreenCommand("delete-word", ("ctrl+w", "alt+backspace"), "Delete the word before"),
        ScreenCommand("delete-to-end", ("ctrl+k",), "Delete to the end of the line"),
        ScreenCommand("clear-line", ("ctrl+u",), "Clear the line"),
        ScreenCommand("yank", ("ctrl+y",), "Put back what was last deleted or cleared"),
    ),
    COPY_MODE_GROUP: (
        ScreenCommand("copy-mode-left", ("h", "left"), "Left"),
        ScreenCommand("copy-mode-down", ("j", "down"), "Down"),
        ScreenCommand("copy-mode-up", ("k", "up"), "Up"),
        ScreenCommand("copy-mode-right", ("l", "right"), "Right"),
        ScreenCommand("copy-mode-next-word", ("w",), "Next word"),
        ScreenCommand("copy-mode-word-end", ("e",), "End of the word"),
        ScreenCommand("copy-mode-previous-word", ("b",), "Previous word"),
        ScreenCommand("copy-mode-line-start", ("0", "home"), "Start of the line"),
        ScreenCommand("copy-mode-line-end", ("$", "end"), "End of the line"),
        ScreenCommand("copy-mode-page-up", ("pageup", "ctrl+u"), "Up a page"),
        ScreenCommand("copy-mode-page-down", ("pagedown", "ctrl+d"), "Down a page"),
        ScreenCommand("copy-mode-previous-block", ("[",), "Previous message or tool call"),
        ScreenCommand("copy-mode-next-block", ("]",), "Next message or tool call"),
        ScreenCommand("copy-mode-oldest", ("g",), "Start of the session"),
        ScreenCommand("copy-mode-newest", ("G",), "End of the session"),
        ScreenCommand("copy-mode-select", ("v", "space"), "Select from here"),
        ScreenCommand("copy-mode-select-lines", ("V",), "Select whole lines"),
        ScreenCommand("copy-mode-copy", ("y", "enter"), "Copy the selection, or else this code or message"),
        ScreenCommand("copy-mode-fold", ("o", "tab"), "Fold or unfold"),
        ScreenCommand("copy-mode-search", ("/", "?"), "Search, towards older text"),
        ScreenCommand("copy-mode-older", ("n",), "Older match"),
        ScreenCommand("copy-mode-newer", ("N",), "Newer match"),
        ScreenCommand("copy-mode-leave", ("q", "escape", "ctrl+c"), "Drop the selection, or else leave"),
    ),
}

COMMANDS_BY_ID = frozendict({command.id: command for group in COMMAND_GROUPS.values() for command in group})
