"""The built-in agent loop: call the model and execute its tool calls until a reply contains none."""

from collections.abc import Sequence
from functools import partial

from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..models.conversation import ContextOverflowError, ModelError, ModelPrompt, ModelReply
from ..protocol.events import AssistantMessageEvent, NoticeEvent, ToolCall, ToolEndedEvent, UserMessageEvent
from ..sessions import history
from ..sessions.budget import BudgetEnforcer
from ..sessions.session import Session
from ..sessions.turn_reply import build_turn_reply, find_reply_error
from ..storage.event_store import ContextEntry
from ..tools.executor import ToolExecutor
from ..tools.project_files import ProjectFiles
from ..tools.registry import ToolRegistry
from .compaction import COMPACTION_THRESHOLD, ContextCompactor, get_context_window
from .oversized_messages import OversizedMessageHandler
from .text_tool_calls import contains_call_markup, find_json_call_name

OUTCOME_UNKNOWN_MESSAGE = (
    "Outcome unknown: muntin stopped while this call ran. It may have taken effect; check first."
)
TRUNCATED_CALL_MESSAGE = (
    "Not run: your reply reached the length limit during this call. Split the work into smaller calls."
)
TEXT_CALL_CORRECTION = UserMessageEvent(
    "Your reply has a tool call written as text, which did not run. Make the call through the tool "
    "interface. If you meant to quote that markup, put it in a code block.",
    sender="muntin",
)
REPEAT_WARNING = UserMessageEvent(
    "You keep repeating the same tool calls. Change your approach, or end your turn and say what you are "
    "waiting for. If this continues, the session pauses until the owner answers.",
    sender="muntin",
)
_MIN_OFFLOADED_TOKENS = 1000  # a smaller message is hardly longer than the excerpt that would replace it


class BuiltinRunner:
    """The `Runner` that uses muntin's own model client and tools. It keeps no state between calls."""

    def __init__(
        self,
        config: AgentConfigView,
        tools: ToolRegistry,
        tool_executor: ToolExecutor,
        budget: BudgetEnforcer,
        compactor: ContextCompactor,
        project_files: ProjectFiles,
        oversized_messages: OversizedMessageHandler,
    ) -> None:
        self._oversized_messages = oversized_messages
        self._project_files = project_files
        self._config_view = config
        self._tools = tools
        self._tool_executor = tool_executor
        self._budget = budget
        self._compactor = compactor

    async def run_turn(self, session: Session) -> None:
        """Alternate tool calls and model steps until the log of `session` ends with a final reply.

        Each step is stored before the next starts, so a second call after a crash resumes the turn.
        """
        await self._project_files.prepare_turn(session)
        can_compact = True
        while True:
            await self._execute_open_calls(session)
            if await self._check_turn_finished(session):
                return
            await session.inbox.claim_items()
            if session.info.guest and not session.spec.guest:
                await session.refresh_spec()  # the system prompt must no longer include the owner's files
            self._config_view.reload_config()
            session.spec = session.next_spec
            self._tool_executor.prepare_calls(session)
            prompt = await self._prepare_prompt(session)
            if can_compact and await self._compactor.needs_compaction(session, prompt):
                # After a failure, the turn compacts again only on an overflow: each attempt is billed.
                try:
                    await self._compactor.compact_context(session)
                except ModelError as error:
                    can_compact = False
                    await session.append_event(NoticeEvent(str(error), "warning"))
                prompt = await self.build_prompt(session)
            await self._run_model_step(session, prompt)

    async def build_prompt(self, session: Session) -> ModelPrompt:
        """Build the next model request from the spec, context and tools of `session`."""
        spec = session.spec
        messages = history.build_messages(
            await session.event_log.load_context(),
            get_context_window(session),
            self._config_view.config.owner_zone,
        )
        schemas = await self._tools.list_schemas(session)
        return ModelPrompt(
            spec.model, spec.thinking, spec.system_prompt, tuple(messages), schemas, spec.fallbacks
        )

    def get_compaction_threshold(self, session: Session) -> int:
        """Return the token count above which the context of `session` is compacted."""
        return self._compactor.get_threshold(session)

    async def _execute_open_calls(self, session: Session) -> None:
        """Log a result for each open tool call. A call that started before a crash is not executed again."""
        context = await session.event_log.load_context()
        for call, has_started in history.list_open_calls(context):
            if has_started:
                tool_ended = ToolEndedEvent(call.id, OUTCOME_UNKNOWN_MESSAGE, "unknown")
            elif _is_truncated_call(context, call):
                tool_ended = ToolEndedEvent(call.id, TRUNCATED_CALL_MESSAGE, "failed")
            else:
                await self._budget.check_repeated_calls(session)
                tool_ended = await self._tool_executor.execute_call(session, call)
            session.counters.record_call(call, tool_ended)
            await session.pending_writes.store_result(partial(session.append_event, tool_ended))

    async def _check_turn_finished(self, session: Session) -> bool:
        """Return whether the log ends with a final reply. Raise `MuntinError` if that reply is unusable.

        If the reply is a tool call written as text, the model is told once, and the turn continues.
        """
        context = await session.event_log.load_context()
        if not (final_reply := history.find_final_reply(context)):
            return False
        if reply_error := find_reply_error(context, final_reply):
            raise MuntinError(reply_error)
        if not final_reply.text.strip() and context[-1].event is final_reply:
            await session.append_event(NoticeEvent("The model's last reply was empty.", "warning"))
        if not await self._is_text_tool_call(session, build_turn_reply(context, "ok", is_run=session.is_run)):
            return True
        if any(entry.event == TEXT_CALL_CORRECTION for entry in history.list_turn_entries(context)):
            raise MuntinError(
                f"{final_reply.model} wrote a tool call as text twice, so the call did not run. "
                "Enable tool call parsing in its server, or choose another model."
            )
        await session.append_event(TEXT_CALL_CORRECTION)
        return False

    async def _is_text_tool_call(self, session: Session, text: str) -> bool:
        if tool_name := find_json_call_name(text):
            return any(schema.name == tool_name for schema in await self._tools.list_schemas(session))
        return contains_call_markup(text)

    async def _warn_about_repeats(self, session: Session) -> None:
        counters = session.counters
        if counters.repeat_score >= self._config_view.config.limits.repeats and not counters.is_repeat_warned:
            await session.append_event(REPEAT_WARNING)
            counters.is_repeat_warned = True

    async def _prepare_prompt(self, session: Session) -> ModelPrompt:
        """Build the next request. Raise `MuntinError` if there is no model, or a message cannot fit."""
        if not session.spec.model:
            raise MuntinError(
                f"{session.agent_id} has no model yet. Run: muntin setup --agent {session.agent_id}"
            )
        if context_window := session.info.context_window:
            cause = f"the context window of {session.spec.model} is {context_window:,}"
            # A larger message would leave no room for the system prompt and the tool results.
            max_tokens = int(COMPACTION_THRESHOLD * context_window)
            while await self._oversized_messages.offload_largest_message(session, max_tokens, cause):
                pass
        await self._warn_about_repeats(session)
        return await self.build_prompt(session)

    async def _run_model_step(self, session: Session, prompt: ModelPrompt) -> None:
        reply = await self._request_completion(session, prompt)

        async def store_reply() -> None:
            await session.append_event(reply.event, reply.native)
            await session.save_info(context_tokens=reply.event.usage.total_tokens)

        await session.pending_writes.store_result(store_reply)

    async def _request_completion(self, session: Session, prompt: ModelPrompt) -> ModelReply:
        """Send `prompt`, and compact and retry after each context overflow.

        The loop terminates because each retry follows a compaction, or a message's move to a file.
        """
        while True:
            try:
                return await self._budget.request_completion(session, prompt, session.report_progress)
            except ContextOverflowError as error:
                session.stream_delta("discard", "")
                if not (
                    await self._try_compact_after_overflow(session)
                    or await self._oversized_messages.offload_largest_message(
                        session, _MIN_OFFLOADED_TOKENS, str(error).rstrip(".")
                    )
                ):
                    raise
                prompt = await self.build_prompt(session)

    async def _try_compact_after_overflow(self, session: Session) -> bool:
        """Compact the context and return whether it changed. A `ModelError` is logged as a warning."""
        try:
            return await self._compactor.compact_context(session, overflowed=True)
        except ModelError as error:
            await session.append_event(NoticeEvent(str(error), "warning"))
            return False


def _is_truncated_call(context: Sequence[ContextEntry], call: ToolCall) -> bool:
    """Return whether the last reply in `context` reached its length limit while it was writing `call`."""
    reply = next(entry.event for entry in reversed(context) if isinstance(entry.event, AssistantMessageEvent))
    return reply.reached_output_limit and reply.calls[-1] == call
