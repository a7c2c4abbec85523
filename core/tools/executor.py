"""The steps of every tool call: argument validation, the gate, any confirm, and then the tool."""

import logging
import time
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ..approvals.confirm_service import ConfirmService
from ..config.loader import format_suggestion, format_validation_error
from ..config.store import AgentConfigView
from ..errors import MuntinError, format_internal_error
from ..execution.file_changes import FileChangeTracker
from ..policy.action import ToolAction, ToolRequest
from ..policy.errors import DeniedError, ExpiredError
from ..policy.gate import Permissions, check_tool_access, evaluate_tool_call
from ..protocol.events import ToolCall, ToolEndedEvent, ToolStartedEvent
from ..sessions.session import Session
from ..storage.database import StorageError
from .base import GATEWAY_LOCATION, BaseTool, ToolArguments, ToolContext
from .context_guard import ContextGuard
from .project_files import ProjectFiles
from .registry import ToolRegistry
from .secret_guard import SecretGuard

MAX_ARGUMENT_CHARS = 4_000_000

logger = logging.getLogger(__name__)


class ToolExecutor:
    """Runs the tool calls of one agent's sessions. No tool runs before `confirms` has authorized the call."""

    def __init__(
        self,
        registry: ToolRegistry,
        confirms: ConfirmService,
        config_view: AgentConfigView,
        file_changes: FileChangeTracker,
        context_guard: ContextGuard,
        project_files: ProjectFiles,
        secret_guard: SecretGuard,
    ) -> None:
        self._secret_guard = secret_guard
        self._project_files = project_files
        self._file_changes = file_changes
        self._context_guard = context_guard
        self._registry = registry
        self._confirms = confirms
        self._config_view = config_view

    def prepare_calls(self, session: Session) -> None:
        """Start the background work that the next calls of `session` need, while its model replies."""
        self._file_changes.prefetch_snapshot(session)

    async def execute_call(self, session: Session, tool_call: ToolCall) -> ToolEndedEvent:
        """Authorize and run `tool_call`, and return its result for the caller to log.

        `ExpiredError` propagates and ends the turn. So does a `StorageError` before `ToolStartedEvent` is
        stored, and the resumed turn repeats the call. Any other error becomes a denied or failed result.
        """
        context = ToolContext(session, tool_call.id)
        started_at = None
        try:
            self._apply_current_config(session)
            tool = await self._resolve_tool(session, tool_call.name)
            arguments = _parse_arguments(tool, tool_call.arguments)
            action = await self._authorize_call(context, tool, arguments)
            self._project_files.pin_sections(session, action)
            baseline_scan = self._file_changes.start_baseline_scan(session, action)
            execution_location = await tool.prepare_environment(context, arguments)
            async with session.begin_transaction(wait_for_lock=False):
                await session.append_event(ToolStartedEvent(tool_call.id, execution_location))
                if execution_location not in (GATEWAY_LOCATION, session.info.execution_location):
                    await session.save_info(execution_location=execution_location)
            started_at = time.monotonic()
            async with self._file_changes.track_call(session, tool_call.id, action, baseline_scan):
                result = await self._context_guard.run_call(
                    session, action, lambda: tool.run(context, arguments)
                )
            result = await self._secret_guard.mask_result(session, action, result)
            if action.command is not None:
                session.refresh_branch()
            if result.file_view:
                # The finished call keeps its result, and the next call in that directory delivers the rules.
                with suppress(StorageError):
                    await self._project_files.deliver_nested_rules(session, result.file_view.path)
        except ExpiredError:
            raise
        except StorageError as error:
            if started_at is None:
                raise
            output = f"{error} The call's write was not stored. Make the call again if it is still needed."
            return ToolEndedEvent(tool_call.id, output, "failed", _get_elapsed_seconds(started_at))
        except DeniedError as error:
            return ToolEndedEvent(tool_call.id, str(error), "denied", _get_elapsed_seconds(started_at))
        except MuntinError as error:
            return ToolEndedEvent(tool_call.id, str(error), "failed", _get_elapsed_seconds(started_at))
        except Exception as error:
            logger.exception("The tool %s failed", tool_call.name)
            return ToolEndedEvent(
                tool_call.id, format_internal_error(error), "failed", _get_elapsed_seconds(started_at)
            )
        return ToolEndedEvent(
            tool_call.id,
            result.output,
            "failed" if result.failed else "ok",
            _get_elapsed_seconds(started_at),
            result.diff,
            result.untrusted,
            result.images,
            refusals=result.refusals,
            file_view=result.file_view,
        )

    def _apply_current_config(self, session: Session) -> None:
        self._config_view.reload_config()
        session.spec = session.next_spec

    async def _resolve_tool(self, session: Session, tool_name: str) -> BaseTool[Any]:
        tool = (await self._registry.list_tools(session)).get(tool_name)
        if tool is None:
            available_names = [schema.name for schema in await self._registry.list_schemas(session)]
            raise MuntinError(
                f"There is no tool {tool_name[:80]!r}. {format_suggestion(tool_name[:80], available_names)}"
            )
        decision = check_tool_access(Permissions.from_spec(session.spec, session.info), tool_name)
        if decision.verdict == "deny":
            raise DeniedError(f"Not allowed. {decision.reason}")
        return tool

    async def _authorize_call(
        self, context: ToolContext, tool: BaseTool[Any], arguments: ToolArguments
    ) -> ToolAction:
        """Authorize the call and return its action. Ask again if that changed while a confirm was pending."""
        session = context.session
        provided_arguments = arguments.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        action = await tool.plan_action(context, arguments)
        await self._secret_guard.reject_assigned_masks(session, action)
        while await self._confirms.authorize_call(
            session, ToolRequest(tool.name, action, provided_arguments), context.call_id
        ):
            self._apply_current_config(session)
            confirmed_action, action = action, await tool.plan_action(context, arguments)
            current_decision = evaluate_tool_call(
                Permissions.from_spec(session.spec, session.info),
                ToolRequest(tool.name, action, provided_arguments),
            )
            if action == confirmed_action and current_decision.verdict != "deny":
                break
        return action


def _parse_arguments(tool: BaseTool[Any], arguments_json: str) -> ToolArguments:
    if len(arguments_json) > MAX_ARGUMENT_CHARS:
        raise MuntinError(f"Not run: the arguments are longer than {MAX_ARGUMENT_CHARS:,} characters.")
    try:
        arguments: ToolArguments = tool.arguments_model.model_validate_json(arguments_json.strip() or "{}")
    except ValidationError as error:
        parameter_names = ", ".join(tool.arguments_model.model_fields)
        raise MuntinError(
            f"Not run. {format_validation_error(error)} "
            f"Send one JSON object; {tool.name} takes: {parameter_names}."
        ) from None
    return arguments


def _get_elapsed_seconds(started_at: float | None) -> float:
    return 0.0 if started_at is None else time.monotonic() - started_at
