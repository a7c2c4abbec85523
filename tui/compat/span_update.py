"""Finding the changed span of a row, and encoding it in few terminal bytes."""

import os
import re
from functools import lru_cache

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from textual._compositor import CompositorUpdate
from textual.geometry import Region
from textual.strip import Strip

_SPACE_RUN_PATTERN = re.compile(" {12,}")
# GNU screen erases with the default background color.
_HAS_BACKGROUND_COLOR_ERASE = not os.environ.get("TERM", "").startswith("screen")


def _count_common_prefix_chars(first: str, second: str) -> int:
    for index, (first_char, second_char) in enumerate(zip(first, second, strict=False)):
        if first_char != second_char:
            return index
    return min(len(first), len(second))


def find_changed_span(old_row: Strip, new_row: Strip) -> tuple[int, int]:
    """Return the start and end columns outside which `old_row` and `new_row` are identical."""
    start, end = 0, max(old_row.cell_length, new_row.cell_length)
    for old_segment, new_segment in zip(old_row, new_row, strict=False):
        if old_segment != new_segment:
            # Split only ASCII text, in which every character occupies exactly one cell.
            if (
                old_segment.style == new_segment.style
                and old_segment.text.isascii()
                and new_segment.text.isascii()
            ):
                start += _count_common_prefix_chars(old_segment.text, new_segment.text)
            break
        start += old_segment.cell_length
    if old_row.cell_length == new_row.cell_length:
        for old_segment, new_segment in zip(reversed(old_row), reversed(new_row), strict=False):
            if old_segment != new_segment:
                break
            end -= old_segment.cell_length
    return start, end


class SpanUpdate(CompositorUpdate):
    """A compositor update that writes each strip of `spans` at its screen region."""

    def __init__(self, spans: list[tuple[Region, Strip]]) -> None:
        self._spans = spans

    def render_segments(self, console: Console) -> str:
        """Emit only the SGR codes that change. Rich sets and resets the whole style for every segment."""
        color_system = console._color_system or ColorSystem.TRUECOLOR
        output_parts, current_codes = [], ("", "", "")
        for region, strip in self._spans:
            output_parts.append(f"\x1b[{region.y + 1};{region.x + 1}H")
            for text, style, _ in strip:
                attributes, foreground, background = target_codes = _get_sgr_codes(
                    style or Style.null(), color_system
                )
                if not attributes and text.isspace():
                    # The foreground of a space is invisible, so keep the current one.
                    target_codes = ("", current_codes[1] or foreground, background)
                if target_codes != current_codes:
                    if attributes != current_codes[0] or not all(target_codes[1:]):
                        changed_codes = ["0", *filter(None, target_codes)]
                    else:
                        changed_codes = [
                            code
                            for code, current_code in zip(target_codes, current_codes, strict=True)
                            if code != current_code
                        ]
                    output_parts.append(f"\x1b[{';'.join(changed_codes)}m")
                    current_codes = target_codes
                output_parts.append(
                    _SPACE_RUN_PATTERN.sub(_format_erase_sequence, text)
                    if _HAS_BACKGROUND_COLOR_ERASE and not attributes
                    else text
                )
        return "".join(output_parts) + "\x1b[0m"


@lru_cache(maxsize=1024)
def _get_sgr_codes(style: Style, color_system: ColorSystem) -> tuple[str, str, str]:
    """Return the SGR codes of the attributes, the foreground and the background of `style`."""
    parts = (style.without_color, Style(color=style.color), Style(bgcolor=style.bgcolor))
    attributes, foreground, background = (Strip.render_ansi(part, color_system) for part in parts)
    return attributes, foreground, background


def _format_erase_sequence(match: re.Match[str]) -> str:
    return f"\x1b[{len(match[0])}X\x1b[{len(match[0])}C"
