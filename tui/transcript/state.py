"""A client's state of one session's transcript: a fold of pushes and pages, independent of Textual."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ...core.protocol.events import (
    AssistantMessageEvent,
    CompactionEvent,
    ConfirmResolvedEvent,
    ContextResetEvent,
    DeliveryEvent,
    FilesChangedEvent,
    LogEntry,
    SubagentResultEvent,
    ToolCall,
    ToolEndedEvent,
    ToolStartedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from ...core.protocol.pushes import DeltaPush, LogEntryPush, ReplayPush
from ...core.protocol.sessions import HistoryPage, ReadHistory
from ..text.sanitize import sanitize_text
from ..text.summaries import build_headline
from .blocks import (
    STREAMING_SEQ,
    BlockKey,
    NoticeBlock,
    ReplyBlock,
    ThinkingBlock,
    TranscriptBlock,
    UserMessageBlock,
)
from .lines import join_line_sources, join_span_text
from .markdown import MarkdownDocument
from .tool_calls import CommandReportBlock, OutputTail, OwnerCommandBlock, ToolCallBlock

MAX_ENTRY_COUNT, TRIMMED_ENTRY_COUNT = 900, 600
MAX_TAIL_ENTRY_COUNT = 100
MAX_CACHED_BLOCK_COUNT = 120  # older blocks discard their cached lines as new blocks arrive

_PREVIEW_LINE_COUNTS: dict[type, int] = {SubagentResultEvent: 3, CompactionEvent: 0}


class TranscriptState:
    """A bounded window of consecutive log entries around `anchor_seq`, as blocks.

    `has_older` and `has_newer` are true if the log continues beyond the window. Streaming blocks come last,
    and are omitted while `has_newer` is true.
    """

    def __init__(self, session_key: str) -> None:
        self.session_key = session_key
        self.blocks: list[TranscriptBlock] = []
        self.has_older = self.has_newer = False
        self.is_loaded = False
        self.is_unfolded = False
        self.anchor_seq = STREAMING_SEQ  # the scroll position's entry, which always stays in the window
        self.reset_seq = 0  # the newest `ContextResetEvent` received
        self.last_reply = ""
        self.listeners: list[Callable[[], None]] = []
        self._entries: list[LogEntry] = []
        self._tail_entries: deque[LogEntry] = deque(maxlen=MAX_TAIL_ENTRY_COUNT)
        self._call_blocks: dict[str, ToolCallBlock] = {}
        self._outputs: dict[str, OutputTail] = {}
        self._streams: dict[str, ReplyBlock] = {}
        self._reusable_blocks: dict[BlockKey, TranscriptBlock] = {}

    @property
    def last_seq(self) -> int | None:
        """The seq of the newest entry received, which is the cursor for watching again."""
        return self._tail_entries[-1].seq if self._tail_entries else None

    @property
    def is_streaming(self) -> bool:
        return bool(self._streams)

    def list_code_blocks(self) -> list[tuple[str, str]]:
        """List the language and code of each fenced block in the last reply."""
        document = MarkdownDocument([])
        document.feed_chunk(self.last_reply, is_last=True)
        return [
            (join_span_text(fence_line.get_spans()), join_line_sources(code_lines))
            for fence_line, *code_lines in document.code_blocks
        ]

    def apply_push(self, push: ReplayPush | LogEntryPush | DeltaPush) -> None:
        match push:
            case DeltaPush(kind="output", call=str(call_id)):
                self._append_tool_output(call_id, push.text)
            case DeltaPush(kind="discard"):
                self._streams.clear()
                self._show_streams()
            case DeltaPush():
                self._get_stream_block(push.kind).append_chunk(push.text)
            case LogEntryPush():
                self._append_entries([push.entry])
            case ReplayPush():
                self._apply_replay(push)
        self._notify_listeners()

    def build_page_request(self, direction: int) -> ReadHistory | None:
        """Build the request for the next page in `direction`, -1 (older) or 1 (newer), or return None."""
        if not self._entries or not (self.has_older if direction < 0 else self.has_newer):
            return None
        if direction < 0:
            return ReadHistory(self.session_key, before=self._entries[0].seq)
        return ReadHistory(self.session_key, after=self._entries[-1].seq)

    def add_page(self, request: ReadHistory, page: HistoryPage) -> None:
        """Extend the window with `page`, unless the window has moved since `request` was built."""
        if request == self.build_page_request(-1):
            self._set_window([*page.entries, *self._entries], page.has_more, self.has_newer)
        elif request == self.build_page_request(1):
            self._set_window([*self._entries, *page.entries], self.has_older, page.has_more)

    def replace_window(self, entries: Sequence[LogEntry]) -> None:
        """Replace the window with the consecutive `entries`, from anywhere in the log."""
        self.anchor_seq = entries[0].seq
        self._set_window(list(entries), has_older=True, has_newer=True)

    def move_to_end(self) -> None:
        self.anchor_seq = STREAMING_SEQ
        if self.has_newer:
            self._set_window(list(self._tail_entries), has_older=True, has_newer=False)

    def contains_seq(self, seq: int) -> bool:
        entries = self._entries
        return bool(entries) and (not self.has_older or entries[0].seq <= seq) and seq <= entries[-1].seq

    def toggle_folds(self) -> None:
        self.is_unfolded = not self.is_unfolded
        for block in self.blocks:
            block.set_unfolded(self.is_unfolded)
        self._notify_listeners()

    def _apply_replay(self, replay: ReplayPush) -> None:
        self.is_loaded = True
        if not replay.is_contiguous and not (self._tail_entries and self._tail_entries[-1] in replay.entries):
            has_advanced = bool(replay.entries) and replay.entries[0].seq > (self.last_seq or 0)
            self._tail_entries.clear()
            if has_advanced and self._entries and self.anchor_seq != STREAMING_SEQ:
                # Keep the scroll position in the existing window, which is no longer the newest.
                self.has_newer = not self.contains_seq(replay.entries[0].seq)
            else:
                self.blocks, self.reset_seq = [], 0
                self._set_window([], replay.has_more, has_newer=False)
        self._append_entries(replay.entries)
        for stream_kind, text in (
            ("thinking", replay.stream_snapshot.thinking),
            ("text", replay.stream_snapshot.text),
        ):
            if text:
                self._get_stream_block(stream_kind).sync_text(text)
            else:
                self._streams.pop(stream_kind, None)
        self._show_streams()
        self._outputs.clear()
        for call_id, text in replay.stream_snapshot.output.items():
            self._append_tool_output(call_id, text)

    def _append_entries(self, entries: Iterable[LogEntry]) -> None:
        self._hide_streams()
        for entry in entries:
            if self._tail_entries and entry.seq <= self._tail_entries[-1].seq:
                continue
            self._tail_entries.append(entry)
            if not self.has_newer and not self.contains_seq(entry.seq):
                self._entries.append(entry)
                self._add_entry_blocks(entry, self._streams)
            match entry.event:
                case AssistantMessageEvent(text=text):
                    self.last_reply = sanitize_text(text) if text.strip() else self.last_reply
                    self._streams.clear()
                case ToolEndedEvent(call=call_id):
                    self._outputs.pop(call_id, None)
                case TurnEndedEvent():
                    self._streams.clear()
                case ContextResetEvent():
                    self.reset_seq = entry.seq
        self._show_streams()
        if len(self._entries) > MAX_ENTRY_COUNT:
            self._set_window(self._entries, self.has_older, self.has_newer)

    def _set_window(self, entries: list[LogEntry], has_older: bool, has_newer: bool) -> None:
        if entries and self._tail_entries and (not has_newer or entries[-1].seq >= self._tail_entries[0].seq):
            entries, has_newer = (
                entries + [entry for entry in self._tail_entries if entry.seq > entries[-1].seq],
                False,
            )
        if len(entries) > MAX_ENTRY_COUNT:
            anchor_index = bisect_left(entries, self.anchor_seq, key=lambda entry: entry.seq)
            start_index = max(
                0, min(anchor_index - TRIMMED_ENTRY_COUNT // 2, len(entries) - TRIMMED_ENTRY_COUNT)
            )
            has_older, has_newer = (
                has_older or start_index > 0,
                has_newer or start_index + TRIMMED_ENTRY_COUNT < len(entries),
            )
            entries = entries[start_index : start_index + TRIMMED_ENTRY_COUNT]
        self._reusable_blocks = {block.key: block for block in self.blocks}
        self._entries, self.has_older, self.has_newer = entries, has_older, has_newer
        self.blocks, self._call_blocks = [], {}
        for entry in entries:
            self._add_entry_blocks(entry, {})
        self._reusable_blocks = {}
        self._show_streams()
        self._notify_listeners()

    def _add_entry_blocks(self, entry: LogEntry, streams: dict[str, ReplyBlock]) -> None:
        """Append the blocks of `entry`.

        A reply reuses the blocks in `streams`, to keep positions in them valid.
        """
        seq = entry.seq
        match event := entry.event:
            case UserMessageEvent():
                self._append_block(UserMessageBlock((seq, 0), event))
            case AssistantMessageEvent():
                for part_index, (stream_kind, text) in enumerate(
                    (("thinking", event.thinking), ("text", event.text))
                ):
                    if text.strip():
                        block = streams.get(stream_kind) or self._create_stream_block(stream_kind)
                        block.finalize_text(
                            (seq, part_index), text, event.is_truncated and stream_kind == "text"
                        )
                        self._append_block(block)
                for part_index, call in enumerate(event.calls, start=2):
                    self._append_block(ToolCallBlock((seq, part_index), call))
            case ToolStartedEvent(call=call_id) | ToolEndedEvent(call=call_id):
                if call_id not in self._call_blocks:  # the call was requested before the start of the window
                    self._append_block(ToolCallBlock((seq, 0), ToolCall(call_id, "tool", "")))
                self._call_blocks[call_id].apply_event(event)
            case ConfirmResolvedEvent(call=str(call_id)) | FilesChangedEvent(call=call_id) if (
                call_id in self._call_blocks
            ):
                self._call_blocks[call_id].apply_event(event)
            case DeliveryEvent() if event.command:
                self._append_block(OwnerCommandBlock((seq, 0), event))
            case DeliveryEvent(is_command_report=True) if event_headline := build_headline(event, entry.at):
                self._append_block(CommandReportBlock((seq, 0), event_headline))
            case _ if event_headline := build_headline(event, entry.at):
                self._append_block(
                    NoticeBlock((seq, 0), event_headline, _PREVIEW_LINE_COUNTS.get(type(event)))
                )

    def _append_block(self, block: TranscriptBlock) -> None:
        existing_block = self._reusable_blocks.get(block.key)
        if existing_block is not None and type(existing_block) is type(block):
            block = existing_block
        elif self.is_unfolded:
            block.set_unfolded(True)
        self.blocks.append(block)
        if isinstance(block, ToolCallBlock):
            self._call_blocks[block.call.id] = block
            block.output = self._outputs.get(block.call.id)
        if self.anchor_seq == STREAMING_SEQ and len(self.blocks) > MAX_CACHED_BLOCK_COUNT:
            self.blocks[-MAX_CACHED_BLOCK_COUNT].invalidate_lines()

    def _append_tool_output(self, call_id: str, text: str) -> None:
        output = self._outputs.setdefault(call_id, OutputTail())
        output.append_chunk(text)
        if block := self._call_blocks.get(call_id):
            block.output = output
            block.invalidate_lines()

    def _create_stream_block(self, stream_kind: str) -> ReplyBlock:
        block = (
            ThinkingBlock((STREAMING_SEQ, 0), self._notify_listeners)
            if stream_kind == "thinking"
            else ReplyBlock((STREAMING_SEQ, 1), self._notify_listeners)
        )
        block.set_unfolded(self.is_unfolded)
        return block

    def _get_stream_block(self, stream_kind: str) -> ReplyBlock:
        if stream_kind not in self._streams:
            self._streams[stream_kind] = self._create_stream_block(stream_kind)
            self._show_streams()
        return self._streams[stream_kind]

    def _hide_streams(self) -> None:
        while self.blocks and self.blocks[-1].key[0] == STREAMING_SEQ:
            self.blocks.pop()

    def _show_streams(self) -> None:
        self._hide_streams()
        if not self.has_newer:
            self.blocks += sorted(self._streams.values())

    def _notify_listeners(self) -> None:
        for listener in self.listeners:
            listener()
