"""Creation, loading and deletion of one agent's sessions."""

from collections import deque
from collections.abc import Callable
from copy import replace
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from ..clock import WallClock
from ..event_bus import EventBus
from ..execution.pool import EnvironmentPool
from ..models.catalog import ModelCatalog
from ..policy.session_spec import SessionSpec
from ..protocol.events import ReplyAddress
from ..protocol.pushes import SessionChangedPush, SessionRemovedPush
from ..protocol.session_key import SessionKey
from ..protocol.views import SessionInfo, SessionKind
from ..storage.database import Database
from ..storage.inbox_store import InboxItem, InboxStore
from ..storage.serialization import to_json
from ..storage.session_store import MatchKind, SessionRow, SessionStore
from ..tasks import BackgroundTasks
from .metadata import SessionMetadata
from .session import Session, SpecResolver, TurnController
from .turn_result import TurnResult

MAX_CACHED_CHATS = 8


class SessionManager:
    """Guarantees at most one live `Session` object for each of an agent's stored sessions.

    Sessions are held weakly, apart from the last `MAX_CACHED_CHATS` chats opened. A session stays loaded
    while its worker task, its parent, a child or a caller refers to it. A service that keeps a reference to a
    session, or to its worker, therefore keeps that session's context in memory.
    """

    def __init__(
        self,
        *,
        agent_id: str,
        db: Database,
        clock: WallClock,
        event_bus: EventBus,
        tasks: BackgroundTasks,
        model_catalog: ModelCatalog,
        environments: EnvironmentPool[Session],
        spec_resolver: SpecResolver,
        create_worker: Callable[[Session], TurnController],
    ) -> None:
        self._agent_id = agent_id
        self._db = db
        self._session_store = SessionStore(db)
        self._inbox_store = InboxStore(db)
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        self._model_catalog = model_catalog
        self._environments = environments
        self._spec_resolver = spec_resolver
        self._create_worker = create_worker
        self._loaded_by_key: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._cached_chats: deque[Session] = deque(maxlen=MAX_CACHED_CHATS)

    @property
    def loaded_sessions(self) -> list[Session]:
        return list(self._loaded_by_key.values())

    async def find_session(self, session_key: str) -> Session | None:
        """Return the session with `session_key`, loading it if necessary, or None if it does not exist."""
        if session := self._loaded_by_key.get(session_key):
            return session
        async with self._db.begin_transaction(wait_for_lock=False):
            session = self._loaded_by_key.get(session_key) or await self._load_session(session_key)
        if session:
            await session.refresh_spec()
        return session

    async def open_main_session(self) -> Session:
        return await self.open_chat_session(str(SessionKey.from_main(self._agent_id)), "main", "main")

    async def open_project_session(self, project_directory: Path) -> Session:
        """Return the main-kind session for `project_directory`, creating it if necessary.

        Directories with the same name get separate sessions, distinguished by a numeric suffix.
        """
        project = str(project_directory)
        is_new = not await self._session_store.find_project_session_key(self._agent_id, project)
        async with self._db.begin_transaction(wait_for_lock=is_new):
            if existing_key := await self._session_store.find_project_session_key(self._agent_id, project):
                return await self.open_chat_session(existing_key, "main", project_directory.name)
            name = stem = "-".join(project_directory.name.lower().replace(":", " ").split())
            suffix_number = 1
            while await self.find_session(session_key := str(SessionKey.from_project(self._agent_id, name))):
                suffix_number += 1
                name = f"{stem}-{suffix_number}"
            return await self.open_chat_session(session_key, "main", name, project=project)

    async def open_chat_session(
        self,
        session_key: str,
        kind: SessionKind,
        label: str,
        guest: str | None = None,
        project: str | None = None,
    ) -> Session:
        """Return the chat with `session_key`, or create it from the other arguments.

        `guest` identifies the person to whom the chat belongs, and is None for the owner.
        """
        session = await self.find_session(session_key)
        if session is None:
            async with self._db.begin_transaction():
                info = SessionInfo(
                    session_key, self._agent_id, kind, label, "idle", "", "off", project=project
                )
                session = await self.find_session(session_key) or await self._insert_session(
                    info, SessionMetadata(guest=guest), None
                )
            await session.refresh_spec()
        if session not in self._cached_chats:
            self._cached_chats.append(session)
        return session

    async def create_run_session(
        self,
        session_key: str,
        kind: SessionKind,
        label: str,
        spec: SessionSpec,
        *,
        parent: Session | None = None,
        reply_to: ReplyAddress | None = None,
        job_name: str | None = None,
        untrusted: bool = False,
    ) -> Session:
        """Store a sub-agent or cron run with its frozen `spec`. Enqueue its task in the same transaction."""
        model = self._model_catalog.resolve_model(spec.model)
        inherited_job_name = parent.info.job if parent and parent.agent_id == self._agent_id else None
        info = SessionInfo(
            key=session_key,
            agent=self._agent_id,
            kind=kind,
            label=label,
            state="queued",
            model=spec.model,
            thinking=model.get_effective_thinking_level(spec.thinking),
            parent=parent.key if parent else None,
            job=job_name or inherited_job_name,
            project=spec.project,
            untrusted=untrusted or bool(parent and parent.info.untrusted),
            context_window=model.context_window,
        )
        return await self._insert_session(info, SessionMetadata(guest=spec.guest, reply_to=reply_to), spec)

    async def remove_session(self, session: Session) -> None:
        """Kill `session` and delete it with its transcript. Its usage rows are kept."""
        await session.stop("killed")
        async with session.worker.pause_turns(TurnResult("killed")):
            await self.delete_idle_session(session)

    async def delete_idle_session(self, session: Session) -> None:
        """Delete `session`, which must have no running turn, and discard its environments."""

        def finish_deletion() -> None:
            self._unload_session(session)
            session.inbox.items.clear()
            self._event_bus.publish_push(SessionRemovedPush(session.key))
            self._tasks.start_task(self._environments.discard_session(session))

        async with self._db.begin_transaction():
            if not session.is_removed:  # otherwise a new session may have reused its key
                await self._session_store.delete_session(session.key)
                self._db.on_commit(finish_deletion)

    async def load_unfinished_sessions(self) -> list[Session]:
        """Load the sessions that have inbox items, in the order of their oldest item.

        Pass the result to `SubagentManager.restore_parent_links`, and keep it until the workers have started.
        """
        session_keys = await self._inbox_store.list_unfinished_session_keys()
        return [session for session_key in session_keys if (session := await self.find_session(session_key))]

    async def list_sessions(self) -> list[SessionInfo]:
        """List all sessions, oldest first."""
        return self._merge_live_info(await self._session_store.list_sessions())

    async def list_child_sessions(self, parent_key: str) -> list[SessionInfo]:
        """List the sub-agents of `parent_key` in this box, finished or not, oldest first."""
        return self._merge_live_info(await self._session_store.list_child_sessions(parent_key))

    async def match_sessions(self, reference: str, match_kind: MatchKind) -> list[SessionInfo]:
        """List the sessions that `reference` matches by `match_kind`, oldest first."""
        return self._merge_live_info(
            await self._session_store.match_sessions(self._agent_id, reference, match_kind)
        )

    async def list_overview_sessions(self) -> list[SessionInfo]:
        """List the main session, every unfinished session, and the latest unseen and other sessions."""
        await self.open_main_session()
        return self._merge_live_info(await self._session_store.list_overview_sessions(self._agent_id))

    def _merge_live_info(self, stored_infos: list[SessionInfo]) -> list[SessionInfo]:
        """Return `stored_infos` with each loaded session's current info, which has the transient fields."""
        return [
            session.info if (session := self._loaded_by_key.get(info.key)) else info for info in stored_infos
        ]

    async def _insert_session(
        self, info: SessionInfo, metadata: SessionMetadata, spec: SessionSpec | None
    ) -> Session:
        now = self._clock.get_time()
        info = replace(info, guest=metadata.guest is not None, created_at=now, updated_at=now)
        session = self._build_session(info, metadata, spec, [])
        spec_json = spec.model_dump_json() if spec else None
        async with self._db.begin_transaction():
            await self._session_store.insert_session(SessionRow(info, to_json(metadata), spec_json))
            self._loaded_by_key[info.key] = session
            self._db.on_rollback(lambda: self._unload_session(session))
            self._db.on_commit(lambda: self._event_bus.publish_push(SessionChangedPush(session.info)))
        return session

    async def _load_session(self, session_key: str) -> Session | None:
        row = await self._session_store.find_session(session_key)
        if row is None:
            return None
        session = self._build_session(
            row.info,
            msgspec.json.decode(row.metadata_json, type=SessionMetadata),
            SessionSpec.model_validate_json(row.spec_json) if row.spec_json else None,
            await self._inbox_store.load_items(session_key),
        )
        self._loaded_by_key[session_key] = session
        return session

    def _unload_session(self, session: Session) -> None:
        session.is_removed = True
        self._loaded_by_key.pop(session.key, None)

    def _build_session(
        self,
        info: SessionInfo,
        metadata: SessionMetadata,
        spec: SessionSpec | None,
        inbox_items: list[InboxItem],
    ) -> Session:
        return Session(
            info,
            metadata,
            spec,
            inbox_items,
            db=self._db,
            clock=self._clock,
            event_bus=self._event_bus,
            tasks=self._tasks,
            spec_resolver=self._spec_resolver,
            create_worker=self._create_worker,
        )
