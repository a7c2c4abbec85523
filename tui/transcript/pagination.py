"""Fetch pages of a session's history into the transcript's window, for scrolling and searching."""

from collections.abc import Awaitable, Callable

import msgspec

from ...core.protocol.sessions import HistoryPage, ReadHistory
from .selection import SearchQuery
from .viewport import TranscriptPosition, TranscriptViewport

PageFetcher = Callable[[ReadHistory], Awaitable[HistoryPage]]

SEARCH_PAGE_SIZE = 500


async def fill_viewport(viewport: TranscriptViewport, fetch_page: PageFetcher) -> None:
    """Fetch pages until `viewport` is no longer near an edge of the window."""
    transcript = viewport.transcript
    while (direction := viewport.get_fetch_direction()) and (
        request := transcript.build_page_request(direction)
    ):
        transcript.add_page(request, await fetch_page(request))
        if transcript.build_page_request(direction) == request:
            return  # the window is full of entries that render no rows


async def scroll_to_entry(
    viewport: TranscriptViewport, fetch_page: PageFetcher, seq: int
) -> TranscriptPosition | None:
    """Scroll `viewport` to the entry `seq`, fetching it if necessary, and return its start position."""
    transcript = viewport.transcript
    if not transcript.contains_seq(seq):
        page = await fetch_page(ReadHistory(transcript.session_key, after=max(seq - 1, 0)))
        if page.entries:
            transcript.replace_window(page.entries)
    viewport.pin_top(start := viewport.find_entry_position(seq))
    return start


async def search_history(
    viewport: TranscriptViewport,
    fetch_page: PageFetcher,
    query: SearchQuery,
    start: TranscriptPosition | None,
    direction: int,
) -> TranscriptPosition | None:
    """Find the match of `query` nearest to `start` in the whole session.

    Pages that cannot contain a match are not laid out.
    """
    transcript = viewport.transcript
    while not (match_position := query.find_nearest_match(viewport, start, direction)):
        request = transcript.build_page_request(direction)
        while request:
            page = await fetch_page(msgspec.structs.replace(request, limit=SEARCH_PAGE_SIZE))
            if page.entries and query.may_match(msgspec.json.encode(page.entries).decode()):
                transcript.replace_window(page.entries)
                break
            if not page.has_more:
                return None
            before_seq, after_seq = (
                (page.entries[0].seq, None) if direction < 0 else (None, page.entries[-1].seq)
            )
            request = ReadHistory(transcript.session_key, before_seq, after_seq)
        else:
            return None
    return match_position
