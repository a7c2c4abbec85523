"""A Textual terminal driver that runs on the event loop.

Textual's `LinuxDriver` reads in a thread that wakes ten times a second, busy-loops after the terminal closes,
and waits for the GIL before each key and each frame.
"""

import asyncio
import os
import select
from codecs import getincrementaldecoder
from collections.abc import Iterable
from typing import override

from textual import constants
from textual.drivers.linux_driver import LinuxDriver
from textual.events import Key, Paste
from textual.message import Message

from .input_parser import InputParser

_STDOUT_FD = 1
# Textual's kitty flags (1, 8 and 16), and 4, which adds each key's position on a US layout.
_SET_KITTY_FLAGS = "\x1b[=29;1u"


class EventLoopDriver(LinuxDriver):
    """Reads and writes the terminal without threads, and exits the app when the terminal closes."""

    _escape_timer: asyncio.TimerHandle | None = None

    @override
    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        if not constants.DISABLE_KITTY_KEY:
            self.write(_SET_KITTY_FLAGS)
        self._parser = InputParser()
        self._decode_input = getincrementaldecoder("utf-8")("replace").decode
        self._loop.add_reader(self.fileno, self._read_input)

    @override
    def run_input_thread(self) -> None:
        """Do nothing: `_read_input` reads on the event loop."""

    @override
    def disable_input(self) -> None:
        self._loop.remove_reader(self.fileno)
        super().disable_input()

    @override
    def _enable_mouse_support(self) -> None:
        """Enable only click and drag reports. No widget reacts to hover, so motion reports waste CPU."""
        if self._mouse:
            self.write("\x1b[?1000h\x1b[?1002h\x1b[?1006h")

    @override
    def _disable_mouse_support(self) -> None:
        if self._mouse:
            self.write("\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?1016l")

    @override
    def send_message(self, message: Message) -> None:
        self._app.post_message(message)

    @override
    def write(self, data: str) -> None:
        remaining_bytes = memoryview(data.encode(errors="replace"))
        while remaining_bytes:
            try:
                remaining_bytes = remaining_bytes[os.write(_STDOUT_FD, remaining_bytes) :]
            except BlockingIOError:
                select.select([], [_STDOUT_FD], [])
            except OSError:
                return  # the terminal has closed, which `_read_input` will detect

    def _read_input(self) -> None:
        try:
            data = os.read(self.fileno, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self.fileno)
            self._app.exit()
        elif text := self._decode_input(data):
            self._process_messages(_detect_paste(self._parser.parse_input(text)))
            if self._escape_timer:
                self._escape_timer.cancel()
            # Only a timeout distinguishes the Esc key from the start of an escape sequence.
            if (timeout_seconds := self._parser.timeout_seconds) is not None:
                self._escape_timer = self._loop.call_later(timeout_seconds, self._flush_input)

    def _flush_input(self) -> None:
        """End the pending sequence, unless its remainder arrived while the event loop was busy."""
        if not select.select([self.fileno], [], [], 0)[0]:
            self._process_messages(self._parser.flush_pending_input())

    def _process_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.process_message(message)


def _detect_paste(messages: list[Message]) -> list[Message]:
    """Convert `messages` to one `Paste` if they spell several lines of text.

    Several lines in one read are an unbracketed paste, whose newlines must not send the message.
    """
    text = "".join((isinstance(message, Key) and message.character) or "\0" for message in messages)
    is_paste = "\r" in text.strip() and "".join(text.split()).isprintable()
    return [Paste(text)] if is_paste else messages
