"""The blocks of a transcript: messages, replies, thinking and notices. Each builds its lines on demand."""

from collections.abc import Callable
from functools import total_ordering

from ...core.protocol.events import UserMessageEvent
from ..text.glyphs import GLYPHS
from ..text.sanitize import sanitize_text, truncate_line
from ..text.summaries import EventHeadline, format_speaker
from .lines import HeadingLine, LogicalLine, StyledSpans, build_plain_lines
from .markdown import MarkdownDocument

BlockKey = tuple[int, int]  # an entry's seq, and the block's index within the entry

STREAMING_SEQ = 2**63 - 1  # the seq of a block that is still streaming
INDENT_SPANS: StyledSpans = (("  ", ""),)
BAR_SPANS: StyledSpans = ((f"{GLYPHS.bar} ", "border"),)
MAX_FOLDED_MESSAGE_LINES = 16


@total_ordering
class TranscriptBlock:
    """The base class of blocks, which sort in reading order. Adjacent `is_compact` blocks have no gap."""

    is_compact = False
    is_foldable = False

    def __init__(self, key: BlockKey) -> None:
        self.key = key
        self.is_unfolded = False
        self._cached_lines: list[LogicalLine] | None = None

    def __lt__(self, other: TranscriptBlock) -> bool:
        return self.key < other.key

    @property
    def text(self) -> str:
        """The block's complete source text."""
        raise NotImplementedError

    def build_lines(self) -> list[LogicalLine]:
        raise NotImplementedError

    def get_lines(self) -> list[LogicalLine]:
        if self._cached_lines is None:
            self._cached_lines = self.build_lines()
        return self._cached_lines

    def invalidate_lines(self) -> None:
        """Discard the cached lines, because they are stale or far from the viewport."""
        self._cached_lines = None

    def set_unfolded(self, is_unfolded: bool) -> None:
        if self.is_foldable and is_unfolded != self.is_unfolded:
            self.is_unfolded = is_unfolded
            self.invalidate_lines()

    @property
    def fold_indicator(self) -> StyledSpans:
        return ((f"{GLYPHS.expanded if self.is_unfolded else GLYPHS.collapsed} ", "muted"),)

    def truncate_lines(
        self, lines: list[LogicalLine], max_lines: int, prefix: StyledSpans, background_role: str = ""
    ) -> list[LogicalLine]:
        """Return the first `max_lines` of `lines` and a count of the rest, or all of them if unfolded."""
        if self.is_unfolded or len(lines) <= max_lines + 1:
            return lines
        overflow_text = f"{GLYPHS.collapsed} {len(lines) - max_lines} more lines"
        return [
            *lines[:max_lines],
            LogicalLine(overflow_text, ((overflow_text, "muted"),), prefix, background_role=background_role),
        ]


class UserMessageBlock(TranscriptBlock):
    """A message to the agent, shown without markdown rendering."""

    is_foldable = True

    def __init__(self, key: BlockKey, event: UserMessageEvent) -> None:
        super().__init__(key)
        self._event = event

    @property
    def text(self) -> str:
        return self._event.text

    def build_lines(self) -> list[LogicalLine]:
        is_owner = self._event.sender == "owner" and not self._event.guest
        first_row_prefix = (
            (f"{format_speaker(self._event)}  ", "accent bold" if is_owner else "secondary bold"),
        )
        continuation_prefix = ((" " * 5, ""),)
        text = sanitize_text(self.text).strip("\n") + " [image]" * len(self._event.images)
        text += "".join(f" [attached {truncate_line(file.path)}]" for file in self._event.files)
        return self.truncate_lines(
            build_plain_lines(text, "", first_row_prefix, continuation_prefix, background_role="surface"),
            MAX_FOLDED_MESSAGE_LINES,
            continuation_prefix,
            "surface",
        )


class ReplyBlock(TranscriptBlock):
    """The model's markdown reply. Chunks are buffered, and parsed only when the lines are requested."""

    def __init__(self, key: BlockKey, request_redraw: Callable[[], None]) -> None:
        super().__init__(key)
        self._request_redraw = request_redraw
        self._chunks: list[str] = []
        self._document: MarkdownDocument | None = None
        self._parsed_chunk_count = 0
        self._is_complete = self._is_truncated = False

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    def append_chunk(self, chunk: str) -> None:
        self._chunks.append(chunk)
        self._cached_lines = None

    def sync_text(self, full_text: str) -> None:
        """Set the text to `full_text`, keeping the layout if `full_text` extends the current text."""
        if not full_text.startswith(text := self.text):
            self._chunks, text = [], ""
            self.invalidate_lines()
        self.append_chunk(full_text[len(text) :])

    def finalize_text(self, key: BlockKey, full_text: str, is_truncated: bool = False) -> None:
        self.sync_text(full_text)
        self.key, self._is_complete, self._is_truncated = key, True, is_truncated

    def invalidate_lines(self) -> None:
        super().invalidate_lines()
        self._document = None

    def get_document(self) -> MarkdownDocument:
        """Return the parsed document, after feeding it any chunks that it has not received."""
        if self._document is None:
            self._document, self._parsed_chunk_count = self.create_document(), 0
            self._document.on_lines_replaced = self._handle_lines_replaced
        if self._parsed_chunk_count < len(self._chunks) or self._is_complete:
            self._document.feed_chunk(
                "".join(self._chunks[self._parsed_chunk_count :]), is_last=self._is_complete
            )
            self._chunks = [self.text] if self._is_complete else self._chunks
            self._parsed_chunk_count = len(self._chunks)
        return self._document

    def _handle_lines_replaced(self) -> None:
        self._cached_lines = None
        self._request_redraw()

    def create_document(self) -> MarkdownDocument:
        return MarkdownDocument([])

    def build_lines(self) -> list[LogicalLine]:
        lines = self.get_document().lines
        return (
            [*lines, LogicalLine("", ((f"{GLYPHS.ellipsis} cut short", "muted italic"),))]
            if self._is_truncated
            else lines
        )


class ThinkingBlock(ReplyBlock):
    """The model's thinking. Folded, it is one row: the latest sentence while streaming, then the start."""

    is_compact = is_foldable = True

    def create_document(self) -> MarkdownDocument:
        return MarkdownDocument([self._build_heading("")], BAR_SPANS, "muted italic")

    def build_lines(self) -> list[LogicalLine]:
        if self.is_unfolded:
            return super().build_lines()
        if self._is_complete:
            return [self._build_heading(truncate_line(self.text.replace("**", "")))]
        tail_text = "".join(self._chunks[-40:])[-2000:].replace("**", "").rstrip()
        return [self._build_heading(truncate_line(tail_text.rpartition("\n")[2].rpartition(". ")[2]))]

    def _build_heading(self, preview_text: str) -> LogicalLine:
        return HeadingLine(
            "thinking", (("thinking  ", "muted"), (preview_text, "muted italic")), self.fold_indicator
        )


class NoticeBlock(TranscriptBlock):
    """A headline, followed by `preview_line_count` lines of its body, or by all of them if that is None."""

    def __init__(self, key: BlockKey, headline: EventHeadline, preview_line_count: int | None) -> None:
        super().__init__(key)
        self._headline, self._preview_line_count = headline, preview_line_count
        self.is_foldable = preview_line_count is not None and bool(headline.body)

    @property
    def text(self) -> str:
        return f"{self._headline}\n{self._headline.body}\n{self._headline.footer}".rstrip("\n")

    def build_lines(self) -> list[LogicalLine]:
        body = MarkdownDocument([], INDENT_SPANS)
        body.feed_chunk(self._headline.body, is_last=True)
        visible_lines = (
            body.lines
            if self._preview_line_count is None
            else self.truncate_lines(body.lines, self._preview_line_count, INDENT_SPANS)
        )
        footer = self._headline.footer
        footer_lines = build_plain_lines(footer, "accent", INDENT_SPANS, INDENT_SPANS) if footer else []
        return [*build_headline_lines(self._headline), *visible_lines, *footer_lines]


def build_headline_lines(headline: EventHeadline, prefix: StyledSpans = ()) -> list[LogicalLine]:
    first_row_prefix, continuation_prefix = (
        (*prefix, (f"{headline.glyph} ", headline.color_role)),
        (*prefix, *INDENT_SPANS),
    )
    if not headline.details:
        return build_plain_lines(headline.title, headline.color_role, first_row_prefix, continuation_prefix)
    title = (headline.title, f"{headline.color_role} bold" if headline.body else headline.color_role)
    return [
        LogicalLine(
            str(headline),
            (title, (f" {GLYPHS.dot} {headline.details}", "muted")),
            first_row_prefix,
            continuation_prefix,
        )
    ]
