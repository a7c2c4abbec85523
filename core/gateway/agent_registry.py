"""The agents that are open, kept consistent with the config."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from ..boxes.box import Box
from ..config.store import ConfigStore
from ..errors import MuntinError
from ..event_bus import EventBus
from ..paths import HomePaths, delete_directory
from ..protocol.session_key import SessionKey
from ..sessions.session import Session
from ..storage.database import STORAGE_RETRY_SECONDS, StorageError
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks
from .agent_services import AgentServices
from .box_usage import is_main_in_use
from .box_warnings import BoxErrors, OrphanedMainWarning
from .guest_migration import migrate_guests
from .session_lookup import match_session

logger = logging.getLogger(__name__)


class AgentRegistry:
    """Opens each agent's box on first use, finds agents and sessions by name, and closes removed agents."""

    def __init__(
        self,
        home: HomePaths,
        config_store: ConfigStore,
        event_bus: EventBus,
        box_errors: BoxErrors,
        orphaned_main_warning: OrphanedMainWarning,
        build_services: Callable[[Box], AgentServices],
    ) -> None:
        self._home = home
        self._config_store = config_store
        self._event_bus = event_bus
        self._box_errors = box_errors
        self._orphaned_main_warning = orphaned_main_warning
        self._build_services = build_services
        self._agents: dict[str, AgentServices] = {}
        self._published_agent_ids: list[str] = []  # the default agent and then all, as last sent to clients
        self._open_lock = asyncio.Lock()
        self._migration_lock = asyncio.Lock()
        self._migrated_configs: dict[
            str, object
        ] = {}  # by agent id, the config that its guests are stored under
        self._tasks = BackgroundTasks()
        self._close_task: asyncio.Task[None] | None = None
        self._reopening_agent_ids: set[str] = set()

    async def close(self) -> None:
        await self._tasks.close()
        if self._close_task:
            await asyncio.wait([self._close_task])
        await asyncio.gather(*(agent.close() for agent in self._agents.values()))

    async def get_agent(self, agent_name: str | None = None) -> AgentServices:
        """Return the agent `agent_name`, or the default agent. Its box is created on first use."""
        agent_id = self._config_store.reload_config().resolve_agent_id(agent_name)
        if agent_id not in self._agents and (failures := await self._open_agents([agent_id])):
            raise failures[0]
        return self._agents[agent_id]

    async def list_agents(self, agent_name: str | None = None) -> list[AgentServices]:
        """Return only `agent_name` if it is given, and otherwise every agent whose box is usable."""
        if agent_name is not None:
            return [await self.get_agent(agent_name)]
        roster = self._config_store.reload_config().resolved_agents
        await self._open_agents(roster)
        agents = [self._agents[agent_id] for agent_id in roster if agent_id in self._agents]
        for agent in agents:
            if agent.box.db.fatal_error:
                self._box_errors.set_error(agent.id, agent.box.db.fatal_error)
        return [agent for agent in agents if not agent.box.db.fatal_error]

    async def open_main_session(self, agent_name: str | None = None) -> Session:
        return await (await self.get_agent(agent_name)).sessions.open_main_session()

    async def resolve_session(self, reference: str, agent_id: str | None = None) -> Session:
        """Return the session whose key, label or unique key prefix is `reference`.

        `agent_id` restricts the search to one box. An empty `reference`, or `main`, is the main session.
        """
        reference = reference.strip()
        if reference.lower() in ("", "main"):
            return await self.open_main_session(agent_id)
        session_key = SessionKey.try_parse(reference.lower())
        if session_key is None or agent_id not in (None, session_key.agent_id):
            return await match_session(
                [agent.sessions for agent in await self.list_agents(agent_id)], reference
            )
        sessions = (await self.get_agent(session_key.agent_id)).sessions
        if session_key.is_main:
            return await sessions.open_main_session()
        return await sessions.find_session(reference) or await match_session([sessions], reference)

    async def reconcile_agents(self) -> None:
        """Reload the config, close the agents that it omits, and apply it and the API keys to the others."""
        config = self._config_store.reload_config()
        roster = config.resolved_agents
        for agent_id in self._agents.keys() - roster.keys():
            await self.close_agent(agent_id)
        self._box_errors.retain_errors(roster)
        await self._open_agents(
            [agent_id for agent_id in roster if (self._home.agents_directory / agent_id / "box.db").exists()]
        )
        for agent in list(self._agents.values()):
            try:
                await self._migrate_guests(agent)
            except StorageError:
                if not agent.box.db.fatal_error:
                    agent.tasks.start_task(
                        retry_on_storage_error(agent.box.db, partial(self._migrate_guests, agent))
                    )
            await agent.apply_config()
        if (agent_ids := [config.resolve_agent_id(None), *roster]) != self._published_agent_ids:
            self._published_agent_ids = agent_ids
            self._event_bus.request_resync()
            self._orphaned_main_warning.set_active(await self._is_main_orphaned())

    async def apply_identities(self, agent_id: str) -> None:
        """Store the data of each guest of `agent_id` under their identity in the current config."""
        await self._migrate_guests(await self.get_agent(agent_id))

    async def close_agent(self, agent_id: str, *, keep_subagents: bool = False) -> None:
        """Close the box and the containers of `agent_id`. Its files are kept.

        Sub-agents that link the box to another are killed, unless `keep_subagents` is set.
        """
        if not keep_subagents and (agent := self._agents.get(agent_id)):
            await agent.subagents.kill_cross_agent_subagents()
        async with self._open_lock:
            if agent := self._agents.pop(agent_id, None):
                # Shielded, so that a shutdown during the close leaves no connection or container open.
                self._close_task = asyncio.create_task(agent.close())
                await asyncio.shield(self._close_task)
                self._published_agent_ids = []
                self._migrated_configs.pop(agent_id, None)
                self._box_errors.clear_error(agent_id)

    async def detach_box(self, agent_id: str) -> Path | None:
        """Close `agent_id` and rename its box, so that nothing reopens it. Return the directory to delete."""
        await self.close_agent(agent_id)
        box_directory = self._home.agents_directory / agent_id
        async with self._open_lock:
            if not box_directory.exists():
                return None
            parent_directory = Path(mkdtemp(prefix=".deleting-", dir=self._home.agents_directory))
            box_directory.rename(parent_directory / agent_id)
            return parent_directory

    def delete_abandoned_directories(self) -> None:
        """Start deleting what a crash left of a removal or a restore. Call it before either can start."""
        for pattern in (".deleting-*", ".restoring-*"):
            for directory in self._home.agents_directory.glob(pattern):
                self._tasks.start_task(asyncio.to_thread(delete_directory, directory))

    async def _open_agents(self, agent_ids: Iterable[str]) -> list[MuntinError]:
        """Open the boxes of `agent_ids`, resume their work, and return the errors. One stops no other box.

        After a transient storage error, the open or the resume is retried until it succeeds.
        """
        failures: list[MuntinError] = []

        def record_failure(agent_id: str, error: MuntinError) -> None:
            failures.append(error)
            was_closed = any(
                agent.id == agent_id and agent is not self._agents.get(agent_id) for agent in opened_agents
            )
            if was_closed or agent_id not in self._config_store.config.resolved_agents:
                return  # it was removed or replaced meanwhile, so its box has no error
            logger.error("Agent %s: %s", agent_id, error)
            self._box_errors.set_error(agent_id, str(error))
            if (
                isinstance(error.__cause__, sqlite3.OperationalError)
                and agent_id not in self._reopening_agent_ids
            ):
                self._reopening_agent_ids.add(agent_id)
                self._tasks.start_task(self._retry_open(agent_id, self._agents.get(agent_id)))

        opened_agents: list[AgentServices] = []
        async with self._open_lock:
            for agent_id in agent_ids:
                if agent_id in self._agents:
                    continue
                try:
                    self._agents[agent_id] = await self._open_agent(agent_id)
                except MuntinError as error:
                    record_failure(agent_id, error)
                else:
                    self._box_errors.clear_error(agent_id)
                    opened_agents.append(self._agents[agent_id])
        # A child can be in a different box from its parent, so all are linked before any session resumes.
        pending_resumes: list[tuple[AgentServices, list[Session]]] = []
        for agent in opened_agents:
            try:
                sessions = await agent.sessions.load_unfinished_sessions()
                await agent.subagents.restore_parent_links(sessions)
                pending_resumes.append((agent, sessions))
            except MuntinError as error:
                record_failure(agent.id, error)
        for agent, sessions in pending_resumes:
            try:
                await agent.resume_work(sessions)
            except MuntinError as error:
                record_failure(agent.id, error)
        if opened_agents:  # any box may hold a result for a parent in one that was just opened
            for agent in self._agents.values():
                agent.tasks.start_task(agent.subagents.relay_results())
        return failures

    async def _retry_open(self, agent_id: str, opened_agent: AgentServices | None) -> None:
        """Resume the work of `opened_agent`, or if it is None, open `agent_id`, after a delay."""
        await asyncio.sleep(STORAGE_RETRY_SECONDS)
        self._reopening_agent_ids.discard(agent_id)
        if agent_id not in self._config_store.config.resolved_agents:
            self._box_errors.clear_error(agent_id)
        elif opened_agent is None:
            await self._open_agents([agent_id])
        elif opened_agent is self._agents.get(agent_id):
            opened_agent.tasks.start_task(
                retry_on_storage_error(opened_agent.box.db, partial(self._resume_agent, opened_agent))
            )

    async def _resume_agent(self, agent: AgentServices) -> None:
        sessions = await agent.sessions.load_unfinished_sessions()
        await agent.subagents.restore_parent_links(sessions)
        await agent.resume_work(sessions)
        self._box_errors.clear_error(agent.id)
        logger.info("Agent %s has resumed its work", agent.id)

    async def _migrate_guests(self, agent: AgentServices) -> None:
        async with self._migration_lock:
            config = self._config_store.config
            if self._migrated_configs.get(agent.id) is not config and agent.id in config.resolved_agents:
                banner_text = ""
                try:
                    await migrate_guests(self._home, agent.box, agent.sessions, config, agent.tasks)
                except StorageError:
                    raise
                except MuntinError as error:  # it must not block messages; the next config change retries it
                    banner_text = str(error)
                self._event_bus.set_banner(f"guests:{agent.id}", banner_text, "warning")
                self._migrated_configs[agent.id] = config

    async def _open_agent(self, agent_id: str) -> AgentServices:
        """Open the box of `agent_id` and build its services. If that fails, close the box's database."""
        self._config_store.reload_config().resolve_agent_id(agent_id)  # or a deleted box would be recreated
        box = await Box.open(self._home, agent_id)
        try:
            # This raises if the agent was removed from the config while its box was opening.
            self._config_store.reload_config().resolve_agent_id(agent_id)
            return self._build_services(box)
        except Exception:
            await box.db.close()
            raise

    async def _is_main_orphaned(self) -> bool:
        async with self._open_lock:
            roster = self._config_store.reload_config().resolved_agents
            return "main" not in roster and await is_main_in_use(self._home)
