"""Writing notes. Those written after reading untrusted text are stored apart until they are approved."""

from ...boxes.box import Box
from ...boxes.context_snapshot import UNTRUSTED_DIRECTORY
from ...boxes.workspace import append_confined_text
from ...clock import WallClock
from ...config.store import AgentConfigView
from ...errors import MuntinError
from ...paths import ensure_private_directory
from ...sessions.session import Session
from ...sessions.usage import format_day


class NoteStore:
    """Appends to the Markdown notes of one box's owner and guests."""

    def __init__(self, box: Box, config: AgentConfigView, clock: WallClock) -> None:
        self._box = box
        self._config_view = config
        self._clock = clock

    def save_note(self, session: Session, text: str) -> str:
        """Append `text` as a dated list item, and return the file name relative to the memory directory."""
        today = format_day(self._clock.get_time(), self._config_view.config.owner_zone)
        note = "\n- " + text.strip().replace("\n", "\n  ") + f" ({today})\n"
        file_name = f"{UNTRUSTED_DIRECTORY}{today}.md" if session.info.untrusted else "MEMORY.md"
        self._append_text(session.spec.guest, file_name, note)
        session.saved_notes.append(note)
        return file_name

    def save_summary(self, session: Session, summary: str) -> None:
        """Append the compaction `summary` of `session` to today's notes, where `memory_search` finds it."""
        today = format_day(self._clock.get_time(), self._config_view.config.owner_zone)
        directory = UNTRUSTED_DIRECTORY if session.info.untrusted else "memory/"
        # A shared main session summarizes several senders' messages, so no single guest may read the summary.
        reader = session.metadata.guest or (session.key if session.info.guest else None)
        text = f"\n## Summary of {session.info.label}\n\n{summary}\n"
        self._append_text(reader, f"{directory}{today}.md", text)

    def _append_text(self, guest: str | None, file_name: str, text: str) -> None:
        try:
            root = ensure_private_directory(self._box.get_memory_directory(guest))
            if guest is not None:
                append_confined_text(root, file_name, text)
            elif file_name.startswith(UNTRUSTED_DIRECTORY):
                self._box.context.append_untrusted_text(file_name, text)
            else:
                self._box.context.append_trusted_text(file_name, text)
        except OSError as error:
            raise MuntinError(f"Cannot write {file_name}: {error.strerror}.") from None
