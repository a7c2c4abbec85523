"""The pickers for agents, grants and access requests."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...core.protocol.channels import AdmitContact, BlockContact, ContactInfo, ListContacts
from ...core.protocol.confirms import GrantInfo, ListGrants, RevokeGrant
from ...core.protocol.session_key import SessionKey
from ...core.protocol.wire import GatewayRequest
from ..client.connection import GatewayConnection
from ..controllers.navigation import SessionNavigator
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..controllers.view_store import ViewStore
from ..state import session_labels
from ..state.view_state import ViewState, needs_pane
from ..text.glyphs import GLYPHS
from ..text.summaries import join_with_dots
from .picker import PickerAction, PickerOverlay, PickerRow


def build_agent_list(
    overlay_stack: OverlayStack, scheduler: UiScheduler, navigator: SessionNavigator, view: ViewState
) -> PickerOverlay[str]:
    current_agent_id = view.get_session(0).agent
    open_action = PickerAction[str](
        "enter", "go", lambda agent_id: picker.start_task(navigator.open_main_session(agent_id))
    )
    description = (
        "Each agent has its own workspace, keys and history. To add one, run: muntin agents add NAME"
    )
    picker: PickerOverlay[str] = PickerOverlay(
        overlay_stack, scheduler, "Agents", [open_action], description=description
    )
    rows = [_build_agent_row(view, agent_id, agent_id == current_agent_id) for agent_id in view.agents]
    picker.set_rows(rows, current_agent_id)
    return picker


def _build_agent_row(view: ViewState, agent_id: str, is_current: bool) -> PickerRow[str]:
    counts_by_status = Counter(
        session_labels.get_status_badge(session_info).label
        for session_info in view.sessions.values()
        if session_info.agent == agent_id and needs_pane(session_info)
    )
    main_session = view.sessions.get(str(SessionKey.from_main(agent_id)))
    return PickerRow(
        agent_id,
        agent_id,
        main_session.model if main_session else "",
        join_with_dots(*(f"{count} {status_label}" for status_label, count in counts_by_status.items())),
        GLYPHS.collapsed if is_current else " ",
        "primary",
    )


class _RequestAction[T](NamedTuple):
    """A key that sends the request which `build_request` returns for the selected row's value."""

    key: str
    hint: str
    build_request: Callable[[T], GatewayRequest[Any]]


class _RequestPicker[T](PickerOverlay[T]):
    """Shows the result of `list_request`, and fetches it again after each action."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        title: str,
        list_request: GatewayRequest[list[T]],
        build_row: Callable[[T], PickerRow[T]],
        request_actions: Sequence[_RequestAction[T]],
        empty_text: str,
    ) -> None:
        actions = [
            PickerAction(action.key, action.hint, partial(self._run_request_action, action))
            for action in request_actions
        ]
        super().__init__(overlay_stack, scheduler, title, actions, empty_text=empty_text)
        self._connection = connection
        self._list_request = list_request
        self._build_item_row = build_row
        self.start_task(self._fetch_rows())

    def _run_request_action(self, action: _RequestAction[T], value: T) -> None:
        self.start_task(self._fetch_rows(action_request=action.build_request(value)), "Working…")

    async def _fetch_rows(self, action_request: GatewayRequest[Any] | None = None) -> None:
        if action_request:
            await self._connection.send_request(action_request)
        values = await self._connection.send_request(self._list_request)
        self.set_rows([self._build_item_row(value) for value in values])


def build_grant_list(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    view_store: ViewStore,
    get_time: Callable[[], float],
) -> PickerOverlay[GrantInfo]:
    def build_row(grant: GrantInfo) -> PickerRow[GrantInfo]:
        if grant.session is None:
            scope_text = "always"
        elif session_info := view_store.view.sessions.get(grant.session):
            scope_text = f"in {session_labels.format_session_name(session_info)}"
        else:
            scope_text = "in one session"
        age_text = session_labels.format_age(get_time() - grant.created_at)
        trailing_text = join_with_dots(grant.agent, scope_text, age_text)
        return PickerRow(grant, grant.text, trailing_text=trailing_text, id=grant.id)

    actions = [_RequestAction[GrantInfo]("ctrl+d", "revoke", lambda grant: RevokeGrant(grant.id))]
    empty_text = "No standing grants. Answering a confirm for the session, or for always, leaves one here."
    return _RequestPicker(
        overlay_stack, scheduler, connection, "Grants", ListGrants(), build_row, actions, empty_text
    )


def build_access_request_list(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    connection: GatewayConnection,
    get_time: Callable[[], float],
) -> PickerOverlay[ContactInfo]:
    def build_row(contact: ContactInfo) -> PickerRow[ContactInfo]:
        detail = join_with_dots(contact.name, contact.kind, contact.account)
        age_text = session_labels.format_age(get_time() - contact.since)
        return PickerRow(contact, contact.sender, detail, age_text, id=f"{contact.sender} {contact.account}")

    actions: list[_RequestAction[ContactInfo]] = [
        _RequestAction(
            "ctrl+o", "admit as a guest", lambda contact: AdmitContact(contact.sender, contact.account)
        ),
        _RequestAction("ctrl+d", "block", lambda contact: BlockContact(contact.sender, contact.account)),
    ]
    empty_text = "Nobody is waiting. A stranger who writes on a channel gets no reply, and is listed here."
    list_request = ListContacts("waiting")
    return _RequestPicker(
        overlay_stack, scheduler, connection, "Requests", list_request, build_row, actions, empty_text
    )
