"""The glyphs that muntin draws, and their fallbacks for ASCII-only terminals."""

import os
from collections.abc import Mapping
from typing import NamedTuple


class GlyphSet(NamedTuple):
    """One glyph for each status and decoration. The defaults are the Unicode set."""

    ok: str = "✓"
    failed: str = "✗"
    stopped: str = "■"
    working: str = "●"
    waiting: str = "!"
    queued: str = "◌"
    idle: str = "○"
    collapsed: str = "▸"
    expanded: str = "▾"
    dot: str = "·"
    ellipsis: str = "…"
    down_arrow: str = "↓"
    wrapped: str = "↪"
    bullets: str = "•◦▪"
    quote: str = "▎"
    bar: str = "│"
    rule: str = "─"
    cross: str = "┼"
    border: str = "round"  # the name of a Textual border type


UNICODE_GLYPHS = GlyphSet()
ASCII_GLYPHS = GlyphSet(
    ok="+",
    failed="x",
    stopped="#",
    working="*",
    queued="~",
    idle="o",
    collapsed=">",
    expanded="v",
    dot="-",
    ellipsis="...",
    down_arrow="v",
    wrapped="\\",
    bullets="*-+",
    quote=">",
    bar="|",
    rule="-",
    cross="+",
    border="ascii",
)


def select_glyphs(env: Mapping[str, str]) -> GlyphSet:
    """Select the ASCII glyphs if `env` sets `MUNTIN_ASCII` or a locale that is not UTF-8."""
    locale = env.get("LC_ALL") or env.get("LC_CTYPE") or env.get("LANG") or "utf"
    return ASCII_GLYPHS if env.get("MUNTIN_ASCII") or "utf" not in locale.lower() else UNICODE_GLYPHS


GLYPHS = select_glyphs(os.environ)
