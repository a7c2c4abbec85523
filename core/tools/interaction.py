"""The `update_plan` and `ask_user` tools."""

from typing import Annotated, Literal

from pydantic import Field, PrivateAttr

from ..approvals.confirm_service import ConfirmService
from ..protocol.views import QUESTION_TOOL_NAME, PlanStep
from .base import BaseTool, ToolArguments, ToolContext, ToolOutput

MAX_PLAN_STEPS = 50
MAX_OPTIONS = 9  # so that one digit selects each


class PlanStepArguments(ToolArguments):
    text: str = Field(pattern=r"\S", max_length=300)
    status: Literal["pending", "in_progress", "done"] = "pending"


class UpdatePlanArguments(ToolArguments):
    steps: tuple[PlanStepArguments, ...] = Field(max_length=MAX_PLAN_STEPS)


class UpdatePlanTool(BaseTool[UpdatePlanArguments]):
    """Replaces the session's stored plan, which its pane displays."""

    name = "update_plan"
    description = "Show the owner your to-do list for a long task. Send all steps each time."
    arguments_model = UpdatePlanArguments

    async def run(self, context: ToolContext, arguments: UpdatePlanArguments) -> ToolOutput:
        plan = tuple(PlanStep(" ".join(step.text.split()), step.status) for step in arguments.steps)
        context.session.pending_writes.add_write(lambda: context.session.save_info(plan=plan))
        done_count = sum(step.status == "done" for step in plan)
        return ToolOutput(f"{done_count} of {len(plan)} steps are done." if plan else "The plan is cleared.")


class AskUserArguments(ToolArguments):
    question: str = Field(pattern=r"\S", max_length=4000)
    options: tuple[Annotated[str, Field(pattern=r"\S", max_length=300)], ...] = Field(
        (), max_length=MAX_OPTIONS
    )
    _result: str = PrivateAttr("")  # kept in memory, so that a storage error cannot discard the answer


class AskUserTool(BaseTool[AskUserArguments]):
    """Puts a question in the confirm queue, and returns the owner's answer."""

    name = QUESTION_TOOL_NAME
    description = "Ask the owner a question that blocks your work."
    arguments_model = AskUserArguments

    def __init__(self, confirms: ConfirmService) -> None:
        self._confirms = confirms

    async def prepare_environment(self, context: ToolContext, arguments: AskUserArguments) -> str:
        # Waiting before `ToolStartedEvent` lets the question and its answer survive a restart.
        arguments._result = await self._request_answer(context, arguments)
        return await super().prepare_environment(context, arguments)

    async def run(self, context: ToolContext, arguments: AskUserArguments) -> ToolOutput:
        return ToolOutput(arguments._result)

    async def _request_answer(self, context: ToolContext, arguments: AskUserArguments) -> str:
        """Return the tool's result. After a restart, the same `context` reads the stored answer."""
        answer = await self._confirms.request_answer(
            context.session, context.call_id, arguments.question, arguments.options
        )
        if answer.choice == "once":
            return f"The owner answered: {answer.note}"
        if answer.choice == "expired":
            return "The owner did not answer in time."
        return f"The owner declined to answer. {answer.note}".strip()
