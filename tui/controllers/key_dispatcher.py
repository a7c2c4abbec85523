"""Routing of keys and pastes."""

from time import monotonic

from textual import events

from ..compat.input_parser import LayoutKey
from ..compat.internals import MODIFIER_KEY_NAMES
from ..state.command_table import LEADER
from ..state.keymap import KeyMap, KeyPress
from ..text.sanitize import sanitize_text
from ..widgets.overlay_panel import OverlayPanel
from .command_runner import CommandRunner
from .composer import ComposerController
from .confirm import ConfirmController
from .notice_store import NoticeStore
from .overlay_stack import OverlayStack
from .scheduler import UiScheduler
from .transcript import TranscriptController

_IGNORED_KEYS = MODIFIER_KEY_NAMES | {"caps_lock", "num_lock"}  # the kitty protocol reports these as keys
_CLOSE_COMMAND_IDS = ("escape", "cancel")


class KeyDispatcher:
    """Sends each key to the first of: a leader chord, an overlay, a card, copy mode, a command, the draft."""

    def __init__(
        self,
        keymap: KeyMap,
        scheduler: UiScheduler,
        notices: NoticeStore,
        overlay_stack: OverlayStack,
        confirms: ConfirmController,
        transcripts: TranscriptController,
        composer: ComposerController,
        command_runner: CommandRunner,
    ) -> None:
        self.is_leader_pending = False
        self._keymap = keymap
        self._scheduler = scheduler
        self._notices = notices
        self._overlay_stack = overlay_stack
        self._confirms = confirms
        self._transcripts = transcripts
        self._composer = composer
        self._command_runner = command_runner

    def handle_key_event(self, event: events.Key) -> None:
        *modifiers, base_key = event.key.split("+")
        if base_key in _IGNORED_KEYS:
            return
        command_ids_by_key = self._keymap.global_bindings
        text = event.character or "" if event.is_printable and set(modifiers) <= {"shift"} else ""
        key_name = text.strip() or event.key
        if "alt" in modifiers and key_name not in command_ids_by_key and key_name != self._keymap.leader:
            # A terminal encodes Esc followed quickly by a key in the same way as Alt with that key.
            self.dispatch_key(KeyPress("escape", "", command_ids_by_key.get("escape", ""), event.time))
            self.handle_key_event(events.Key(event.key.replace("alt+", ""), event.character))
        else:
            latin_name = event.latin_character if isinstance(event, LayoutKey) else ""
            command_id = command_ids_by_key.get(key_name, "")
            self.dispatch_key(KeyPress(key_name, text, command_id, event.time, latin_name))

    def dispatch_key(self, key: KeyPress) -> None:
        if self._notices.current_toast and key.command_id != "escape":
            self._notices.show_toast("")
        if self.is_leader_pending or key.name == self._keymap.leader:
            self._handle_chord(key)
        elif key.command_id == "detach":
            self._command_runner.run_command(key.command_id)
        elif overlay := self._overlay_stack.top_overlay:
            self._dispatch_to_overlay(overlay, key)
        elif not self._confirms.process_key(key):
            self._dispatch_to_pane(key)

    def dispatch_paste(self, text: str) -> None:
        self.is_leader_pending = False
        if overlay := self._overlay_stack.top_overlay:
            overlay.process_paste(text)
        elif self._confirms.process_paste(text):
            return
        elif transcript_view := self._transcripts.find_copy_mode_view():
            transcript_view.process_paste(text)
        else:
            self._confirms.track_draft_input(self._composer.draft, monotonic(), is_typing=False)
            draft = self._composer.draft.insert_paste(sanitize_text(text))
            self._composer.set_draft(draft, show_completions=False)
        self._scheduler.schedule_render()

    def replay_buffered_keys(self) -> None:
        """Dispatch the keys that were waiting for the first draw of the focused confirm card."""
        for key in self._confirms.take_buffered_keys():
            self.dispatch_key(key)

    def _handle_chord(self, key: KeyPress) -> None:
        follows_leader = self.is_leader_pending
        self.is_leader_pending = not follows_leader
        bindings = self._keymap.global_bindings
        command_id = bindings.get(f"{LEADER} {key.name}") or bindings.get(f"{LEADER} {key.latin_name}")
        if follows_leader and command_id:
            self._overlay_stack.close_all_overlays()
            if command_id in ("confirm", "detach"):
                self._confirms.restore_focus()
            elif command_id != "zoom":
                self._confirms.release_focus()
            self._run_command_or_edit(KeyPress(key.name, "", command_id, key.timestamp))
        self._scheduler.schedule_render()

    def _dispatch_to_overlay(self, overlay: OverlayPanel, key: KeyPress) -> None:
        if key.command_id in _CLOSE_COMMAND_IDS:
            self._overlay_stack.close_overlay(overlay)
        else:
            overlay.process_key(key)
            overlay.redraw_changes()
            self._scheduler.schedule_render()

    def _dispatch_to_pane(self, key: KeyPress) -> None:
        if transcript_view := self._transcripts.find_copy_mode_view():
            transcript_view.process_key(key.name, key.text or None)
            self._scheduler.schedule_render()
        else:
            self._run_command_or_edit(key)

    def _run_command_or_edit(self, key: KeyPress) -> None:
        self._confirms.track_draft_input(self._composer.draft, key.timestamp, is_typing=bool(key.text))
        if key.command_id in self._command_runner.handlers:
            self._command_runner.run_command(key.command_id)
        elif draft := key.edit_draft(self._composer.draft):
            self._composer.set_draft(draft)
