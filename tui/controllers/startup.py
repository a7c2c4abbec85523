"""The view that the screen shows after it first attaches to the gateway."""

from collections.abc import Callable
from contextlib import suppress

from ...core.errors import MuntinError
from ...core.protocol.pushes import Push, SessionChangedPush
from ...core.protocol.sessions import FindSession, OpenSession
from ...core.protocol.shell_env import get_shell_env
from ..client.connection import GatewayConnection
from ..state import reducer, session_labels, windows
from ..state.launch_options import LaunchOptions
from ..state.view_state import LayoutState
from .command_runner import CommandRunner
from .composer import ComposerController
from .layout_store import LayoutStore
from .notice_store import NoticeStore
from .overlay_stack import OverlayStack
from .view_store import ViewStore


class StartupController:
    """Opens the session that the command line names, and restores its saved layout."""

    def __init__(
        self,
        connection: GatewayConnection,
        view_store: ViewStore,
        layout_store: LayoutStore,
        notices: NoticeStore,
        overlay_stack: OverlayStack,
        composer: ComposerController,
        command_runner: CommandRunner,
        launch_options: LaunchOptions,
        *,
        apply_push: Callable[[Push], None],
    ) -> None:
        self._connection = connection
        self._view_store = view_store
        self._layout_store = layout_store
        self._notices = notices
        self._overlay_stack = overlay_stack
        self._composer = composer
        self._command_runner = command_runner
        self._launch_options = launch_options
        self._apply_push = apply_push

    async def open_initial_view(self) -> None:
        """Create the first panes. Open the setup overlay if there is no model and the user has not typed."""
        options = self._launch_options
        shell_env = None if options.host else get_shell_env()
        main_session = await self._connection.send_request(
            OpenSession(options.agent_id, options.project, shell_env=shell_env, directory=options.directory)
        )
        saved_layout = await self._layout_store.fetch_layout(main_session.key)
        for layout in (saved_layout, *saved_layout.windows.values()):
            await self._fetch_missing_sessions(layout)
        view = reducer.restore_layout(self._view_store.view, saved_layout, main_session)
        # Text typed before the panes existed is addressed to the session that the command line names.
        if self._composer.has_input or (
            (options.agent_id or main_session.project) and view.find_pane_number(main_session.key) != 0
        ):
            view = reducer.switch_to_session(view, main_session)
        self._layout_store.enable_saving(main_session.key)
        away_summary = session_labels.format_away_summary(
            windows.list_unseen_results(view), options.get_time()
        )
        self._notices.show_low_priority_notice(away_summary)
        self._view_store.set_view(view)
        if not (main_session.model or self._composer.has_input or self._overlay_stack.top_overlay):
            self._command_runner.run_command("setup")

    async def _fetch_missing_sessions(self, saved_layout: LayoutState) -> None:
        """Fetch the main, focused and pinned sessions of `saved_layout` that the overview omitted."""
        for pane_number, pane in saved_layout.panes.items():
            is_required = pane.pinned or pane_number in (0, saved_layout.focus)
            if is_required and pane.session not in self._view_store.view.sessions:
                with suppress(MuntinError):
                    session_info = await self._connection.send_request(FindSession(pane.session))
                    self._apply_push(SessionChangedPush(session_info))
