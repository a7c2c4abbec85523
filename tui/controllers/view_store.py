"""The holder of the current `ViewState`."""

from collections.abc import Callable

from ..state.view_state import ViewState
from .scheduler import UiScheduler

type ViewListener = Callable[[ViewState, bool], None]
"""Receives the new view, and whether the user caused the change."""


class ViewStore:
    """Holds the current view. Each change notifies the listeners, in order, and schedules a render."""

    def __init__(self, scheduler: UiScheduler) -> None:
        self._scheduler = scheduler
        self._view = ViewState()
        self._listeners: list[ViewListener] = []

    @property
    def view(self) -> ViewState:
        return self._view

    def add_listener(self, listener: ViewListener) -> None:
        self._listeners.append(listener)

    def set_view(self, view: ViewState, *, by_user: bool = True) -> None:
        """Replace the view. Unless `by_user`, defer the render, so that a burst of pushes renders once."""
        self._view = view
        for listener in self._listeners:
            listener(view, by_user)
        if by_user:
            self._scheduler.schedule_render()
        else:
            self._scheduler.schedule_deferred_render()
