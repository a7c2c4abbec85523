"""The Textual application: it builds the controllers and widgets, and routes terminal events to them."""

import asyncio
import gc
import os
import re
import signal
import traceback
from contextlib import suppress
from typing import Any, override

from textual import events

from ..core.errors import MuntinError
from ..core.paths import write_private_file
from . import actions
from .client.connection import GatewayConnection
from .client.connectors import Connector
from .compat.base_app import TerminalApp
from .controllers.alerts import AlertController
from .controllers.command_runner import CommandRunner
from .controllers.completion import CompletionController
from .controllers.composer import ComposerController
from .controllers.confirm import ConfirmController
from .controllers.interrupt import InterruptController
from .controllers.key_dispatcher import KeyDispatcher
from .controllers.layout_store import LayoutStore
from .controllers.mouse import MouseController
from .controllers.navigation import SessionNavigator
from .controllers.notice_store import NoticeStore
from .controllers.overlay_stack import OverlayStack
from .controllers.panes import PaneController
from .controllers.pushes import PushController
from .controllers.render import RenderController
from .controllers.scheduler import UiScheduler
from .controllers.startup import StartupController
from .controllers.submit import SubmitController
from .controllers.subscriptions import TranscriptSubscriptions
from .controllers.sync import SyncController
from .controllers.theme import ThemeController
from .controllers.transcript import TranscriptController
from .controllers.view_store import ViewStore
from .state.keymap import KeyMap
from .state.launch_options import LaunchOptions
from .text.theme import DEFAULT_THEME
from .widgets.main_screen import MainScreen
from .widgets.overlay_panel import WheelKeyMessage
from .widgets.panes import PaneWidgets

SHUTDOWN_TIMEOUT_SECONDS = 2


class MuntinApp(TerminalApp[list[str]], inherit_bindings=False):
    """The composition root of the screen. No lower layer imports it.

    Its return value, if any, is the argument list of a `muntin` command to run after the screen closes.
    """

    TITLE = "muntin"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    AUTO_FOCUS = None

    def __init__(self, launch_options: LaunchOptions, connector: Connector) -> None:
        super().__init__()
        self.exit_error: MuntinError | None = None
        self._crash_log_path = launch_options.home.state_directory / "screen.log"
        self._connection = GatewayConnection(connector)
        keymap = KeyMap(launch_options.settings.leader, launch_options.settings.keys)
        self._build_components(launch_options, keymap)
        self._startup_warnings = list(keymap.error_messages)
        try:
            self._themes.apply_theme(launch_options.settings.theme)
        except MuntinError as error:
            self._themes.apply_theme(DEFAULT_THEME)
            self._startup_warnings.append(str(error))

    def _build_components(self, launch_options: LaunchOptions, keymap: KeyMap) -> None:
        """Construct each component from its dependencies. A lambda defers to one that is built later."""
        connection, home, get_time = self._connection, launch_options.home, launch_options.get_time

        # Stores
        self.scheduler = scheduler = UiScheduler(
            render_screen=lambda: self._renderer.render_screen(),
            on_error=lambda message: self._notices.show_notice(message, "error"),
            on_crash=self.exit_with_exception,
        )
        self.view_store = view_store = ViewStore(scheduler)
        self._notices: NoticeStore = NoticeStore(scheduler)
        self._layout_store = layout_store = LayoutStore(connection, scheduler, view_store)
        notices, overlay_stack = self._notices, OverlayStack(scheduler)
        subscriptions = TranscriptSubscriptions(connection, scheduler, view_store)

        # Widgets
        pane_widgets = PaneWidgets(
            keymap,
            get_time,
            subscriptions,
            connection.send_request,
            is_over_ssh="SSH_CONNECTION" in os.environ and not launch_options.host,
            on_card_drawn=lambda: self.key_dispatcher.replay_buffered_keys(),
        )
        self.main_screen = main_screen = MainScreen(
            keymap,
            launch_options.host or "",
            pane_widgets,
            on_size_change=lambda: self._renderer.render_screen(),
            on_mouse_event=lambda event: self._mouse.handle_mouse_event(event),
        )

        # Input controllers
        self.command_runner = command_runner = CommandRunner(view_store, notices)
        self._themes = themes = ThemeController(self, main_screen, home)
        navigator = SessionNavigator(connection, view_store, overlay_stack)
        panes = PaneController(connection, view_store, notices, main_screen.get_pane_regions)
        transcripts = TranscriptController(
            scheduler, view_store, pane_widgets, main_screen.notice_panel, keymap
        )
        completer = CompletionController(
            connection, scheduler, view_store, home, render_draft=lambda: self._renderer.render_draft()
        )
        self.composer = composer = ComposerController(
            connection,
            scheduler,
            view_store,
            notices,
            completer,
            is_remote=bool(launch_options.host),
            list_row_ranges=main_screen.list_draft_row_ranges,
            render_draft=lambda: self._renderer.render_draft(),
        )
        confirms = ConfirmController(
            connection,
            scheduler,
            view_store,
            notices,
            keymap,
            get_card=pane_widgets.get_card,
            is_confirm_quoted=main_screen.is_confirm_quoted,
        )
        interrupts = InterruptController(connection, scheduler, view_store, notices, composer, keymap)
        submitter = SubmitController(view_store, notices, composer, confirms, transcripts, command_runner)
        self._mouse: MouseController = MouseController(
            main_screen, view_store, overlay_stack, confirms, panes
        )
        self.key_dispatcher: KeyDispatcher = KeyDispatcher(
            keymap, scheduler, notices, overlay_stack, confirms, transcripts, composer, command_runner
        )

        # Gateway controllers
        self._alerts = AlertController(launch_options.settings.bell, self.write_to_terminal)
        pushes = PushController(
            scheduler, view_store, subscriptions, overlay_stack, confirms, navigator, self._alerts
        )
        startup = StartupController(
            connection,
            view_store,
            layout_store,
            notices,
            overlay_stack,
            composer,
            command_runner,
            launch_options,
            apply_push=pushes.apply_push,
        )
        self._sync = SyncController(
            connection,
            scheduler,
            view_store,
            notices,
            pushes,
            get_time=get_time,
            open_initial_view=startup.open_initial_view,
            save_drafts=composer.save_drafts,
            exit_with_error=self.exit_with_error,
        )

        # Output
        self._renderer: RenderController = RenderController(
            main_screen,
            connection,
            scheduler,
            view_store,
            notices,
            overlay_stack,
            subscriptions,
            composer,
            confirms,
            self.key_dispatcher,
        )

        view_store.add_listener(composer.on_view_change)
        view_store.add_listener(lambda view, by_user: completer.preload_file_index(view))
        view_store.add_listener(lambda view, by_user: panes.mark_visible_seen())
        view_store.add_listener(lambda view, by_user: layout_store.schedule_save())
        command_runner.register_handlers(
            actions.build_chat_handlers(composer, submitter, interrupts, confirms)
            | actions.build_terminal_handlers(self, main_screen, composer)
            | actions.build_pane_handlers(view_store, panes)
            | actions.build_transcript_handlers(transcripts)
            | actions.build_overlay_handlers(
                overlay_stack,
                scheduler,
                connection,
                view_store=view_store,
                notices=notices,
                subscriptions=subscriptions,
                navigator=navigator,
                transcripts=transcripts,
                composer=composer,
                themes=themes,
                command_runner=command_runner,
                keymap=keymap,
                launch_options=launch_options,
                exit_to_command=self.exit,
            )
        )
        export_handler = actions.build_export_handler(connection, scheduler, view_store, notices, get_time)
        command_runner.register_handlers({"export": lambda: export_handler("")})
        submitter.register_argument_handlers({"export": export_handler, "theme": themes.save_theme})

    @override
    def get_default_screen(self) -> MainScreen:
        return self.main_screen

    def on_mount(self) -> None:
        if not self.is_headless:
            for signal_number in (signal.SIGHUP, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(signal_number, self.exit)
            self.call_after_refresh(_freeze_and_enable_gc)
        self._notices.show_notice("\n".join(self._startup_warnings), "warning")
        self.call_after_refresh(lambda: self.scheduler.start_task(self._run_connection()))

    async def on_unmount(self) -> None:
        """Save the drafts and the layout, then cancel every task and timer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT_SECONDS):
                await self.composer.save_drafts()
                await self._layout_store.save_layout()
        await self.scheduler.cancel_all()

    @override
    async def on_event(self, event: events.Event) -> None:
        """Route every key to `key_dispatcher`, in order, so that none is lost during a layout change."""
        if isinstance(event, events.Key):
            self._alerts.has_terminal_focus = True
            self.key_dispatcher.handle_key_event(event)
        elif isinstance(event, events.Paste):
            self.key_dispatcher.dispatch_paste(event.text)
        elif isinstance(event, events.AppFocus | events.AppBlur):
            self._alerts.has_terminal_focus = isinstance(event, events.AppFocus)
        else:
            await super().on_event(event)

    def on_wheel_key_message(self, message: WheelKeyMessage) -> None:
        self.key_dispatcher.dispatch_key(message.key)

    @override
    def notify(self, message: str, **_: Any) -> None:
        self._notices.show_toast(message)

    @override
    def export_screenshot(self, **options: Any) -> str:
        """Return the screen as an SVG that references no remote font."""
        return re.sub(r"@font-face \{.*?\}\s*", "", super().export_screenshot(**options), flags=re.S)

    def exit_with_error(self, error: MuntinError) -> None:
        self.exit_error = error
        self.exit()

    @override
    def report_crash(self, exception: BaseException | None) -> None:
        write_private_file(self._crash_log_path, "".join(traceback.format_exception(exception)))
        self.exit_error = MuntinError(
            "The screen closed after an internal error. Your agents keep running. "
            f"Traceback: {self._crash_log_path}"
        )

    async def _run_connection(self) -> None:
        try:
            await self._connection.run_until_cancelled(self._sync)
        except MuntinError as error:
            self.exit_with_error(error)


def _freeze_and_enable_gc() -> None:
    gc.freeze()
    gc.enable()
