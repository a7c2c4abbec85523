"""Public wrappers for single private names of Textual and Rich."""

from rich._wrap import divide_line
from textual._keyboard_protocol import MODIFIER_FUNCTIONAL_KEYS
from textual.widget import Widget

MODIFIER_KEY_NAMES = frozenset(MODIFIER_FUNCTIONAL_KEYS)


def list_wrap_offsets(line: str, width: int) -> list[int]:
    """Return the character offsets at which `line` wraps to fit in `width` cells."""
    return divide_line(line, width)


def is_being_removed(widget: Widget) -> bool:
    """Return whether the removal of `widget` has started. Until it ends, the widget is still a child."""
    return widget._pruning
