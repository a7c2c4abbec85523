"""The handler of each command in `state/command_table.py`.

To add a key binding, add a row to that table and a handler here. Overlays are imported on first use, so
they add nothing to the cold start.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from textual.app import App

from ..core.protocol.views import SessionInfo
from .client.connection import GatewayConnection
from .controllers.command_runner import CommandHandlers, CommandRunner
from .controllers.composer import ComposerController
from .controllers.confirm import ConfirmController
from .controllers.interrupt import InterruptController
from .controllers.navigation import SessionNavigator
from .controllers.notice_store import NoticeStore
from .controllers.overlay_stack import OverlayStack
from .controllers.panes import PaneController
from .controllers.scheduler import UiScheduler
from .controllers.submit import SubmitController
from .controllers.subscriptions import TranscriptSubscriptions
from .controllers.theme import ThemeController
from .controllers.transcript import TranscriptController
from .controllers.view_store import ViewStore
from .state import reducer
from .state.keymap import KeyMap
from .state.launch_options import LaunchOptions
from .state.view_state import DIGIT_KEY_COUNT, ViewState
from .widgets.main_screen import MainScreen
from .widgets.overlay_panel import OverlayPanel
lazy from .controllers.editor import edit_draft
lazy from .controllers.export import export_transcript
lazy from .overlays.cron.job_list import JobListOverlay
lazy from .overlays.first_run import FirstRunOverlay
lazy from .overlays.help import HelpOverlay
lazy from .overlays.input_history import InputHistoryPicker
lazy from .overlays.lists import build_access_request_list, build_agent_list, build_grant_list
lazy from .overlays.models import ModelPicker
lazy from .overlays.palette import build_palette
lazy from .overlays.search import HistorySearchOverlay
lazy from .overlays.session_details import SessionDetailsOverlay
lazy from .overlays.session_dialogs import build_kill_dialog, build_rename_form
lazy from .overlays.sessions import SessionTreeOverlay
lazy from .overlays.themes import ThemePicker

RESIZE_STEP_COLUMNS = 8
RESIZE_STEP_WEIGHT = 2


def build_chat_handlers(
    composer: ComposerController,
    submitter: SubmitController,
    interrupts: InterruptController,
    confirms: ConfirmController,
) -> CommandHandlers:
    return {
        "send": submitter.submit_draft,
        "newline": lambda: composer.set_draft(composer.draft.insert_text("\n")),
        "undo": composer.undo_edit,
        "complete": submitter.apply_completion,
        "up": partial(composer.move_vertically, -1),
        "down": partial(composer.move_vertically, 1),
        "escape": interrupts.handle_escape,
        "cancel": interrupts.clear_or_interrupt,
        "confirm": confirms.focus_confirm,
    }


def build_terminal_handlers(
    app: App[Any], main_screen: MainScreen, composer: ComposerController
) -> CommandHandlers:
    return {
        "editor": lambda: edit_draft(composer, app.suspend, main_screen.refresh),
        "detach": app.exit,
        "redraw": main_screen.refresh,
    }


def build_pane_handlers(view_store: ViewStore, panes: PaneController) -> CommandHandlers:
    def bind_reducer(reduce_view: Callable[..., ViewState], *arguments: int) -> Callable[[], None]:
        return lambda: view_store.set_view(reduce_view(view_store.view, *arguments))

    return {
        **{f"pane-{digit}": bind_reducer(reducer.focus_pane, digit) for digit in range(DIGIT_KEY_COUNT)},
        "next-pane": bind_reducer(reducer.cycle_focus, 1),
        "previous-pane": bind_reducer(reducer.cycle_focus, -1),
        "next-project": panes.cycle_window,
        "pane-left": partial(panes.focus_neighbor, -1, 0),
        "pane-right": partial(panes.focus_neighbor, 1, 0),
        "pane-up": partial(panes.focus_neighbor, 0, -1),
        "pane-down": partial(panes.focus_neighbor, 0, 1),
        "zoom": bind_reducer(reducer.toggle_zoom),
        "layout": panes.cycle_layout,
        "wider": partial(panes.resize_main_pane, RESIZE_STEP_COLUMNS),
        "narrower": partial(panes.resize_main_pane, -RESIZE_STEP_COLUMNS),
        "taller": bind_reducer(reducer.resize_pane, RESIZE_STEP_WEIGHT),
        "shorter": bind_reducer(reducer.resize_pane, -RESIZE_STEP_WEIGHT),
        "pin": bind_reducer(reducer.toggle_pin),
        "close": panes.close_pane,
        "reopen": bind_reducer(reducer.reopen_pane),
        "mark-seen": panes.mark_all_seen,
    }


def build_transcript_handlers(transcripts: TranscriptController) -> CommandHandlers:
    return {
        "page-up": partial(transcripts.scroll_by_page, -1),
        "page-down": partial(transcripts.scroll_by_page, 1),
        "bottom": transcripts.follow_tail,
        "unfold": transcripts.toggle_folds,
        "find": transcripts.start_search,
        "copy-mode": transcripts.enter_copy_mode,
        "copy-reply": transcripts.copy_last_reply,
        "copy-code": transcripts.copy_last_code_block,
    }


def build_export_handler(
    connection: GatewayConnection,
    scheduler: UiScheduler,
    view_store: ViewStore,
    notices: NoticeStore,
    get_time: Callable[[], float],
) -> Callable[[str], None]:
    """Return the handler of `/export`. Its argument is a file name, or "" for the default name."""

    def start_export(file_name: str) -> None:
        if session_info := view_store.view.focused_session:
            scheduler.start_task(export_transcript(connection, notices, session_info, file_name, get_time()))

    return start_export


def build_overlay_handlers(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    *,
    view_store: ViewStore,
    notices: NoticeStore,
    subscriptions: TranscriptSubscriptions,
    navigator: SessionNavigator,
    transcripts: TranscriptController,
    composer: ComposerController,
    themes: ThemeController,
    command_runner: CommandRunner,
    keymap: KeyMap,
    launch_options: LaunchOptions,
    exit_to_command: Callable[[list[str]], None],
) -> CommandHandlers:
    """Return the handlers that open an overlay. Each overlay receives only the arguments that it uses."""
    get_time = launch_options.get_time

    def get_focused_session() -> SessionInfo:
        return view_store.view.get_session(view_store.view.focus)

    def open_overlay(build_overlay: Callable[[], OverlayPanel]) -> None:
        overlay_stack.open_overlay(build_overlay())

    overlay_factories: dict[str, Callable[[], OverlayPanel]] = {
        "rename": lambda: build_rename_form(overlay_stack, scheduler, connection, get_focused_session()),
        "details": lambda: SessionDetailsOverlay(overlay_stack, scheduler, get_focused_session()),
        "kill": lambda: build_kill_dialog(overlay_stack, scheduler, connection, get_focused_session()),
        "input-history": lambda: InputHistoryPicker(overlay_stack, scheduler, composer),
        "model": lambda: ModelPicker(overlay_stack, scheduler, connection, get_focused_session()),
        "palette": lambda: build_palette(overlay_stack, scheduler, command_runner, composer, keymap),
        "sessions": lambda: SessionTreeOverlay(
            overlay_stack, scheduler, connection, view_store, subscriptions, navigator, get_time
        ),
        "agents": lambda: build_agent_list(overlay_stack, scheduler, navigator, view_store.view),
        "search": lambda: HistorySearchOverlay(
            overlay_stack,
            scheduler,
            connection,
            navigator,
            transcripts,
            get_focused_session().agent,
            get_time,
        ),
        "cron": lambda: JobListOverlay(overlay_stack, scheduler, connection, view_store, navigator, get_time),
        "requests": lambda: build_access_request_list(overlay_stack, scheduler, connection, get_time),
        "grants": lambda: build_grant_list(overlay_stack, scheduler, connection, view_store, get_time),
        "theme": lambda: ThemePicker(overlay_stack, scheduler, themes),
        "setup": lambda: FirstRunOverlay(
            overlay_stack,
            scheduler,
            connection,
            view_store,
            notices,
            is_remote=bool(launch_options.host),
            exit_to_command=exit_to_command,
        ),
        "help": lambda: HelpOverlay(overlay_stack, scheduler, keymap),
    }
    return {command_id: partial(open_overlay, factory) for command_id, factory in overlay_factories.items()}
