"""Enforcement of a run's budget on the model calls of the run and of its sub-agents."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..errors import MuntinError
from ..storage.database import StorageError
from .cost_estimate import CallEstimate
from .run_budget import RunBudget
from .session import Session
from .turn_result import LimitDeniedError

RUN_BUDGET_SUBJECT = "the run's budget"
RUN_BUDGET_WAIT_STATUS = "near the run's budget, waiting for other calls"

type RequireConfirm = Callable[[Session, str, str], Awaitable[None]]  # with a subject and a reason


def find_budget_owner(session: Session) -> Session | None:
    """Return the outermost run that has a budget and is `session` or one of its ancestors."""
    ancestor = find_budget_owner(session.parent) if session.parent else None
    return ancestor or (session if session.run_budget else None)


@asynccontextmanager
async def reserve_run_budget(
    session: Session, estimate_call: Callable[[], CallEstimate], require_confirm: RequireConfirm
) -> AsyncIterator[None]:
    """Wait until a call of `session` fits in its run's budget, and reserve its cost during the block."""
    if not ((owner := find_budget_owner(session)) and (budget := owner.run_budget)):
        yield
        return
    while True:
        estimate = estimate_call()
        if budget.is_reached(estimate.expected.priced_usd):
            await _request_allowance(session, budget, estimate.expected.priced_usd, require_confirm)
        elif budget.can_reserve(estimate.maximum.priced_usd):
            break
        else:
            with session.mark_reservation_wait(RUN_BUDGET_WAIT_STATUS):
                await budget.wait_for_release()
    with budget.hold_reservation(estimate.maximum.priced_usd):
        yield


async def _request_allowance(
    session: Session, budget: RunBudget, expected_usd: float, require_confirm: RequireConfirm
) -> None:
    """Ask the owner to raise `budget`. The answer applies to every session that is waiting for it."""
    denial_count = budget.denial_count
    with session.mark_waiting():
        async with budget.confirm_lock:
            reason = f"This run has spent ${budget.spent_usd:.2f} of ${budget.amount_usd:.2f}"
            if budget.spent_usd < budget.amount_usd:
                reason += f", and the next call needs about ${expected_usd:.2f}"
            if budget.denial_count > denial_count:
                raise LimitDeniedError(f"Stopped by {RUN_BUDGET_SUBJECT}. {reason}.")
            if not budget.is_reached(expected_usd):
                return
            try:
                await require_confirm(session, RUN_BUDGET_SUBJECT, reason)
            except MuntinError as error:
                budget.denial_count += not isinstance(error, StorageError)
                raise
            budget.raise_allowance(expected_usd)
