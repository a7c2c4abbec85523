"""The overlays that rename, kill or delete one session."""

from ...core.protocol.sessions import KillSession, RemoveSession, RenameSession
from ...core.protocol.views import SessionInfo
from ..client.connection import GatewayConnection
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.session_labels import format_session_name
from .dialog import YesNoDialog
from .form import FormField, FormOverlay


def build_rename_form(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    session_info: SessionInfo,
) -> FormOverlay:
    return FormOverlay(
        overlay_stack,
        scheduler,
        "Rename",
        [FormField("Name", format_session_name(session_info, 200))],
        lambda values: connection.send_request(RenameSession(session_info.key, values["Name"])),
    )


def build_kill_dialog(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    session_info: SessionInfo,
) -> YesNoDialog:
    session_name, request = format_session_name(session_info), KillSession(session_info.key)
    text = f"Kill {session_name}, with its sub-agents and commands? What it has done so far is kept."
    return YesNoDialog(overlay_stack, scheduler, "kill", text, lambda: connection.send_request(request))


def build_delete_dialog(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    session_info: SessionInfo,
) -> YesNoDialog:
    session_name, request = format_session_name(session_info), RemoveSession(session_info.key)
    text = f"Delete {session_name} and its transcript, for good?"
    return YesNoDialog(overlay_stack, scheduler, "delete", text, lambda: connection.send_request(request))
