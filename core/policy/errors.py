"""The errors that report a refused authorization."""

from ..errors import MuntinError


class DeniedError(MuntinError):
    """The gate or the owner denied a request. The message is sent to the model."""


class ExpiredError(MuntinError):
    """The confirm of a sub-agent or cron run expired without an answer, which ends the run."""


class UnansweredError(DeniedError):
    """A confirm was withdrawn, or expired in a chat, so the denial is not the owner's decision."""
