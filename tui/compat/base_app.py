"""A Textual `App` that exposes, as public methods, the private hooks that the screen needs."""

from typing import override

from textual.app import App

from .driver import EventLoopDriver


class TerminalApp[ResultT](App[ResultT]):
    """An app that uses `EventLoopDriver`, with Textual's tooltips, toasts and crash output disabled."""

    def __init__(self) -> None:
        super().__init__(driver_class=EventLoopDriver)
        self._disable_tooltips = self._disable_notifications = True

    def write_to_terminal(self, data: str) -> None:
        """Write `data` unescaped. The caller must sanitize any untrusted text in it."""
        if self._driver:
            self._driver.write(data)

    def exit_with_exception(self, exception: Exception) -> None:
        """Exit as if `exception` had been raised in a message handler."""
        self._handle_exception(exception)

    def report_crash(self, exception: BaseException | None) -> None:
        """Record the unhandled `exception` before the app exits."""
        raise NotImplementedError

    @override
    def _fatal_error(self) -> None:
        """Replace Textual's traceback, which prints local variables and so could print an API key."""
        self.report_crash(self._exception)
        self.panic()
