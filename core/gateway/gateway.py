"""The composition root: builds the services that all agents share, and starts and closes them."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from ..boxes.box import Box
from ..channels.contacts import ContactStore
from ..channels.manager import ChannelManager
from ..clock import WallClock
from ..commands.explain_target import ExplainService
from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError
from ..event_bus import EventBus
from ..paths import HomePaths
from ..sessions.subagents import SubagentManager
from ..storage.database import Database
from ..tasks import BackgroundTasks
from .agent_registry import AgentRegistry
from .agent_services import AgentServices, build_agent_services
from .box_warnings import BoxErrors, OrphanedMainWarning
from .file_watcher import watch_directory
from .layout_store import LayoutStore

MAX_LISTED_WARNINGS = 3  # `muntin config check` lists all
_MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")


class Gateway:
    """Owns the gateway-wide services. Only the server holds it; a handler receives individual services."""

    def __init__(self, home: HomePaths, clock: WallClock, db: Database) -> None:
        self.home, self.clock, self.db = home, clock, db
        self.event_bus = EventBus()
        self.tasks = BackgroundTasks()
        self.config_store = ConfigStore(home.config_file)
        self._config_warning = ""
        self.box_errors = BoxErrors(self.event_bus)
        self.orphaned_main_warning = OrphanedMainWarning(home, self.event_bus)
        self.agents = AgentRegistry(
            home,
            self.config_store,
            self.event_bus,
            self.box_errors,
            self.orphaned_main_warning,
            self._build_agent_services,
        )
        self.channels = ChannelManager(db, home, self.config_store, clock, self.event_bus, self.agents)
        self._explain_service = ExplainService(home, self.config_store, self.agents)
        # The services that a request handler can declare as parameters, by annotation.
        self.handler_services: dict[type, object] = {
            HomePaths: home,
            WallClock: clock,
            EventBus: self.event_bus,
            ConfigStore: self.config_store,
            BoxErrors: self.box_errors,
            OrphanedMainWarning: self.orphaned_main_warning,
            AgentRegistry: self.agents,
            ChannelManager: self.channels,
            ContactStore: self.channels.contacts,
            ExplainService: self._explain_service,
            LayoutStore: LayoutStore(db),
        }
        self.config_store.on_change(self._on_config_change)
        self.config_store.on_error_change(self._on_config_error_change)

    @classmethod
    async def open(cls, home: HomePaths, clock: WallClock) -> Self:
        return cls(home, clock, await Database.open(home.database_file, _MIGRATIONS_DIRECTORY))

    async def start(self) -> None:
        """Resume all unfinished work. If the config is invalid, the work resumes once the file is valid."""
        self.agents.delete_abandoned_directories()
        self.tasks.start_task(self._watch_config_file())
        with suppress(MuntinError):
            await self.agents.reconcile_agents()

    async def close(self) -> None:
        await self.channels.close()
        await self.tasks.close()
        await self.agents.close()
        await self.db.close()

    def list_warnings(self) -> list[str]:
        """Return the config and box warnings that accompany every successful response."""
        warnings = [
            self.config_store.error,
            self._config_warning,
            *self.box_errors.messages,
            self.orphaned_main_warning.message,
        ]
        return [warning for warning in warnings if warning]

    def _build_agent_services(self, box: Box) -> AgentServices:
        return build_agent_services(
            box,
            home=self.home,
            clock=self.clock,
            event_bus=self.event_bus,
            config_store=self.config_store,
            channels=self.channels,
            explain_service=self._explain_service,
            get_peer=self._get_subagent_manager,
            open_main_session=self.agents.open_main_session,
        )

    async def _get_subagent_manager(self, agent_id: str) -> SubagentManager:
        return (await self.agents.get_agent(agent_id)).subagents

    def _on_config_change(self, config: MuntinConfig) -> None:
        self._config_warning = "\n".join(config.warnings[:MAX_LISTED_WARNINGS])
        self.event_bus.set_banner("config-warnings", self._config_warning, "warning")
        self.channels.apply_config(config)
        self.tasks.start_task(self.agents.reconcile_agents())

    def _on_config_error_change(self, error: str | None) -> None:
        text = f"{error} The last good config is still in use." if error else ""
        self.event_bus.set_banner("config", text, "error")

    async def _watch_config_file(self) -> None:
        """Apply each edit immediately. Without inotify, an edit is applied at the next `reload_config`."""
        async for path in watch_directory(self.home.config_directory, "written"):
            if path == self.home.config_file:
                with suppress(MuntinError):
                    await self.agents.reconcile_agents()
