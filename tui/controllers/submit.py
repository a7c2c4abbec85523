"""What Enter and Tab do in the composer."""

from collections.abc import Callable, Mapping

from ...core.protocol.slash import SLASH_ALIASES, parse_slash_command
from ..state.command_table import COMMANDS_BY_ID
from .command_runner import CommandRunner
from .composer import ComposerController
from .confirm import ConfirmController
from .notice_store import NoticeStore
from .transcript import TranscriptController
from .view_store import ViewStore

_COMMAND_IDS_BY_SLASH_NAME = frozendict(
    {command.slash_name: command.id for command in COMMANDS_BY_ID.values() if command.slash_name}
)


class SubmitController:
    """Decides whether the draft is a completion to apply, an answer, a screen command, or a message."""

    def __init__(
        self,
        view_store: ViewStore,
        notices: NoticeStore,
        composer: ComposerController,
        confirms: ConfirmController,
        transcripts: TranscriptController,
        command_runner: CommandRunner,
    ) -> None:
        self._view_store = view_store
        self._notices = notices
        self._composer = composer
        self._confirms = confirms
        self._transcripts = transcripts
        self._command_runner = command_runner
        self._argument_handlers: dict[str, Callable[[str], object]] = {}

    def register_argument_handlers(self, handlers: Mapping[str, Callable[[str], object]]) -> None:
        """Register `handlers`, by slash name, for commands whose argument the screen itself handles."""
        self._argument_handlers |= handlers

    def submit_draft(self) -> None:
        """Run or send the draft. If the session has no model, keep a message and open the setup overlay."""
        composer, session_info = self._composer, self._view_store.view.focused_session
        completion = composer.completion
        if completion.selected_index is not None or completion.is_token_partial(composer.draft):
            self.apply_completion()
            if completion.selected_index is not None or not completion.options[0].is_runnable:
                return
        text, cursor = composer.draft.text, composer.draft.cursor
        if composer.draft.previous_offset == cursor - 1 and text[cursor - 1] == "\\":
            composer.set_draft(composer.draft.replace_range(cursor - 1, cursor, "\n"))
            return
        if self._confirms.process_draft(text, on_answer=lambda: composer.move_draft_to_history(text)):
            return
        slash_name, argument = parse_slash_command(text) or ("", "")
        command_id = _COMMAND_IDS_BY_SLASH_NAME.get(SLASH_ALIASES.get(slash_name, slash_name))
        self._notices.show_notice("")
        if argument and slash_name in self._argument_handlers and session_info:
            self._argument_handlers[slash_name](argument)
            composer.move_draft_to_history(text)
        elif not argument and command_id and self._command_runner.is_available(command_id):
            composer.move_draft_to_history(text)
            self._command_runner.run_command(command_id)
        elif text.strip() and not slash_name and session_info and not session_info.model:
            self._command_runner.run_command("setup")
        else:
            composer.send_draft()
            if transcript_view := self._transcripts.find_focused_view():
                transcript_view.follow_tail()

    def apply_completion(self) -> None:
        """Insert the selected completion. With none, reopen the menu, or switch pane on an empty draft."""
        composer = self._composer
        if composer.completion.options:
            draft = composer.completion.apply_to_draft(composer.draft)
            composer.set_draft(draft, show_completions=draft.text[draft.cursor - 1] in " /")
        elif not composer.draft.text:
            self._command_runner.run_command("next-pane")
        else:
            composer.set_draft(composer.draft)
