"""Execution of screen commands by ID."""

from collections.abc import Callable

from ...core.errors import MuntinError
from .notice_store import NoticeStore
from .view_store import ViewStore

type CommandHandlers = dict[str, Callable[[], object]]
"""Handlers by command ID."""

STARTUP_COMMAND_IDS = frozenset(
    {"send", "newline", "complete", "up", "down", "escape", "cancel", "undo", "editor", "detach", "help"}
)
"""The commands that are available before the first response from the gateway."""


class CommandRunner:
    """The registry of command handlers, which keys, slash commands and the palette share."""

    def __init__(self, view_store: ViewStore, notices: NoticeStore) -> None:
        self._view_store = view_store
        self._notices = notices
        self.handlers: CommandHandlers = {}

    def register_handlers(self, handlers: CommandHandlers) -> None:
        self.handlers |= handlers

    def is_available(self, command_id: str) -> bool:
        return bool(self._view_store.view.panes) or command_id in STARTUP_COMMAND_IDS

    def run_command(self, command_id: str) -> None:
        """Call the handler of `command_id` if it is available. A `MuntinError` becomes an error notice."""
        if self.is_available(command_id):
            try:
                self.handlers[command_id]()
            except MuntinError as error:
                self._notices.show_notice(str(error), "error")
