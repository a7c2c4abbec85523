"""The `memory_search` and `memory_save` tools."""

from pydantic import Field

from ...boxes.context_snapshot import UNTRUSTED_DIRECTORY
from ...policy.action import ToolAction
from ...protocol.events import NoticeEvent
from ..base import BaseTool, ToolArguments, ToolContext, ToolOutput
from .index import NoteIndex
from .note_store import NoteStore

MAX_NOTE_CHARS = 10_000


class MemorySearchArguments(ToolArguments):
    query: str = Field(min_length=1)


class MemorySaveArguments(ToolArguments):
    text: str = Field(max_length=MAX_NOTE_CHARS, pattern=r"\S")


class MemorySearchTool(BaseTool[MemorySearchArguments]):
    """Searches the owner's notes, or in a guest's session only that guest's."""

    name = "memory_search"
    description = "Search your saved notes by keywords."
    arguments_model = MemorySearchArguments

    def __init__(self, note_index: NoteIndex) -> None:
        self._note_index = note_index

    async def run(self, context: ToolContext, arguments: MemorySearchArguments) -> ToolOutput:
        passages = await self._note_index.search_notes(context.session.spec.guest, arguments.query)
        text = "\n\n".join(f"{passage.file}:{passage.line_number}\n{passage.text}" for passage in passages)
        return ToolOutput(
            text or "No note matches.",
            untrusted=any(passage.file.startswith(UNTRUSTED_DIRECTORY) for passage in passages),
        )


class MemorySaveTool(BaseTool[MemorySaveArguments]):
    """Appends to the owner's notes, or in a guest's session to that guest's."""

    name = "memory_save"
    description = "Save a short, lasting fact or preference for future conversations."
    arguments_model = MemorySaveArguments

    def __init__(self, note_store: NoteStore) -> None:
        self._note_store = note_store

    async def plan_action(self, context: ToolContext, arguments: MemorySaveArguments) -> ToolAction:
        return ToolAction(self.name, "workspace", details=arguments.text)

    async def run(self, context: ToolContext, arguments: MemorySaveArguments) -> ToolOutput:
        session = context.session
        file_name = self._note_store.save_note(session, arguments.text)
        if not session.info.untrusted or session.spec.guest:
            return ToolOutput(f"Saved in {file_name}.")
        reason = "This session has read untrusted text, so the note enters no prompt until"
        session.queue_event(NoticeEvent(f"{reason} you approve it. Review it with /notes.", "warning"))
        return ToolOutput(f"Saved in {file_name}. {reason} the owner approves it with /notes.")
