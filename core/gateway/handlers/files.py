"""Handlers that list file names for completion in the composer."""

import asyncio
import os
from itertools import islice
from pathlib import Path

from ...protocol.files import FindFiles, ListDirectory
from ..agent_registry import AgentRegistry
from .registry import register_handler

MAX_ENTRY_COUNT = 5000


@register_handler
async def handle_list_directory(request: ListDirectory, agents: AgentRegistry) -> list[str]:
    session = await agents.resolve_session(request.session)
    agent = await agents.get_agent(session.agent_id)
    root = Path(session.spec.project or agent.box.workspace)
    return await asyncio.to_thread(_list_entry_names, root, request.directory)


@register_handler
async def handle_find_files(request: FindFiles, agents: AgentRegistry) -> list[str]:
    session = await agents.resolve_session(request.session)
    agent = await agents.get_agent(session.agent_id)
    return await agent.file_indexes.find_files(
        Path(session.spec.project or agent.box.workspace), request.query
    )


def _list_entry_names(root: Path, directory: str) -> list[str]:
    """List `directory`. Return [] if it is missing, or is outside `root` and so unreadable by the session."""
    try:
        path = Path(os.path.realpath(root / directory))
        if not path.is_relative_to(root.resolve()):
            return []
        with os.scandir(path) as entries:
            names = [
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in islice(entries, MAX_ENTRY_COUNT)
            ]
    except OSError, ValueError:
        return []
    return sorted(filter(str.isprintable, names), key=lambda name: (name.startswith("."), name.lower()))
