"""Opening and creation of one agent's box."""

import asyncio
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from ..errors import MuntinError
from ..paths import HomePaths, ensure_private_directory
from ..storage.database import BOX_MIGRATIONS_DIRECTORY, Database
from .context_snapshot import ContextSnapshot
from .credentials import CredentialStore
from .workspace import seed_workspace


@dataclass(frozen=True, slots=True)
class Box:
    """One agent's storage. Code that serves a session receives only the box of that session's agent."""

    id: str
    workspace: Path
    state_directory: Path
    db: Database
    credentials: CredentialStore
    context: ContextSnapshot

    @classmethod
    async def open(cls, home: HomePaths, agent_id: str) -> Self:
        """Open the box of `agent_id`, creating its directories and database if they are missing."""
        box_directory = home.agents_directory / agent_id
        try:
            state_directory = ensure_private_directory(box_directory / "state")
            seed_workspace(box_directory / "workspace")
        except OSError as error:
            raise MuntinError(f"Cannot create {error.filename}: {error.strerror}.") from None
        workspace = box_directory / "workspace"
        context = ContextSnapshot(workspace, state_directory / "context")
        if context.is_pinned:  # the gateway stopped while a command ran, or changes await approval
            await asyncio.to_thread(context.list_changes)
        # Opened last, so that no cancellation or error leaves the connection open.
        db = await Database.open(box_directory / "box.db", BOX_MIGRATIONS_DIRECTORY)
        return cls(agent_id, workspace, state_directory, db, CredentialStore(home, agent_id), context)

    def get_memory_directory(self, guest: str | None) -> Path:
        """Return the notes directory of `guest`, which is never mounted, or the owner's for None."""
        if guest is None:
            return self.workspace
        return self.state_directory / "guests" / sha256(guest.encode()).hexdigest()[:24]
