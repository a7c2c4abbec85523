"""The result of a turn, before it is stored."""

from typing import NamedTuple

from ..errors import MuntinError
from ..protocol.events import TurnOutcome


class TurnResult(NamedTuple):
    """A turn's outcome, and for any outcome but "ok", the reason that is shown to the user."""

    outcome: TurnOutcome
    reason: str = ""
    is_denied: bool = False  # it failed because the owner denied a confirm at a limit


class LimitDeniedError(MuntinError):
    """The owner refused to let a turn continue past a limit."""
