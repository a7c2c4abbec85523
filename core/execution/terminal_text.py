"""The text that a terminal of unlimited size would be left with after a command's output.

Unlike a terminal emulator it wraps no line and keeps what a screen clear would erase, so that no message is
lost except by being overwritten.
"""

import re

_MAX_COLUMN = 1000  # for cursor movement, so that a short sequence cannot produce long padding
_TOKEN_PATTERN = re.compile(
    r"(?P<text>[^\x08\n\r\x1b]+)"
    r"|(?P<control>\r?\n|[\x08\r]|\x1b[78])"
    r"|\x1b\[(?P<parameter>\d{0,6})[0-?]{0,64}[ -/]{0,2}(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)|\x1b[ -/]{0,2}[0-~]?"
)


class _Screen:
    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0
        self._saved_cursor = (0, 0)

    def write_text(self, text: str) -> None:
        line = self.lines[self._row]
        line += " " * (self._column - len(line))
        line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def apply_control(self, control: str, parameter: int = 0) -> None:
        """Apply a control character, or the CSI command whose final character is `control`."""
        line, count = self.lines[self._row], min(max(parameter, 1), _MAX_COLUMN)
        match control:
            case "\n" | "\r\n":
                self._row, self._column = self._row + 1, 0
                if self._row == len(self.lines):
                    self.lines.append([])
            case "\r" | "G":
                self._column = count - 1
            case "\b" | "D":
                self._column = max(self._column - count, 0)
            case "C":
                self._column = max(self._column, min(self._column + count, _MAX_COLUMN))
            case "A" | "F" | "B" | "E":
                row = self._row + (-count if control in "AF" else count)
                self._move_cursor(row, 0 if control in "EF" else self._column)
            case "K" if parameter == 1:
                line[: self._column + 1] = " " * min(len(line), self._column + 1)
            case "K":
                del line[0 if parameter else self._column :]
            case "J" if parameter == 0:
                del line[self._column :], self.lines[self._row + 1 :]
            case "s" | "\x1b7":
                self._saved_cursor = self._row, self._column
            case "u" | "\x1b8":
                self._move_cursor(*self._saved_cursor)

    def _move_cursor(self, row: int, column: int) -> None:
        self._row, self._column = max(0, min(row, len(self.lines) - 1)), min(column, _MAX_COLUMN)


def render_terminal_text(output: str) -> str:
    """Apply the carriage returns, backspaces and cursor movements in `output`, and drop other sequences."""
    screen = _Screen()
    for token in _TOKEN_PATTERN.finditer(output):
        if token["text"]:
            screen.write_text(token["text"])
        elif control := token["control"] or token["command"]:
            screen.apply_control(control, int(token["parameter"] or 0))
    return "\n".join(map("".join, screen.lines))
