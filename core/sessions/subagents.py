"""Spawning, steering and killing sub-agents, and delivering each run's result to the parent exactly once."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from copy import replace
from typing import Literal

from ..boxes.box import Box
from ..config.loader import format_suggestion
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..models.catalog import ModelCatalog
from ..policy.session_spec import SessionSpec, build_chat_spec, build_run_spec, copy_model_settings
from ..protocol.events import (
    ReplyAddress,
    SubagentResultEvent,
    ThinkingLevel,
    TurnEndedEvent,
    UserMessageEvent,
)
from ..protocol.session_key import SessionKey
from ..protocol.views import SessionInfo
from ..storage.database import STORAGE_RETRY_SECONDS, StorageError
from ..tasks import BackgroundTasks
from .changed_files import load_changed_files
from .manager import SessionManager
from .metadata import RunStart
from .prompt import build_system_prompt
from .report_store import PendingReport, ReportStore, get_report_id
from .session import Session

MAX_LABEL_CHARS = 40
_INHERITED_MODEL_NAMES = ("", "default", "inherit")


class SubagentManager:
    """Manages the parent-child links of one agent's sessions.

    `get_peer` returns another agent's manager. It is the only path from one box to another, and exists only
    for `subagents.allow_agents`.
    """

    def __init__(
        self,
        *,
        box: Box,
        config: AgentConfigView,
        model_catalog: ModelCatalog,
        sessions: SessionManager,
        tasks: BackgroundTasks,
        get_peer: Callable[[str], Awaitable[SubagentManager]],
    ) -> None:
        self._box = box
        self._config_view = config
        self._model_catalog = model_catalog
        self._sessions = sessions
        self._tasks = tasks
        self._get_peer = get_peer
        self._report_store = ReportStore(box.db)

    async def spawn_subagent(
        self,
        parent: Session,
        task: str,
        *,
        reply_to: ReplyAddress | None,
        label: str | None = None,
        model: str | None = None,
        thinking: ThinkingLevel | None = None,
        agent_id: str | None = None,
        timeout_seconds: float | None = None,
        cleanup: Literal["keep", "delete"] = "keep",
    ) -> Session:
        """Start a sub-agent on `task` with the current spec of `parent`, in the box of `agent_id` if given.

        Raise `MuntinError`, and create nothing, if an override is invalid or a limit is reached.
        """
        limits = self._config_view.config.subagents
        if parent.spec.depth >= limits.max_depth:
            raise MuntinError(f"Sub-agents may nest only {limits.max_depth} deep (subagents.max_depth).")
        target, spec = await self._resolve_child_spec(parent, agent_id)
        spec = target._apply_model_overrides(spec, model, thinking)
        spec = spec.model_copy(update={"timeout": timeout_seconds or limits.timeout, "cleanup": cleanup})
        label = " ".join((label or "").split() or task.split(maxsplit=4)[:4])[:MAX_LABEL_CHARS]
        _count_spawn(parent, limits.max_total)
        return await target._create_child(parent, task, label, spec, reply_to)

    async def list_children(self, parent: Session) -> list[SessionInfo]:
        """List the sub-agents of `parent`, finished or not, in every box that it may use, oldest first."""
        children = {child.key: child.info for child in parent.children}
        for agent_id in {self._box.id, *parent.spec.allow_agents}:
            with suppress(MuntinError):  # the agent is not in the config, or its box cannot be read
                manager = await self._get_manager(agent_id)
                children |= {
                    info.key: info for info in await manager._sessions.list_child_sessions(parent.key)
                }
        return sorted(children.values(), key=lambda info: info.created_at)

    async def find_session(self, session_key: str) -> Session | None:
        """Return the session `session_key` from whichever box has it, or None if it or its box is gone."""
        try:
            manager = await self._get_manager(SessionKey.parse(session_key).agent_id)
            if manager._box.db.fatal_error:
                return None
            return await manager._sessions.find_session(session_key)
        except MuntinError:
            return None

    async def steer_subagent(self, parent: Session, child: Session, message: str) -> None:
        """Enqueue `message` from `parent` in `child`. If `child` has finished, that starts its next run.

        Raise `MuntinError` if the owner has paused `child`, or if a new run would have other permissions
        than a new sub-agent of `parent`.
        """
        target, expected_spec = await self._resolve_child_spec(parent, child.agent_id)
        async with child.begin_transaction():
            if child.info.paused:
                raise MuntinError(f"The owner has paused {child.key}, and only the owner can resume it.")
            if child.info.outcome is not None:
                expected_spec = copy_model_settings(child.spec, expected_spec)
                run_options = {"timeout": child.spec.timeout, "cleanup": child.spec.cleanup}
                if child.spec != expected_spec.model_copy(update=run_options):
                    raise MuntinError(
                        f"The permissions have changed since {child.key} started. Spawn a new sub-agent."
                    )
                _count_spawn(parent, self._config_view.config.subagents.max_total)
                await target.start_next_run(child, parent.reply_address)
            if parent.info.untrusted:
                await child.save_info(untrusted=True)
            await child.enqueue_message(UserMessageEvent(message, sender="parent"))

    async def start_next_run(self, child: Session, reply_to: ReplyAddress | None = None) -> None:
        """Mark the finished `child` as unfinished, and link it to its parent again.

        The parent's answer to the run's result goes to `reply_to`, by default the terminal.
        """
        parent = await self.find_session(child.info.parent) if child.info.parent else None
        async with child.begin_transaction():
            if child.info.outcome is None:
                return
            previous_metadata = child.metadata
            run_start = RunStart(
                previous_metadata.run_start.number + 1,
                await child.event_log.read_cursor(),
                child.working_seconds,
                child.info.usage,
            )
            child.metadata = replace(previous_metadata, reply_to=reply_to, run_start=run_start)
            self._box.db.on_rollback(lambda: setattr(child, "metadata", previous_metadata))
            await child.save_info(outcome=None)
            if parent and child.parent is None:
                child.on_commit(lambda: _attach_child(parent, child))

    async def restore_parent_links(self, sessions: Iterable[Session]) -> None:
        """Link each of `sessions` that has not delivered its result to its parent, after a restart."""
        for child in sessions:
            parent_key = child.info.parent
            is_unlinked = child.info.outcome is None and child.parent is None
            if parent_key and is_unlinked and (parent := await self.find_session(parent_key)):
                _attach_child(parent, child)

    async def kill_cross_agent_subagents(self) -> None:
        """Kill the sub-agents that link this box to another, so that no parent waits on a closed box."""
        unreported_children = {
            child
            for session in self._sessions.loaded_sessions
            for child in (session, *session.children)
            if child.parent
        }
        await kill_subagents(
            filter(is_cross_agent, unreported_children), f"The agent {self._box.id} was removed."
        )

    async def report_result(self, child: Session, turn_ended: TurnEndedEvent) -> None:
        """Send the summary and usage of `child` to its parent. Call it in the transaction that ends `child`.

        For a parent in another box, the result is only stored, and `relay_results` delivers it.
        """
        info, address, run_start = child.info, child.metadata.reply_to, child.metadata.run_start
        summary = "\n\n".join(filter(None, (turn_ended.error, turn_ended.reply))) or "(It said nothing.)"
        result = SubagentResultEvent(
            child.key,
            info.label,
            turn_ended.outcome,
            summary,
            child.working_seconds - run_start.seconds,
            info.usage - run_start.usage,
            info.untrusted or is_cross_agent(child),
            run=run_start.number,
            changed_files=await load_changed_files(child.event_log, run_start.seq),
        )
        if info.parent and is_cross_agent(child):
            await self._report_store.insert_report(PendingReport(info.parent, result, address))
        elif child.parent and not child.parent.is_removed:
            await _deliver_result(child.parent, result, address)
        if child.spec.cleanup == "delete":
            await self._sessions.delete_idle_session(child)

    async def relay_results(self) -> None:
        """Deliver the stored results to parents in other boxes, idempotently. Retry later on an error."""
        try:
            for report in await self._report_store.list_reports():
                if parent := await self.find_session(report.parent_key):
                    await _deliver_result(parent, report.result, report.address)
                    await self._report_store.delete_report(report.result)
        except MuntinError:
            if not self._box.db.fatal_error:
                self._tasks.start_task(self._retry_relay())

    async def _retry_relay(self) -> None:
        await asyncio.sleep(STORAGE_RETRY_SECONDS)
        await self.relay_results()

    async def _get_manager(self, agent_id: str) -> SubagentManager:
        return self if agent_id == self._box.id else await self._get_peer(agent_id)

    async def _resolve_child_spec(
        self, parent: Session, requested_agent_id: str | None
    ) -> tuple[SubagentManager, SessionSpec]:
        """Return the manager of the box in which a child of `parent` runs, and the child's spec there."""
        agent_id = (requested_agent_id or self._box.id).strip().lower()
        if agent_id == self._box.id:
            return self, build_run_spec(parent.spec, self._config_view.config, "subagent")
        if agent_id not in parent.spec.allow_agents:
            suggestion = format_suggestion(agent_id, parent.spec.allow_agents)
            raise MuntinError(f"{agent_id} is not in subagents.allow_agents. {suggestion}")
        peer = await self._get_peer(agent_id)
        return peer, peer._build_cross_agent_spec(parent.spec.depth)

    def _build_cross_agent_spec(self, parent_depth: int) -> SessionSpec:
        """Build, from this agent's own config, the spec of a child whose parent is in another box."""
        config = self._config_view.config
        spec = build_chat_spec(config, "subagent", project=None, guest=None)
        model = spec.model or self._model_catalog.get_default_model()
        spec = spec.model_copy(update={"model": model, "depth": parent_depth, "allow_agents": ()})
        return build_run_spec(spec, config, "subagent")

    def _apply_model_overrides(
        self, spec: SessionSpec, model: str | None, thinking: ThinkingLevel | None
    ) -> SessionSpec:
        """Return `spec` with `model` and `thinking`, validated in this box, and its system prompt."""
        if model and model.strip().lower() in _INHERITED_MODEL_NAMES:
            model = None
        if not (model or spec.model):
            raise MuntinError(f"{self._box.id} has no model yet. Run: muntin setup --agent {self._box.id}")
        resolved_model = self._model_catalog.resolve_model(model or spec.model)
        if thinking and resolved_model.get_effective_thinking_level(thinking) != thinking:
            raise MuntinError(
                f"{resolved_model.name} takes no thinking level. Leave it out, or choose another model."
            )
        return spec.model_copy(
            update={
                "model": resolved_model.name,
                "fallbacks": () if model else spec.fallbacks,
                "thinking": thinking or spec.thinking,
                "system_prompt": build_system_prompt(self._box, "subagent", spec),
            }
        )

    async def _create_child(
        self, parent: Session, task: str, label: str, spec: SessionSpec, reply_to: ReplyAddress | None
    ) -> Session:
        session_key = str(SessionKey.from_subagent(self._box.id, secrets.token_hex(6)))
        async with self._box.db.begin_transaction():
            child = await self._sessions.create_run_session(
                session_key, "subagent", label, spec, parent=parent, reply_to=reply_to
            )
            await child.enqueue_message(UserMessageEvent(task, sender="parent"))
            child.on_commit(lambda: _attach_child(parent, child))
        return child


def is_cross_agent(session: Session) -> bool:
    """Return whether `session` is a sub-agent whose parent is in another box."""
    parent_key = session.info.parent
    return parent_key is not None and SessionKey.parse(parent_key).agent_id != session.agent_id


async def kill_subagents(children: Iterable[Session], reason: str) -> None:
    """Kill `children` concurrently. A `StorageError` in one's box affects neither the rest nor the caller."""

    async def kill_child(child: Session) -> None:
        with suppress(StorageError):
            await child.stop("killed", reason)

    await asyncio.gather(*map(kill_child, children))


async def notify_parent_of_pause(child: Session) -> None:
    """Tell the parent of `child`, in a turn of its own, that the result that it waits for is delayed."""
    if child.parent and not child.parent.is_removed:
        text = (
            f'The owner paused sub-agent "{child.info.label}" ({child.key}) before it finished. '
            "Its result arrives when the owner resumes or kills it. Do not take over its task."
        )
        await child.parent.enqueue_message(UserMessageEvent(text, sender="muntin"), child.metadata.reply_to)


def _count_spawn(parent: Session, max_total: int) -> None:
    """Count one run in the tree of `parent`, or raise `MuntinError` if it has had `max_total` runs."""
    counters = _get_root_session(parent).counters
    if counters.spawns >= max_total:
        raise MuntinError(
            f"This request has spawned {counters.spawns} sub-agents, and subagents.max_total is {max_total}."
        )
    counters.spawns += 1


def _attach_child(parent: Session, child: Session) -> None:
    child.parent = parent
    parent.children.append(child)


def _get_root_session(session: Session) -> Session:
    return _get_root_session(session.parent) if session.parent else session


async def _deliver_result(parent: Session, result: SubagentResultEvent, address: ReplyAddress | None) -> None:
    def detach_child() -> None:
        for child in list(parent.children):
            if (child.key, child.metadata.run_start.number) == (result.child, result.run):
                parent.children.remove(child)
                child.parent = None

    async with parent.begin_transaction():
        parent.on_commit(detach_child)
        await parent.enqueue_message(result, address, idempotency_key=get_report_id(result))
