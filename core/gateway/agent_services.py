"""Build one agent's services, and fill its tool and command registries."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..approvals.confirm_service import ConfirmService
from ..approvals.grant_store import GrantStore
from ..boxes.box import Box
from ..channels import admission_commands
from ..channels.manager import ChannelManager
from ..channels.outbox import ChannelOutbox
from ..channels.tool import MessageTool
from ..clock import WallClock
from ..commands import report_commands, session_commands
from ..commands.explain_target import ExplainService
from ..commands.init_command import handle_init
from ..commands.note_commands import handle_notes
from ..commands.owner_shell import OwnerShell
from ..commands.process_commands import handle_ps
from ..commands.registry import CommandHandler, CommandRegistry
from ..commands.workspace_banner import WorkspaceBanner
from ..config.store import AgentConfigView, ConfigStore
from ..cron.factory import build_cron_scheduler
from ..cron.scheduler import CronScheduler
from ..cron.slash_commands import handle_cron
from ..cron.tool import CronTool
from ..errors import MuntinError
from ..event_bus import EventBus
from ..execution.file_changes import FileChangeTracker
from ..execution.pool import EnvironmentPool
from ..models.catalog import ModelCatalog
from ..models.client import ModelClient
from ..paths import HomePaths
from ..policy.session_spec import SessionSpec
from ..protocol.views import SessionKind
from ..runners.agent_loop import BuiltinRunner
from ..runners.compaction import ContextCompactor
from ..runners.oversized_messages import OversizedMessageHandler
from ..sessions.budget import BudgetEnforcer
from ..sessions.concurrency_limiter import ConcurrencyLimiter
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..sessions.spec_resolver import ChatSpecResolver
from ..sessions.subagents import SubagentManager
from ..sessions.turn_finalizer import TurnFinalizer
from ..sessions.usage import UsageStore
from ..sessions.worker import SessionWorker
from ..storage.database import StorageError
from ..storage.event_store import EventStore
from ..storage.session_store import SessionStore
from ..tasks import BackgroundTasks
from ..tools.context_guard import ContextGuard
from ..tools.executor import ToolExecutor
from ..tools.file_mutation import EditTool, WriteTool
from ..tools.files import ReadTool
from ..tools.interaction import AskUserTool, UpdatePlanTool
from ..tools.mcp.pool import McpServerPool
from ..tools.memory.index import NoteIndex
from ..tools.memory.note_store import NoteStore
from ..tools.memory.tool import MemorySaveTool, MemorySearchTool
from ..tools.project_files import ProjectFiles
from ..tools.registry import ToolRegistry
from ..tools.secret_guard import SecretGuard
from ..tools.shell import ExecTool, ProcessTool
from ..tools.subagents import SpawnTool, SubagentsTool
from ..tools.web.tool import WebFetchTool, WebSearchTool
from ..tools.web.url_store import PreapprovedUrlStore
from .file_index import FileIndexCache


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class AgentServices:
    """The services of one open agent, and their lifecycle. No service receives this object."""

    id: str
    box: Box
    config: AgentConfigView
    tasks: BackgroundTasks
    model_catalog: ModelCatalog
    model_client: ModelClient
    sessions: SessionManager
    subagents: SubagentManager
    budget: BudgetEnforcer
    confirms: ConfirmService
    grants: GrantStore
    environments: EnvironmentPool[Session]
    mcp_servers: McpServerPool
    tools: ToolRegistry
    commands: CommandRegistry
    cron: CronScheduler
    outbox: ChannelOutbox
    file_indexes: FileIndexCache

    async def resume_work(self, unfinished_sessions: list[Session]) -> None:
        """Resume the deliveries, confirms, turns and jobs that were pending when the agent last closed."""
        await self.outbox.start()
        await self.confirms.start(self.sessions.find_session)
        for session in unfinished_sessions:
            session.worker.ensure_running()
        await self.cron.start()

    async def apply_config(self) -> None:
        """Apply the current config and API keys to MCP servers, idle sessions, environments and limits."""
        if self.tasks.is_closing:
            return
        self.mcp_servers.stop_outdated_servers()
        for session in self.sessions.loaded_sessions:
            if not session.worker.is_busy:
                await session.refresh_spec()
        self.tasks.start_task(self.environments.close_outdated_environments(self._find_next_spec))
        with suppress(MuntinError):
            await self.budget.withdraw_stale_confirms()

    async def close(self) -> None:
        """Stop immediately. Unfinished turns stay in the inbox, and resume when the agent next opens."""
        try:
            await self.tasks.close()
            await self.environments.close()
            await self.model_client.close()
            with suppress(StorageError):
                # Only a crash counts toward a turn's limit of resume attempts.
                await SessionStore(self.box.db).reset_unfinished_resume_counts()
        finally:
            await self.box.db.close()

    async def _find_next_spec(self, session_key: str) -> SessionSpec | None:
        session = await self.sessions.find_session(session_key)
        return session.next_spec if session else None


def build_agent_services(
    box: Box,
    *,
    home: HomePaths,
    clock: WallClock,
    event_bus: EventBus,
    config_store: ConfigStore,
    channels: ChannelManager,
    explain_service: ExplainService,
    get_peer: Callable[[str], Awaitable[SubagentManager]],
    open_main_session: Callable[[str], Awaitable[Session]],
) -> AgentServices:
    """Construct the services of the agent in `box`, without starting any.

    `get_peer` is a turn's only access to another box, and serves only `subagents.allow_agents`.
    `explain_service` and `open_main_session` are passed only to the owner's slash commands.
    """
    db = box.db
    config = AgentConfigView(config_store, box.id)
    tasks = BackgroundTasks()
    session_store, event_store = SessionStore(db), EventStore(db)
    model_catalog = ModelCatalog(home, box.id, box.credentials)
    model_client = ModelClient(model_catalog, box.credentials, clock)
    grants = GrantStore(db, box.id, clock)
    confirms = ConfirmService(db, grants, clock, event_bus, tasks)
    environments = EnvironmentPool[Session](
        home,
        box,
        config,
        tasks,
        session_store,
        authorize_host=confirms.authorize_host,
        request_confirm=confirms.request_confirm,
        load_grants=grants.load_active_grants,
    )

    def create_worker(session: Session) -> SessionWorker:
        # `runner` and `finalizer` depend on `sessions`, so they are assigned below, before the first call.
        return SessionWorker(
            session,
            runner=runner,
            finalizer=finalizer,
            limiters=limiters,
            session_store=session_store,
            confirms=confirms,
            environments=environments,
            clock=clock,
            tasks=tasks,
        )

    sessions = SessionManager(
        agent_id=box.id,
        db=db,
        clock=clock,
        event_bus=event_bus,
        tasks=tasks,
        model_catalog=model_catalog,
        environments=environments,
        spec_resolver=ChatSpecResolver(
            box=box, config=config, model_catalog=model_catalog, event_bus=event_bus
        ),
        create_worker=create_worker,
    )
    subagents = SubagentManager(
        box=box,
        config=config,
        model_catalog=model_catalog,
        sessions=sessions,
        tasks=tasks,
        get_peer=get_peer,
    )
    budget = BudgetEnforcer(
        db=db,
        config=config,
        clock=clock,
        model_catalog=model_catalog,
        model_client=model_client,
        confirms=confirms,
    )
    outbox = ChannelOutbox(db, sessions, channels, clock, tasks)
    cron = build_cron_scheduler(
        box=box,
        config=config,
        clock=clock,
        event_bus=event_bus,
        tasks=tasks,
        sessions=sessions,
        grants=grants,
        environments=environments,
        model_catalog=model_catalog,
        model_client=model_client,
        outbox=outbox,
        recipients=channels.recipients,
        contacts=channels.contacts,
    )

    mcp_servers = McpServerPool(box, config, environments, clock, event_bus, tasks)
    notes = NoteStore(box, config, clock)
    workspace_banner = WorkspaceBanner(box, event_bus, tasks)
    context_guard = ContextGuard(box, environments, confirms, tasks, workspace_banner.schedule_update)
    preapproved_urls = PreapprovedUrlStore(db)
    tools = ToolRegistry(
        # Schemas are sent to the model in this order. Changing it invalidates the providers' prompt caches.
        [
            ReadTool(environments),
            WriteTool(environments),
            EditTool(environments),
            ExecTool(environments, tasks),
            ProcessTool(environments),
            SpawnTool(subagents),
            SubagentsTool(subagents),
            MemorySearchTool(NoteIndex(box)),
            MemorySaveTool(notes),
            WebSearchTool(box, config, preapproved_urls),
            WebFetchTool(config, confirms, preapproved_urls),
            CronTool(cron, event_store),
            MessageTool(box.id, channels.recipients, outbox),
            UpdatePlanTool(),
            AskUserTool(confirms),
        ],
        mcp_servers,
    )

    compactor = ContextCompactor(
        config=config,
        budget=budget,
        tools=tools,
        notes=notes,
        on_compacted=confirms.close_session_confirms,
    )
    file_changes = FileChangeTracker(box.workspace, tasks)
    project_files = ProjectFiles(box, confirms)
    runner = BuiltinRunner(
        project_files=project_files,
        config=config,
        tools=tools,
        tool_executor=ToolExecutor(
            tools, confirms, config, file_changes, context_guard, project_files, SecretGuard(box)
        ),
        budget=budget,
        compactor=compactor,
        oversized_messages=OversizedMessageHandler(home, box),
    )
    finalizer = TurnFinalizer(
        db=db,
        subagents=subagents,
        confirms=confirms,
        environments=environments,
        file_changes=file_changes,
        # The hooks run in this order, inside the transaction that ends a turn.
        turn_end_hooks=[
            cron.on_turn_end,
            outbox.on_turn_end,
            workspace_banner.on_turn_end,
        ],
    )
    limiters: dict[SessionKind, ConcurrencyLimiter] = {
        "subagent": ConcurrencyLimiter(lambda: config.config.subagents.max_concurrent),
        "cron": ConcurrencyLimiter(lambda: config.config.cron.max_concurrent),
    }

    commands = CommandRegistry(
        box,
        mcp_servers.find_prompt_message,
        OwnerShell(environments, tasks, context_guard, project_files, file_changes),
    )
    command_handlers: dict[str, CommandHandler] = {
        "model": partial(session_commands.handle_model, model_catalog),
        "think": session_commands.handle_think,
        "new": session_commands.handle_new,
        "compact": partial(session_commands.handle_compact, compactor),
        "stop": session_commands.handle_stop,
        "spawn": partial(session_commands.handle_spawn, subagents),
        "project": partial(session_commands.handle_project, home, sessions),
        "agent": partial(session_commands.handle_agent, config_store, open_main_session),
        "sessions": partial(report_commands.handle_sessions, sessions),
        "ps": handle_ps,
        "cron": partial(handle_cron, cron),
        "usage": partial(report_commands.handle_usage, UsageStore(db), config, clock),
        "status": partial(report_commands.handle_status, box.workspace),
        "init": handle_init,
        "context": partial(report_commands.handle_context, runner),
        "requests": partial(admission_commands.handle_requests, channels.contacts),
        "admit": partial(admission_commands.handle_admit, channels.contacts),
        "block": partial(admission_commands.handle_block, channels.contacts),
        "explain": partial(report_commands.handle_explain, explain_service),
        "grants": partial(report_commands.handle_grants, grants),
        "help": partial(report_commands.handle_help, commands, box, mcp_servers),
        "notes": partial(handle_notes, box, workspace_banner.schedule_update),
        "skills": partial(report_commands.handle_skills, box),
        "export": report_commands.handle_export,
        "theme": report_commands.reject_tui_only_command,
        "detach": report_commands.reject_tui_only_command,
    }
    for name, handler in command_handlers.items():
        commands.register_command(name, handler)

    return AgentServices(
        id=box.id,
        box=box,
        config=config,
        tasks=tasks,
        model_catalog=model_catalog,
        model_client=model_client,
        sessions=sessions,
        subagents=subagents,
        budget=budget,
        confirms=confirms,
        grants=grants,
        environments=environments,
        mcp_servers=mcp_servers,
        tools=tools,
        commands=commands,
        cron=cron,
        outbox=outbox,
        file_indexes=FileIndexCache(tasks),
    )
