"""The interface to the running agents that backup and restore require. The gateway implements it."""

from typing import Protocol

from ..boxes.box import Box


class BackupAgent(Protocol):
    """An open agent, of which a backup uses only the box."""

    @property
    def box(self) -> Box: ...


class BackupAgentRegistry(Protocol):
    """Opens and closes agents."""

    async def get_agent(self, agent_name: str, /) -> BackupAgent:
        """Return the agent `agent_name`, opening its box if necessary."""

    async def close_agent(self, agent_id: str, /, *, keep_subagents: bool) -> None:
        """Close the box and the containers of `agent_id`, so that its directory can be replaced."""
