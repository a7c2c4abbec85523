"""Slash commands that change a session, or switch to another one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import replace
from pathlib import Path
from typing import get_args

from ..config.loader import format_suggestion
from ..config.store import ConfigStore
from ..errors import MuntinError, UsageError
from ..execution.mount_validation import validate_project_directory
from ..models.catalog import ModelCatalog
from ..paths import HomePaths, find_repository_root
from ..protocol.events import NoticeEvent, ThinkingLevel
from ..protocol.number_format import format_count
from ..runners.compaction import ContextCompactor
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..sessions.subagents import SubagentManager
from ..sessions.turn_result import TurnResult
from .registry import CommandContext

_THINKING_LEVEL_BY_ARGUMENT: frozendict[str, ThinkingLevel | None] = frozendict(
    {level: level for level in get_args(ThinkingLevel)} | {"on": "medium", "default": None}
)


async def log_notice(session: Session, text: str) -> str:
    """Append `text` to the transcript of `session`, and return it as the command's output."""
    await session.append_event(NoticeEvent(text))
    return text


async def open_project(home: HomePaths, sessions: SessionManager, agent_id: str, raw_path: str) -> Session:
    """Return the session of the project at `raw_path`, which must be absolute and safe to mount."""
    project_directory = Path(raw_path).expanduser()
    if not project_directory.is_absolute():
        raise UsageError(f"The project directory must be an absolute path, not {raw_path}.")
    return await sessions.open_project_session(validate_project_directory(home, project_directory, agent_id))


async def open_repository(
    home: HomePaths, sessions: SessionManager, agent_id: str, directory: str | None
) -> Session:
    """Return the session of the repository around `directory`, or the main one if none can be mounted."""
    root = None
    if directory and (repository_root := find_repository_root(Path(directory))):
        with suppress(MuntinError):
            root = validate_project_directory(home, repository_root, agent_id)
            subdirectory = "/".join(Path(directory).relative_to(repository_root).parts)
    if root is None:
        return await sessions.open_main_session()
    session = await sessions.open_project_session(root)
    if subdirectory != session.metadata.subdirectory:
        session.metadata = replace(session.metadata, subdirectory=subdirectory)
        await session.save_info(updated_at=session.info.updated_at)
    return session


async def handle_model(model_catalog: ModelCatalog, context: CommandContext) -> str:
    session = context.session
    if not context.argument:
        return f"The model is {session.info.model or 'not set'}."
    use_default = context.argument.lower() == "default"
    model_name = None if use_default else model_catalog.resolve_model(context.argument).name
    await session.set_overrides(model=model_name)
    return await log_notice(session, f"The model is now {session.info.model}.")


async def handle_think(context: CommandContext) -> str:
    session = context.session
    if not context.argument:
        return f"Thinking is {session.info.thinking}."
    if context.argument.lower() not in _THINKING_LEVEL_BY_ARGUMENT:
        suggestion = format_suggestion(context.argument, _THINKING_LEVEL_BY_ARGUMENT)
        raise UsageError(f"{context.argument} is not a thinking level. {suggestion}")
    level = _THINKING_LEVEL_BY_ARGUMENT[context.argument.lower()]
    await session.set_overrides(thinking=level)
    notice = f"Thinking is now {session.info.thinking}."
    if level not in (None, session.info.thinking):
        notice += f" {session.info.model} takes no thinking level."
    return await log_notice(session, notice)


async def handle_new(context: CommandContext) -> str:
    session = context.session
    if session.is_run:
        raise MuntinError(f"{session.info.label} is a single run, so its context cannot be reset.")
    async with session.worker.pause_turns(TurnResult("interrupted")):
        await session.reset_context()
    return "The context is empty. The transcript and sub-agents stay."


async def handle_compact(compactor: ContextCompactor, context: CommandContext) -> str:
    session = context.session
    if session.info.state in ("working", "waiting", "queued"):
        raise MuntinError(f"{session.info.label} has a turn in progress. Wait for it, or /stop it first.")
    tokens_before = session.info.context_tokens
    was_compacted = False

    async def run_compaction() -> None:
        nonlocal was_compacted
        await session.refresh_spec()
        was_compacted = await compactor.compact_context(session, context.argument)

    result = await session.worker.run_between_turns(run_compaction())
    if not was_compacted:
        notice = result.reason or "Nothing was compacted, and the context is unchanged."
        return await log_notice(session, notice)
    tokens_after = session.info.context_tokens
    return f"Compacted from {format_count(tokens_before)} to about {format_count(tokens_after)} tokens."


async def handle_stop(context: CommandContext) -> str:
    if context.argument.lower() not in ("", "all"):
        raise UsageError("Use /stop, or /stop all to end its sub-agents too.")
    await context.session.stop("killed" if context.argument else "interrupted")
    if context.session.info.paused:
        return "Paused. A message resumes it, and /stop all ends it."
    if child_count := len(context.session.children):
        return f"Stopped. Sub-agents still at work: {child_count}; /stop all ends them."
    return "Stopped."


async def handle_spawn(subagents: SubagentManager, context: CommandContext) -> str:
    session = context.session
    if not context.argument:
        raise UsageError("The sub-agent's task is missing. Use: /spawn TASK")
    session.counters.reset_counts()
    if not session.worker.is_busy:
        await session.refresh_spec()
    child = await subagents.spawn_subagent(session, context.argument, reply_to=context.address)
    return await log_notice(session, f"Started {child.info.label} ({child.key}).")


async def handle_project(home: HomePaths, sessions: SessionManager, context: CommandContext) -> str | Session:
    if context.argument:
        return await open_project(home, sessions, context.session.agent_id, context.argument)
    project = context.session.info.project
    return f"The project is {project}." if project else "This session has no project. Open one: /project DIR"


async def handle_agent(
    config_store: ConfigStore,
    open_main_session: Callable[[str], Awaitable[Session]],
    context: CommandContext,
) -> str | Session:
    if context.argument:
        return await open_main_session(context.argument)
    return "\n".join(
        f"{'*' if agent_id == context.session.agent_id else ' '} {agent_id}"
        for agent_id in config_store.config.resolved_agents
    )
