"""The `sessions_spawn` and `subagents` tools."""

from typing import Literal

from pydantic import Field

from ..errors import MuntinError
from ..protocol import number_format
from ..protocol.events import ThinkingLevel
from ..protocol.session_key import SessionKey
from ..protocol.views import SessionInfo
from ..sessions.session import Session
from ..sessions.subagents import SubagentManager
from .base import BaseTool, ToolArguments, ToolContext, ToolOutput

_MAX_LISTED_SUBAGENTS = 50


class SpawnArguments(ToolArguments):
    task: str = Field(pattern=r"\S", description="The whole task: it sees none of this chat")
    label: str | None = Field(None, description="A short name")
    model: str | None = Field(None, description="provider/model or alias, if not yours")
    thinking: ThinkingLevel | None = None
    agent: str | None = Field(None, description="Another agent to run it, if allowed")
    timeout: float | None = Field(None, gt=0, description="Seconds")
    cleanup: Literal["keep", "delete"] = "keep"


class SubagentsArguments(ToolArguments):
    action: Literal["list", "steer", "kill"] = "list"
    target: str | None = Field(None, description="Its key or label")
    message: str | None = None


class SpawnTool(BaseTool[SpawnArguments]):
    """Starts a sub-agent, and returns without waiting for its result."""

    name = "sessions_spawn"
    description = "Start a background sub-agent. Its result comes later as a message."
    arguments_model = SpawnArguments

    def __init__(self, subagents: SubagentManager) -> None:
        self._subagents = subagents

    async def run(self, context: ToolContext, arguments: SpawnArguments) -> ToolOutput:
        child = await self._subagents.spawn_subagent(
            context.session,
            arguments.task,
            reply_to=context.session.reply_address,
            label=arguments.label,
            model=arguments.model,
            thinking=arguments.thinking,
            agent_id=arguments.agent,
            timeout_seconds=arguments.timeout,
            cleanup=arguments.cleanup,
        )
        return ToolOutput(f'Started "{child.info.label}" ({child.key}) on {child.spec.model}.')


class SubagentsTool(BaseTool[SubagentsArguments]):
    """Lists, steers and kills the sub-agents of the calling session."""

    name = "subagents"
    description = "List, kill or steer your sub-agents. steer also resumes a finished one. Never poll."
    arguments_model = SubagentsArguments

    def __init__(self, subagents: SubagentManager) -> None:
        self._subagents = subagents

    async def run(self, context: ToolContext, arguments: SubagentsArguments) -> ToolOutput:
        session = context.session
        if arguments.action == "list":
            return ToolOutput(_format_subagent_list(await self._subagents.list_children(session)))
        target = arguments.target or ""
        if arguments.action == "kill":
            child = _resolve_running_child(session, target)
            await child.stop("killed", "Its parent killed it.")
            return ToolOutput(f"Killed {child.key}.")
        if not arguments.message:
            raise MuntinError("The action steer requires a message.")
        child = await self._find_finished_child(session, target) or _resolve_running_child(session, target)
        await self._subagents.steer_subagent(session, child, arguments.message)
        return ToolOutput(f"{child.key} will see it at its next step. Its result comes later as a message.")

    async def _find_finished_child(self, session: Session, target: str) -> Session | None:
        """Return the newest child of `session` that `target` names, unless it names a running child."""
        if any(_matches_target(child.info, target) for child in session.children):
            return None
        for child_info in reversed(await self._subagents.list_children(session)):
            if _matches_target(child_info, target):
                return await self._subagents.find_session(child_info.key)
        return None


def _matches_target(child_info: SessionInfo, target: str) -> bool:
    names = (child_info.key, SessionKey.parse(child_info.key).short_id, child_info.label.lower())
    return target.strip().lower() in names


def _format_subagent_list(children: list[SessionInfo]) -> str:
    lines = [
        f'{child_info.key} "{child_info.label}" {child_info.status_label}, '
        f"{number_format.format_tokens(child_info.usage)}"
        for child_info in children
    ]
    return "\n".join(lines[-_MAX_LISTED_SUBAGENTS:]) or "You have no sub-agents."


def _resolve_running_child(session: Session, target: str) -> Session:
    """Return the only running child of `session` whose key, id or label is `target`."""
    matches = [child for child in session.children if _matches_target(child.info, target)]
    if len(matches) != 1:
        running_children = (
            ", ".join(f'{child.key} "{child.info.label}"' for child in session.children) or "none"
        )
        raise MuntinError(
            f"{target!r} does not name one of your running sub-agents, which are: {running_children}."
        )
    return matches[0]
