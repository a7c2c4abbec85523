"""The interface through which execution environments use a session."""

from typing import Any, Literal, Protocol

from ..policy.session_spec import SessionSpec
from ..protocol.events import NoticeEvent
from ..protocol.views import SessionInfo


class OwnerMetadata(Protocol):
    """The part of a session's metadata that selects its scratch directory."""

    @property
    def guest(self) -> str | None: ...


class EnvironmentOwner(Protocol):
    """The session for which an environment runs. `Session` satisfies this structurally."""

    @property
    def info(self) -> SessionInfo: ...

    @property
    def metadata(self) -> OwnerMetadata: ...

    @property
    def spec(self) -> SessionSpec: ...

    @property
    def is_run(self) -> bool: ...

    def update_transient_info(self, **fields: Any) -> None: ...

    async def append_event(self, event: NoticeEvent, /) -> None: ...

    async def stop(self, outcome: Literal["failed"], reason: str, /) -> None: ...


class RequestConfirm[OwnerT](Protocol):
    """`ConfirmService.request_confirm`."""

    async def __call__(
        self, session: OwnerT, tool_name: str, subject: str, reason: str, /, *, details: str = ""
    ) -> bool: ...
