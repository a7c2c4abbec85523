"""The confirm card."""

from collections.abc import Callable
from time import monotonic

from rich.cells import set_cell_size
from textual.strip import Strip

from ...core.protocol.escape import escape_invisible
from ...core.protocol.views import QUESTION_TOOL_NAME, Confirm
from ..state.command_table import COMMAND_GROUPS, CONFIRM_GROUP
from ..state.keymap import KeyMap, format_key
from ..state.screen_state import ConfirmAnswerState
from ..text.confirms import format_confirm_title
from ..text.glyphs import GLYPHS
from .panel import TextPanel, indent_rows, wrap_text
lazy from ..transcript.confirm_body import render_confirm_body

DECLINE_KEY = "ctrl+d"
_MIN_BODY_ROW_COUNT = 2


class ConfirmCard(TextPanel):
    """Draws a confirm at the bottom of its pane, and calls `on_visible` each time that it becomes visible."""

    def __init__(self, confirm: Confirm, keymap: KeyMap, on_visible: Callable[[], None]) -> None:
        super().__init__()
        self.confirm = confirm
        self.answer_state: ConfirmAnswerState | None = None  # None without the keyboard focus
        self.grant_option_id: str | None = None  # stays selected when the card loses the keyboard focus
        self.visible_since: float | None = None  # an earlier key press cannot be an answer to this card
        self.follows_other_card = False  # another card was on screen just before this one became visible
        self.is_clipped = False  # the last draw showed only part of the body
        self._is_exposed = False
        self._keymap, self._visible_callback = keymap, on_visible
        self._first_row_index = 0
        self._body_cache_key: tuple[int, str] | None = None
        self._body_rows: list[Strip] = []

    def set_exposed(self, is_exposed: bool, *, follows_other_card: bool) -> None:
        """Record whether the layout shows this card uncovered. If so, its next draw sets `visible_since`."""
        if is_exposed != self._is_exposed:
            self._is_exposed, self.follows_other_card, self.visible_since = (
                is_exposed,
                follows_other_card,
                None,
            )

    def measure_height(self, width: int) -> int:
        return sum(map(len, self._render_sections(width)))

    def scroll_by_rows(self, row_delta: int) -> None:
        self._first_row_index += row_delta
        self.redraw_changes()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by_rows(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by_rows(3)

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        if self._is_exposed and self.visible_since is None:
            self.visible_since = monotonic()
            self.app.call_later(self._visible_callback)
        title_rows, body_rows, reason_rows, hint_rows = self._render_sections(width)
        body_height = height - len(title_rows) - len(reason_rows) - len(hint_rows)
        if body_height < min(len(body_rows), _MIN_BODY_ROW_COUNT):
            title_rows, body_rows, reason_rows, body_height = (
                [],
                title_rows + body_rows + reason_rows,
                [],
                max(_MIN_BODY_ROW_COUNT, height - len(hint_rows)),
            )
        self.is_clipped = len(body_rows) > min(body_height, height)
        if len(body_rows) > body_height:
            body_height -= 1
            first_row_index = self._first_row_index = max(
                0, min(self._first_row_index, len(body_rows) - body_height)
            )
            scroll_label = (
                f"↑↓ lines {first_row_index + 1}-{first_row_index + body_height} of {len(body_rows)}"
            )
            body_rows = [
                *body_rows[first_row_index : first_row_index + body_height],
                self.build_strip((scroll_label, "warning bold")),
            ]
        return indent_rows(title_rows + body_rows + reason_rows + hint_rows, self.build_strip((" ", "")))

    def _render_sections(self, width: int) -> tuple[list[Strip], list[Strip], list[Strip], list[Strip]]:
        confirm, width = self.confirm, max(4, width - 2)
        if self._body_cache_key != (width, self.theme.name):
            self._body_cache_key = (width, self.theme.name)
            self._body_rows = render_confirm_body(confirm.body, confirm.body_kind, width, self.theme)
        title_lines = wrap_text(format_confirm_title(confirm), width - 2)
        title_rows = [
            self.build_strip((set_cell_size(f" {row}", width), "warning bold reverse")) for row in title_lines
        ]
        reason_rows = self.render_paragraph(escape_invisible(confirm.reason), width)
        for digit, grant_option in enumerate(confirm.grant_options, 1):
            is_selected = self.grant_option_id == grant_option.id
            check_mark = GLYPHS.ok if is_selected else " "
            text = f"{digit} [{check_mark}] widen to {escape_invisible(grant_option.text)}"
            reason_rows += self.render_paragraph(text, width, "accent bold" if is_selected else "")
        return title_rows, self._body_rows, reason_rows, self._render_answer_hints(width)

    def _render_question_hints(self, width: int) -> list[Strip]:
        option_rows = [
            *self.render_paragraph(f"{number} {escape_invisible(option)}", width, "accent")
            for number, option in enumerate(self.confirm.options, 1)
        ]
        placeholder = "a number or your own answer" if option_rows else "your answer"
        if self.answer_state is None:
            hint = f"Type {placeholder} in this pane, or press {self._keymap.get_key_label('confirm')}."
            return option_rows + self.render_paragraph(hint, width, "muted")
        prompt = self.build_strip(("Answer: ", "accent bold"))
        return [
            *option_rows,
            prompt + self.render_input_field(self.answer_state.note, width - prompt.cell_length, placeholder),
            *self.render_key_hints(
                [("Enter", "answer"), (format_key(DECLINE_KEY), "decline"), ("Esc", "later")], width
            ),
        ]

    def _render_answer_hints(self, width: int) -> list[Strip]:
        if self.confirm.tool == QUESTION_TOOL_NAME:
            return self._render_question_hints(width)
        get_key_label = self._keymap.get_key_label
        available_commands = [
            command
            for command in COMMAND_GROUPS[CONFIRM_GROUP]
            if command.id.partition("-")[0] in self.confirm.choices
        ]
        choices = [(get_key_label(command.id), command.hint) for command in available_commands]
        if self.answer_state is None:
            focus_hint = self.render_key_hints([(get_key_label("confirm"), "to answer")], width)[0]
            choice_hints = self.build_strip(("then ", "muted")) + Strip.join(
                self.render_key_hints(choices, width, "muted")
            )
            return [
                focus_hint + choice_hints
                if focus_hint.cell_length + choice_hints.cell_length - 2 <= width
                else focus_hint
            ]
        if self.answer_state.step == "always":
            return self.render_key_hints([("Enter", "allow this always"), ("Esc", "back")], width)
        if self.answer_state.step == "note":
            prompt = self.build_strip(("Deny: ", "accent bold"))
            return [
                prompt
                + self.render_input_field(
                    self.answer_state.note, width - prompt.cell_length, "what to do instead"
                )
            ]
        return self.render_key_hints([*choices, ("Esc", "later")], width)
