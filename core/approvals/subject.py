"""The interface through which confirms and grants use a session."""

from contextlib import AbstractContextManager
from typing import Protocol

from ..policy.session_spec import SessionSpec
from ..protocol.events import ConfirmResolvedEvent
from ..protocol.views import SessionInfo


class ConfirmSubject(Protocol):
    """The session whose request is authorized. `Session` satisfies this structurally."""

    @property
    def info(self) -> SessionInfo: ...

    @property
    def spec(self) -> SessionSpec: ...

    @property
    def is_run(self) -> bool: ...

    async def append_event(self, event: ConfirmResolvedEvent, /) -> None: ...

    def mark_waiting(self) -> AbstractContextManager[None]: ...
