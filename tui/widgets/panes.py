"""The widgets of each pane: a frame, a transcript view, a footer, and a card if the session has a confirm."""

from collections.abc import Callable
from typing import Protocol

from textual.geometry import Region
from textual.widget import Widget

from ...core.protocol.views import Confirm, SessionInfo
from ..state import session_labels
from ..state.keymap import KeyMap
from ..state.pane_footer import build_footer_rows
from ..state.screen_layout import ScreenLayout
from ..state.screen_state import ConfirmFocus, ScreenState
from ..state.view_state import ViewState
from .confirm_card import ConfirmCard
from .pane_footer import PaneFooter
from .pane_frame import PaneFrame
lazy from ..transcript.pagination import PageFetcher
lazy from ..transcript.state import TranscriptState
lazy from ..transcript.view import TranscriptView

_MAX_FOOTER_HEIGHT = 10
_MIN_SHARED_PANE_HEIGHT = 12  # in a shorter pane, an unfocused card may cover the whole transcript


class TranscriptCache(Protocol):
    """The transcripts by session key. A view is discarded when its transcript is evicted."""

    def __contains__(self, session_key: str) -> bool: ...

    def get_transcript(self, session_key: str) -> TranscriptState: ...


class PaneWidgets:
    """Creates, reuses and positions the widgets of the visible panes."""

    def __init__(
        self,
        keymap: KeyMap,
        get_time: Callable[[], float],
        transcripts: TranscriptCache,
        fetch_page: PageFetcher,
        *,
        is_over_ssh: bool,
        on_card_drawn: Callable[[], None],
    ) -> None:
        self.running_frames: list[PaneFrame] = []  # the visible frames that show a running clock
        self._keymap = keymap
        self._get_time = get_time
        self._transcripts = transcripts
        self._fetch_page = fetch_page
        self._on_card_drawn = on_card_drawn
        self._frames = [PaneFrame(get_time)]  # indexed by position on screen, not by pane number
        self._transcript_views: dict[str, TranscriptView] = {}
        self._footers: dict[str, PaneFooter] = {}
        self._is_over_ssh = is_over_ssh
        self._cards: dict[str, ConfirmCard] = {}
        self._exposed_cards: list[ConfirmCard] = []

    @property
    def widgets(self) -> list[Widget]:
        return [
            *self._frames,
            *self._transcript_views.values(),
            *self._footers.values(),
            *self._cards.values(),
        ]

    def find_focused_transcript_view(self, view: ViewState) -> TranscriptView | None:
        """Return the transcript view of the focused pane of `view`, and create it if necessary."""
        session_info = view.focused_session
        return self._get_transcript_view(session_info.key) if session_info else None

    def get_card(self, confirm: Confirm) -> ConfirmCard:
        """Return the card of `confirm`, and create it if necessary."""
        if confirm.id not in self._cards:
            self._cards[confirm.id] = ConfirmCard(confirm, self._keymap, self._on_card_drawn)
        return self._cards[confirm.id]

    def arrange_panes(
        self, state: ScreenState, layout: ScreenLayout, has_overlay: bool
    ) -> dict[Widget, Region]:
        """Update the widgets from `state`, and return their regions in `layout` from back to front."""
        view, pane_regions = state.view, layout.panes
        if not pane_regions:
            return {self._frames[0]: layout.pane_area}
        self._discard_stale_widgets(view)
        focused_card, focused_region = self._update_cards(state.confirm_focus), pane_regions[view.focus]
        if focused_card and focused_card.measure_height(focused_region.width - 2) > focused_region.height - 2:
            pane_regions = {view.focus: layout.pane_area}  # show as much of the card as possible
        self._frames += [PaneFrame(self._get_time) for _ in range(len(pane_regions) - len(self._frames))]
        frames = dict(zip(pane_regions, self._frames, strict=False))
        regions: dict[Widget, Region] = {}
        for pane_number, region in pane_regions.items():
            frame, is_focused = frames[pane_number], pane_number == view.focus
            flags = _list_pane_flags(view, pane_number)
            frame.set_pane(view.get_session(pane_number), pane_number, is_focused and not has_overlay, flags)
            regions[frame] = region
            regions |= self._arrange_content(
                view, pane_number, region.shrink((1, 1, 1, 1)), focused_card if is_focused else None
            )
        is_menu_open = bool(state.completion.options) and focused_card is None
        self._expose_cards({} if has_overlay or is_menu_open else regions)
        self.running_frames = [
            frame for pane_number, frame in frames.items() if view.get_session(pane_number).working_since
        ]
        return regions

    def _discard_stale_widgets(self, view: ViewState) -> None:
        self._cards = {
            confirm_id: card for confirm_id, card in self._cards.items() if confirm_id in view.confirms
        }
        self._transcript_views = {
            session_key: transcript_view
            for session_key, transcript_view in self._transcript_views.items()
            if session_key in self._transcripts
        }
        self._footers = {key: footer for key, footer in self._footers.items() if key in self._transcripts}

    def _expose_cards(self, regions: dict[Widget, Region]) -> None:
        """Mark each card that has an area in `regions` as exposed, and every other card as hidden."""
        exposed_cards = [card for card in self._cards.values() if min(regions.get(card, Region()).size) > 0]
        for card in self._cards.values():
            card.set_exposed(card in exposed_cards, follows_other_card=bool(self._exposed_cards))
        self._exposed_cards = exposed_cards

    def _update_cards(self, confirm_focus: ConfirmFocus | None) -> ConfirmCard | None:
        """Set the answer state of every card from `confirm_focus`, and return the focused card."""
        for card in self._cards.values():
            card.answer_state = None
        if confirm_focus is None:
            return None
        focused_card = self.get_card(confirm_focus.confirm)
        focused_card.answer_state = confirm_focus.answer_state
        return focused_card

    def _arrange_content(
        self, view: ViewState, pane_number: int, region: Region, card: ConfirmCard | None
    ) -> dict[Widget, Region]:
        """Split `region` between the transcript and `card`, by default that of the pane's oldest confirm."""
        session_info = view.get_session(pane_number)
        transcript_view = self._get_transcript_view(session_info.key)
        transcript_view.redraws_immediately = pane_number == view.focus
        transcript_view.empty_text = session_labels.format_empty_pane_text(
            session_info, self._keymap.get_key_label
        )
        if card is None and (confirm := view.find_oldest_confirm(session_info.key)):
            card = self.get_card(confirm)
        if card is None:
            return self._arrange_footer(session_info, transcript_view, region, pane_number == view.focus)
        can_fill_pane = card.answer_state is not None or region.height < _MIN_SHARED_PANE_HEIGHT
        max_card_height = region.height if can_fill_pane else region.height * 2 // 3
        card_height = min(card.measure_height(region.width), max_card_height)
        transcript_region, card_region = region.split_horizontal(region.height - card_height)
        return self._arrange_footer(session_info, transcript_view, transcript_region, False) | {
            card: card_region
        }

    def _arrange_footer(
        self, session_info: SessionInfo, transcript_view: Widget, region: Region, has_key_focus: bool
    ) -> dict[Widget, Region]:
        """Split `region` between `transcript_view` and the footer, which takes at most a third of it."""
        rows = build_footer_rows(
            session_info,
            max(1, min(_MAX_FOOTER_HEIGHT, region.height // 3)),
            take_back_key=self._keymap.get_key_label("up") if has_key_focus else "",
            is_over_ssh=self._is_over_ssh,
        )
        if not rows or region.height < 1:
            return {transcript_view: region}
        if session_info.key not in self._footers:
            self._footers[session_info.key] = PaneFooter()
        footer = self._footers[session_info.key]
        footer.rows = rows
        transcript_region, footer_region = region.split_horizontal(region.height - len(rows))
        return {transcript_view: transcript_region, footer: footer_region}

    def _get_transcript_view(self, session_key: str) -> TranscriptView:
        transcript = self._transcripts.get_transcript(session_key)
        if session_key not in self._transcript_views:
            self._transcript_views[session_key] = TranscriptView(transcript, self._fetch_page)
        self._transcript_views[session_key].set_transcript(transcript)
        return self._transcript_views[session_key]


def _list_pane_flags(view: ViewState, pane_number: int) -> list[str]:
    flags = []
    if view.zoomed:
        flags.append("zoomed")
    if view.panes[pane_number].pinned:
        flags.append("pinned")
    return flags
