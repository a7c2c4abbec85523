"""Requests about confirms and grants."""

from .events import ConfirmChoice, FrozenStruct
from .views import Confirm
from .wire import GatewayRequest


class ListConfirms(GatewayRequest[list[Confirm]], frozen=True):
    """List pending confirms, oldest first."""

    agent: str | None = None


class AnswerConfirm(GatewayRequest[None], frozen=True):
    """Answer a confirm, once.

    With `grant_option`, "session" or "always" grants that option instead of the call.
    """

    id: str
    choice: ConfirmChoice
    note: str = ""
    grant_option: str | None = None


class GrantInfo(FrozenStruct, frozen=True):
    """A stored grant, as clients display it."""

    id: str
    agent: str
    text: str  # what it allows, and in which execution location
    session: str | None  # None if it is not limited to a session
    created_at: float
    job: str | None = None  # the cron job that it is limited to

    @property
    def scope_label(self) -> str:
        return self.session or (f"job {self.job}" if self.job else "always")


class ListGrants(GatewayRequest[list[GrantInfo]], frozen=True):
    agent: str | None = None


class RevokeGrant(GatewayRequest[None], frozen=True):
    id: str
