"""Decoding terminal input: no sequence ends input, and none is typed as text."""

import random

import pytest
from textual import events

from muntin.tui.compat.input_parser import InputParser


def parse_chunks(*chunks):
    """Return the key names and pasted texts of `chunks`, in which None stands for a timeout."""
    parser, messages = InputParser(), []
    for chunk in chunks:
        messages += parser.flush_pending_input() if chunk is None else parser.parse_input(chunk)
    return [
        message.key if isinstance(message, events.Key) else getattr(message, "text", type(message).__name__)
        for message in messages
    ]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["\x1b[1089::99;5u"], ["ctrl+c"]),
        (["\x1b[1089;5u"], ["ctrl+c"]),
        (["\x1b[968::99;69u"], ["ctrl+c"]),
        (["\x1b[1089::99;;1089u"], ["\u0441"]),
        (["\x1b[106::99;5u"], ["ctrl+j"]),  # Dvorak keeps its own letters
        (["\x1b[97:65;2;65u"], ["A"]),
        (["\x1b[99;5:3u", "\x1b[1;5:1D"], ["ctrl+left"]),
        (["\x1b[0;;" + ":".join(["28450"] * 9) + "u"], ["漢"] * 9),
        (["\x1b[13u\x1b[13;2u\x1b[13;3u\x1b\r"], ["enter", "shift+enter", "alt+enter", "alt+enter"]),
        (["\x1b", "\r"], ["escape", "enter"]),
        (["\x1b\x1b", None], ["escape", "escape"]),
        (["\x1b", "[", "A\x1bOB\x1b[3~\x1b[Z\x1b[I"], ["up", "down", "delete", "shift+tab", "AppFocus"]),
        (["\x1b[<0;3;4M"], ["MouseDown"]),
        (["\x1b[200~a\x1b[31mb\x1b[20", "1~"], ["a\x1b[31mb"]),
        (["\x1b[200~never ended", None], ["never ended"]),
        (["\x1b[9999999u\x1b[99999999999999999999u\x1b[?1;2c\x1b[1;1:1;1;1u\x1b]11;rgb:0/0/0\x07"], []),
        (["\x1b[12;", None], []),
    ],
)
def test_input_is_decoded_and_next_key_arrives(chunks, expected):
    assert parse_chunks(*chunks, "x") == [*expected, "x"]


def test_random_sequences_never_end_input():
    fragments = [
        "\x1b",
        "\x1b[",
        "\x1b[<",
        "\x1b[48;",
        "\x1b[200~",
        "1114112",
        "55296",
        *"0019;;::uu~tMRO?$y\r",
    ]
    rng = random.Random(1)
    for _ in range(3000):
        assert parse_chunks("".join(rng.choices(fragments, k=12)), None, "x")[-1] == "x"
