"""Warnings about boxes. Each appears as a banner, on stderr after a command, and in `muntin doctor`."""

from collections.abc import Collection

from ..event_bus import EventBus
from ..paths import HomePaths

_ORPHANED_MAIN_BANNER_ID = "orphaned-main"


class BoxErrors:
    """The error message of each box that cannot be used."""

    def __init__(self, event_bus: EventBus) -> None:
        self._event_bus = event_bus
        self._message_by_agent_id: dict[str, str] = {}

    @property
    def messages(self) -> list[str]:
        return list(self._message_by_agent_id.values())

    def set_error(self, agent_id: str, message: str) -> None:
        self._message_by_agent_id[agent_id] = message
        self._event_bus.set_banner(f"agent:{agent_id}", message, "error")

    def clear_error(self, agent_id: str) -> None:
        self._message_by_agent_id.pop(agent_id, None)
        self._event_bus.set_banner(f"agent:{agent_id}", "")

    def retain_errors(self, agent_ids: Collection[str]) -> None:
        """Clear the error of every agent that is not in `agent_ids`."""
        for agent_id in self._message_by_agent_id.keys() - agent_ids:
            self.clear_error(agent_id)


class OrphanedMainWarning:
    """Whether the box `main` holds data although the config no longer includes that agent.

    Once the config names an agent, the implicit `main` agent is removed, which is seldom intended.
    """

    def __init__(self, home: HomePaths, event_bus: EventBus) -> None:
        self._box_directory = home.agents_directory / "main"
        self._event_bus = event_bus
        self._is_active = False

    @property
    def message(self) -> str | None:
        if not self._is_active:
            return None
        return (
            f"{self._box_directory} is not in use, since the config names other agents. "
            "Add [agents.main], or move that directory."
        )

    def set_active(self, is_active: bool) -> None:
        self._is_active = is_active
        self._event_bus.set_banner(_ORPHANED_MAIN_BANNER_ID, self.message or "", "warning")

    def clear_if_box_is_missing(self) -> None:
        """Deactivate the warning if the box was moved or deleted, which no config change reports."""
        if self._is_active and not self._box_directory.exists():
            self.set_active(False)
