"""Hypothesis strategies for hostile or malformed text, and for splitting it into chunks."""

import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

TEXT_FRAGMENTS = (
    *(
        "\x1b",
        "\x1b[",
        "\x1b[2J",
        "\x1b[?1049h",
        "\x1b]52;c;",
        "\x1bP",
        "\x1b\\",
        "\x07",
        "\x9b",
        "\x9d",
        "31m",
    ),
    *(
        "\r",
        "\r\n",
        "\n",
        "\n",
        "\n\n",
        "\t",
        "\x08",
        "\x00",
        "\u202e",
        "\u2066",
        "\u2028",
        "\ud83d",
        "&#27;",
    ),
    *(
        "&#x202e;",
        "[",
        "]",
        "[/",
        "[b]",
        "(x)",
        "*",
        "**",
        "`",
        "```",
        "```py\n",
        "~~~",
        "\\",
        "<a>",
        "![",
        "# ",
    ),
    *(
        "- ",
        "1. ",
        "> ",
        "  ",
        "    ",
        "---",
        "|",
        "a | b\n",
        "-|:-:\n",
        '"""',
        "word ",
        "x" * 30,
        "漢字",
        "。",
    ),
    *("👩‍👩‍👧", "❤️", "\u200d", "e\u0301"),
)
UNSAFE_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029\ud800-\udfff]"
)

untrusted_texts = st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=3), max_size=40).map("".join)
property_settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)


@st.composite
def generate_chunked_text(draw):
    text = draw(untrusted_texts)
    split_offsets = sorted(draw(st.lists(st.integers(0, len(text)), max_size=20)))
    return [
        text[start:end] for start, end in zip([0, *split_offsets], [*split_offsets, len(text)], strict=True)
    ]
