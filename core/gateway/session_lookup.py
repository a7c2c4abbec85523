"""Match a session reference that a user typed against the sessions of several boxes."""

from collections.abc import Sequence

from ..errors import MuntinError
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.session_store import MATCH_KINDS

_MAX_LISTED_MATCHES = 5


async def match_session(session_managers: Sequence[SessionManager], reference: str) -> Session:
    """Return the session whose key, label or key prefix is `reference`, with or without `agent:<id>:`.

    The most exact kind of match decides. Raise `MuntinError` if it is ambiguous, or if nothing matches.
    """
    for match_kind in MATCH_KINDS:
        matches = [
            (sessions, info)
            for sessions in session_managers
            for info in await sessions.match_sessions(reference, match_kind)
        ]
        if not matches:
            continue
        # The runs of one job share a label, and count as one match: the newest.
        if len({(info.agent, info.label if info.kind == "cron" else info.key) for _, info in matches}) > 1:
            session_keys = ", ".join(info.key for _, info in matches[-_MAX_LISTED_MATCHES:])
            raise MuntinError(
                f"{reference} could mean {len(matches)} sessions, such as {session_keys}. Give the key."
            )
        sessions, info = matches[-1]
        if session := await sessions.find_session(info.key):
            return session
    raise MuntinError(f"There is no session {reference}. Run: muntin sessions list")
