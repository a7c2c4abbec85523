"""The interface between the session worker and the code that drives a turn."""

from typing import Protocol

from .session import Session


class Runner(Protocol):
    """Produces a session's replies. The worker handles concurrency, timeouts and the end of the turn."""

    async def run_turn(self, session: Session) -> None:
        """Answer the claimed inbox items of `session`, and return once the final reply is in its log.

        Store each step before the next starts, so that a call after a crash resumes the turn. Return at once
        if the log already ends with a final reply. Raising `MuntinError` fails the turn, except that
        `StorageError` makes the worker call again. A stop or a timeout cancels the call.
        """
