"""The limits that every model call is checked against. At a limit, the session waits on a confirm."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from operator import attrgetter

from ..approvals.confirm_service import ConfirmService
from ..clock import WallClock
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..models.catalog import ModelCatalog
from ..models.client import ModelClient
from ..models.conversation import ModelPrompt, ModelReply, ProgressCallback, ProgressKind
from ..models.token_estimate import estimate_tokens
from ..protocol.events import TokenUsage
from ..storage.database import Database, StorageError
from ..storage.session_store import SessionStore
from .cost_estimate import CallEstimate, CostEstimator
from .daily_limits import DailyLimit, list_daily_limits
from .run_budget_gate import find_budget_owner, reserve_run_budget
from .session import Session
from .turn_result import LimitDeniedError
from .usage import UsageStore, format_day

RESERVATION_WAIT_STATUS = "near the daily limit, waiting for other calls"


class BudgetEnforcer:
    """Makes and records all of one agent's model calls, subject to its per-run and daily limits.

    A running call holds a reservation of its maximum cost, so concurrent calls cannot exceed a daily limit
    together. Each check reloads the config, because the previous check may have waited on a confirm.
    """

    def __init__(
        self,
        db: Database,
        config: AgentConfigView,
        clock: WallClock,
        model_catalog: ModelCatalog,
        model_client: ModelClient,
        confirms: ConfirmService,
    ) -> None:
        self._db = db
        self._usage_store = UsageStore(db)
        self._session_store = SessionStore(db)
        self._config_view = config
        self._clock = clock
        self._model_client = model_client
        self._confirms = confirms
        self._estimator = CostEstimator(model_catalog)
        self._reservations: dict[object, tuple[TokenUsage, bool]] = {}  # each with whether it is a guest's
        self._budget_changed = asyncio.Event()
        self._current_day = ""
        self._total_usage = self._guest_usage = TokenUsage()
        # Each of these is indexed by the config key of a daily limit.
        self._allowances: dict[str, float] = {}
        self._confirm_locks: dict[str, asyncio.Lock] = {}
        self._pending_limit_confirms: dict[str, tuple[Session, float]] = {}  # the requester and the limit
        self._denial_counts: Counter[str] = Counter()

    async def request_completion(
        self, session: Session, prompt: ModelPrompt, on_progress: ProgressCallback
    ) -> ModelReply:
        """Send `prompt` once `session` is within every limit. Raise `MuntinError` on a denied confirm.

        The usage of every attempt is added to `session.pending_writes`. After a successful call the caller
        must flush those, so that the usage and the reply are stored in one transaction.
        """
        await self.check_repeated_calls(session)
        await self._check_step_limit(session)
        await self._roll_over_day()
        estimate_call = partial(self._estimator.estimate_call, prompt, session.info.context_tokens)
        async with reserve_run_budget(session, estimate_call, self._require_limit_confirm):
            estimate = await self._wait_for_daily_limits(session, prompt)
            reservation_id = object()
            self._reservations[reservation_id] = estimate.maximum, session.info.guest
            session.counters.steps += 1
            try:
                return await self._call_model(session, prompt, estimate, on_progress)
            except BaseException:
                with suppress(MuntinError):  # the usage stays queued
                    await session.pending_writes.flush()
                raise
            finally:
                del self._reservations[reservation_id]
                self._notify_waiters()

    async def check_repeated_calls(self, session: Session) -> None:
        """Require a confirm if failed calls reach `limits.repeats`, or successful repeats twice that."""
        counters, max_repeats = session.counters, self._config_view.reload_config().limits.repeats
        failure_count = max(counters.failed_in_a_row, *counters.failures.values(), 0)
        if failure_count >= max_repeats:
            await self._require_limit_confirm(
                session,
                "limits.repeats",
                f"The model has repeated calls that failed or were denied {failure_count} times",
            )
            counters.reset_failure_counts()
        if counters.repeat_score >= 2 * max_repeats:
            await self._require_limit_confirm(
                session, "limits.repeats", "The model keeps repeating the same successful calls"
            )
            counters.reset_repeat_score()

    async def withdraw_stale_confirms(self) -> None:
        """Withdraw each confirm about a daily limit whose value in the config has since changed."""
        self._notify_waiters()
        for config_key, (session, amount) in list(self._pending_limit_confirms.items()):
            has_changed = attrgetter(config_key)(self._config_view.config) != amount
            if has_changed and self._pending_limit_confirms.pop(config_key, None):
                await self._confirms.close_session_confirms(session)

    async def _check_step_limit(self, session: Session) -> None:
        counters = session.counters
        if counters.steps >= self._config_view.reload_config().limits.steps:
            await self._require_limit_confirm(
                session, "limits.steps", f"This run has taken {counters.steps} steps"
            )
            counters.steps = 0

    async def _call_model(
        self, session: Session, prompt: ModelPrompt, estimate: CallEstimate, on_progress: ProgressCallback
    ) -> ModelReply:
        """Send `prompt`, and count the usage of each attempt, including one that is cancelled."""
        streamed_chunks: list[str] = []
        is_request_open = True  # false during a retry delay or while a local model loads

        def track_progress(kind: ProgressKind, text: str) -> None:
            nonlocal is_request_open
            is_request_open = kind != "status"
            if kind == "discard":
                streamed_chunks.clear()
            elif kind in ("text", "thinking"):
                streamed_chunks.append(text)
            on_progress(kind, text)

        count_usage = partial(self._count_usage, session)
        try:
            reply = await self._model_client.complete_with_fallbacks(prompt, track_progress, count_usage)
        except asyncio.CancelledError:
            if is_request_open:
                output_tokens = estimate_tokens("".join(streamed_chunks))
                count_usage(
                    prompt.model,
                    self._estimator.price_tokens(prompt.model, estimate.input_tokens, output_tokens),
                )
            raise
        self._estimator.record_actual_usage(prompt.model, estimate, reply.event.usage)
        count_usage(reply.event.model, reply.event.usage)
        return reply

    def _count_usage(self, session: Session, model_name: str, usage: TokenUsage) -> None:
        """Add `usage` to today's totals immediately, and queue its row."""
        day = self._current_day
        self._total_usage += usage
        if session.info.guest:
            self._guest_usage += usage
        if (owner := find_budget_owner(session)) and owner.run_budget:
            owner.run_budget.add_spending(usage.priced_usd)

        async def store_usage() -> None:
            await self._usage_store.insert_usage(day, session.info, model_name, usage)
            await session.save_info(usage=session.info.usage + usage)
            await self._session_store.reset_resume_count(session.key)
            # An ancestor in another box stores its counters with its own next change.
            if owner and owner is not session and owner.agent_id == session.agent_id and not owner.is_removed:
                await owner.save_info()

        session.pending_writes.add_write(store_usage)

    async def _wait_for_daily_limits(self, session: Session, prompt: ModelPrompt) -> CallEstimate:
        """Wait until `prompt` fits in every daily limit. The caller must reserve it before its next await."""
        while True:
            await self._roll_over_day()
            estimate = self._estimator.estimate_call(prompt, session.info.context_tokens)
            limits = await self._load_daily_limits(session, estimate)
            if reached_limit := next((limit for limit in limits if limit.is_reached), None):
                await self._request_allowance(session, reached_limit, estimate)
            elif all(limit.can_reserve(self._sum_reservations(limit), estimate.maximum) for limit in limits):
                return estimate
            else:
                with session.mark_reservation_wait(RESERVATION_WAIT_STATUS):
                    await self._budget_changed.wait()

    def _sum_reservations(self, limit: DailyLimit) -> TokenUsage:
        reserved_usages = (
            usage for usage, is_guest in self._reservations.values() if is_guest or limit.blocks_agent
        )
        return sum(reserved_usages, TokenUsage())

    def _notify_waiters(self) -> None:
        self._budget_changed.set()
        self._budget_changed.clear()

    async def _load_daily_limits(self, session: Session, estimate: CallEstimate) -> list[DailyLimit]:
        config = self._config_view.reload_config()
        await self._roll_over_day()
        spent_by_section = {"limits": self._total_usage}
        if session.info.guest:
            spent_by_section["guests"] = self._guest_usage
        return list_daily_limits(config, spent_by_section, self._allowances, estimate.expected)

    async def _request_allowance(self, session: Session, limit: DailyLimit, estimate: CallEstimate) -> None:
        """Ask the owner to raise `limit` for today. Raise `MuntinError` if that is denied.

        Only one session asks, and the answer applies to all that reach the same limit while it is pending.
        The caller must check the limits again afterwards.
        """
        denial_count, day = self._denial_counts[limit.config_key], self._current_day
        with session.mark_waiting():
            async with self._confirm_locks.setdefault(limit.config_key, asyncio.Lock()):
                if self._denial_counts[limit.config_key] > denial_count:
                    raise LimitDeniedError(f"Stopped: {limit}.")
                limits = await self._load_daily_limits(session, estimate)
                current_limit = next((candidate for candidate in limits if candidate.is_reached), None)
                if (
                    day != self._current_day
                    or not current_limit
                    or (current_limit.config_key, current_limit.amount) != (limit.config_key, limit.amount)
                ):
                    return
                self._pending_limit_confirms[limit.config_key] = session, limit.amount
                try:
                    await self._require_limit_confirm(
                        session,
                        limit.config_key,
                        f"{limit}. Approving allows this call, and then the limit's amount again",
                        blocks_agent=limit.blocks_agent,
                    )
                except StorageError:
                    raise
                except MuntinError:
                    if limit.config_key not in self._pending_limit_confirms:  # the confirm was withdrawn
                        return
                    self._denial_counts[limit.config_key] += 1
                    raise LimitDeniedError(f"Stopped: {limit}.") from None
                finally:
                    self._pending_limit_confirms.pop(limit.config_key, None)
                amount = current_limit.spent + current_limit.expected + max(limit.amount, 1e-9)
                await self._usage_store.save_allowance(day, limit.config_key, amount)
                if day == self._current_day:  # an approval after midnight does not apply to the new day
                    self._allowances[limit.config_key] = amount

    async def _require_limit_confirm(
        self, session: Session, subject: str, reason: str, *, blocks_agent: bool = False
    ) -> None:
        await session.save_info()  # stores the counters, so that the limit still applies after a restart
        if not await self._confirms.request_limit_override(
            session, subject, f"{reason}.", blocks_agent=blocks_agent
        ):
            raise LimitDeniedError(f"Stopped by {subject}. {reason}.")

    async def _roll_over_day(self) -> None:
        """Load today's usage and allowances, if the date has changed since they were last loaded."""
        today = format_day(self._clock.get_time(), self._config_view.config.owner_zone)
        if today == self._current_day:
            return
        async with self._db.begin_transaction(wait_for_lock=False):
            usage_by_guest_flag = dict(await self._usage_store.query_totals("guest", since=today))
            self._allowances = await self._usage_store.load_allowances(today)
            self._estimator.reset_history(await self._usage_store.load_last_output_tokens(today))
            self._current_day = today
            self._total_usage = sum(usage_by_guest_flag.values(), TokenUsage())
            self._guest_usage = usage_by_guest_flag.get("1", TokenUsage())
