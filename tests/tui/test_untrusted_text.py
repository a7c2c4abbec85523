"""Untrusted text in a label, banner or command is sanitized, and does not change the layout."""

import asyncio
import io

import pyte
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip

from muntin.core.errors import MuntinError
from muntin.core.paths import HomePaths
from muntin.core.protocol.confirms import GrantInfo
from muntin.core.protocol.pushes import BannerPush, ConfirmOpenedPush
from muntin.core.protocol.sessions import HistoryMatch, SavedDraft
from muntin.core.protocol.views import GrantOption
from muntin.tui.compat.span_update import SpanUpdate, find_changed_span
from tests.tui.screen_driver import LEADER, NOW, FakeGateway, make_confirm, make_session_info, open_screen
from tests.tui.text.untrusted_text import UNSAFE_CHARACTER_PATTERN, untrusted_texts

encodable_texts = untrusted_texts.map(lambda text: text.encode(errors="replace").decode())


@settings(max_examples=15)
@given(
    encodable_texts,
    st.sampled_from(["command", "diff", "text"]),
    st.sampled_from([(120, 30), (40, 12), (9, 4)]),
)
def test_untrusted_text_is_sanitized_in_every_overlay(tmp_path_factory, text, body_kind, size):
    child = make_session_info(
        text, "waiting", key="child", model=text, status=text, queued=(text,), execution_location=text
    )
    fields = dict.fromkeys(("tool", "reason", "execution_location"), text) | {
        "grant_options": (GrantOption("w", text),)
    }
    gateway = FakeGateway(
        child,
        banners=(BannerPush("b", text),),
        SendMessage=MuntinError(text),
        LoadDraft=SavedDraft(text, (text,)),
        SearchHistory=[HistoryMatch("child", text, 1, NOW, text)],
        ListGrants=[GrantInfo("g", text, text, "child", NOW)],
    )
    key_sequences = [
        (),
        (LEADER, "a"),
        ("r",),
        (LEADER, ","),
        (LEADER, "k"),
        (LEADER, "w"),
        (LEADER, "G"),
        (LEADER, "/"),
    ]

    async def check_screens():
        async with open_screen(
            HomePaths.from_directory(tmp_path_factory.mktemp("home")), gateway, size
        ) as screen:
            terminal_writes = []
            screen.app._driver.write = terminal_writes.append
            gateway.push_frames(ConfirmOpenedPush(make_confirm(child, text, body_kind=body_kind, **fields)))
            await screen.wait_until(lambda: terminal_writes)
            assert not UNSAFE_CHARACTER_PATTERN.search(
                terminal_writes[0].removeprefix("\a\x1b]9;").removesuffix("\x1b\\")
            )
            for keys in [*key_sequences, ("escape", "up", "enter")]:
                await screen.press_keys(*keys)
                screen.app.notify(text)
                await screen.paste_text(text)
                assert not UNSAFE_CHARACTER_PATTERN.search("".join(screen.rows))
                assert {strip.cell_length for strip in screen.app.screen._compositor.render_strips()} == {
                    size[0]
                }

    asyncio.run(check_screens())


styles = st.sampled_from(["red on blue", "bold red on blue", "green on blue", "reverse green on black"])
segment_texts = st.sampled_from(["a", "ab", "abc", "漢字", " ", " " * 14])
row_strips = st.lists(st.builds(Segment, segment_texts, styles.map(Style.parse), st.none()), max_size=6).map(
    Strip
)


@given(row_strips, row_strips)
def test_writing_only_changed_span_produces_new_row(old_row, new_row):
    console, background_style = (
        Console(file=io.StringIO(), color_system="standard"),
        Style.parse("white on black"),
    )

    def render_cells(*writes):
        screen = pyte.Screen(100, 1)
        for row, start, end in writes:
            span = row.crop(start, end).adjust_cell_length(end - start, background_style)
            pyte.Stream(screen).feed(
                SpanUpdate([(Region(start, 0, end - start, 1), span)]).render_segments(console)
            )
        cells = [screen.buffer[0][x] for x in range(100)]
        return [cell if cell.data.strip() or cell.reverse else cell.bg for cell in cells]

    start, end = find_changed_span(old_row, new_row)
    partial_writes = [(new_row, start, end)] if start < end else []
    assert render_cells((old_row, 0, 100), *partial_writes) == render_cells((new_row, 0, 100))
    assert cell_len(new_row.crop(0, start).text) == start
