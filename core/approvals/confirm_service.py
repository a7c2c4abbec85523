"""One agent's confirms: stored questions with a deadline, each answered at most once."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ..clock import WallClock
from ..event_bus import EventBus
from ..policy.action import ToolAction, ToolRequest
from ..policy.errors import DeniedError, ExpiredError, UnansweredError
from ..policy.gate import NETWORK_TOOL_NAME, Permissions, PolicyDecision, evaluate_tool_call
from ..protocol.events import ConfirmChoice, ConfirmResolvedEvent
from ..protocol.pushes import ConfirmClosedPush, ConfirmOpenedPush
from ..protocol.views import QUESTION_TOOL_NAME, Confirm
from ..storage.database import Database, StorageError
from ..tasks import BackgroundTasks
from .confirm_request import (
    ConfirmRecord,
    build_call_environment,
    build_confirm_record,
    build_question_record,
    truncate_subject,
)
from .confirm_store import ConfirmStore
from .grant_store import GrantStore
from .subject import ConfirmSubject


@dataclass(slots=True)
class _PendingConfirm:
    """The in-memory state of a stored confirm."""

    record: ConfirmRecord
    session: ConfirmSubject
    resolution: ConfirmResolvedEvent | None = None
    tool_request: ToolRequest | None = None  # set if a new grant can resolve the confirm
    expiry_task: asyncio.Task[None] | None = None
    resolved: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def confirm(self) -> Confirm:
        return self.record.confirm


class ConfirmService:
    """Applies the gate to one agent's requests, and blocks those that need the owner's answer."""

    def __init__(
        self, db: Database, grants: GrantStore, clock: WallClock, event_bus: EventBus, tasks: BackgroundTasks
    ) -> None:
        self._db = db
        self._store = ConfirmStore(db)
        self._grants = grants
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        self._confirms_by_id: dict[str, _PendingConfirm] = {}

    async def start(self, find_session: Callable[[str], Awaitable[ConfirmSubject | None]]) -> None:
        """Restore the stored confirms, with their ids and deadlines. `find_session` takes a session key."""
        # The connection that requested a host did not survive the restart.
        await self._store.delete_tool_confirms(NETWORK_TOOL_NAME)
        for record, resolution in await self._store.load_confirms():
            session = await find_session(record.confirm.session)
            if session and record.confirm.id not in self._confirms_by_id:  # a failed start is retried
                self._open_confirm(_PendingConfirm(record, session, resolution))

    def list_pending_confirms(self) -> list[Confirm]:
        """Return the unanswered confirms, oldest first."""
        return [pending.confirm for pending in self._confirms_by_id.values() if pending.resolution is None]

    async def authorize_call(
        self, session: ConfirmSubject, tool_request: ToolRequest, call_id: str | None = None
    ) -> bool:
        """Authorize `tool_request` for `session`, and block on a confirm if the policy requires one.

        Return True if a confirm was required. Raise `DeniedError` on denial, or `ExpiredError` if the confirm
        of a sub-agent or cron run expires.
        """
        decision = evaluate_tool_call(Permissions.from_spec(session.spec, session.info), tool_request)
        if decision.verdict == "ask":
            # One transaction, so that a concurrent grant is either read here or resolves the new confirm.
            async with self._db.begin_transaction():
                decision = await self._evaluate_policy(session, tool_request)
                if decision.verdict == "ask":
                    record = build_confirm_record(
                        session.info,
                        tool_request,
                        decision,
                        call_id,
                        self._clock.get_time(),
                        environment=build_call_environment(tool_request.action, session.spec),
                    )
                    pending = await self._get_or_create_confirm(session, record)
                    pending.tool_request = tool_request
                elif grant := decision.matched_grant:
                    subject = truncate_subject(tool_request.action.subject)
                    await session.append_event(ConfirmResolvedEvent(call_id, subject, "granted", grant.text))
        if decision.verdict == "ask":
            _require_approval(await self._wait_for_resolution(pending), session)
            return True
        if call_id and tool_request.tool_name != QUESTION_TOOL_NAME:  # a restored question is not stale
            await self._delete_confirms(
                [stale for stale in self._list_session_confirms(session) if stale.confirm.call == call_id]
            )
        if decision.verdict == "deny":
            raise DeniedError(f"Not allowed. {decision.reason}")
        return False

    async def authorize_host(
        self, session: ConfirmSubject, host: str, details: str, private_address: str = ""
    ) -> None:
        """Return once `sandbox.network`, a grant or the owner allows `host`. Raise as `authorize_call`."""
        subject = (
            f"reach {host} at the private address {private_address}" if private_address else f"reach {host}"
        )
        action = ToolAction(subject, details=details, host=host, private_address=private_address)
        await self.authorize_call(session, ToolRequest(NETWORK_TOOL_NAME, action, {"host": host}))

    async def request_confirm(
        self,
        session: ConfirmSubject,
        tool_name: str,
        subject: str,
        reason: str,
        *,
        blocks_agent: bool = False,
        details: str = "",
    ) -> bool:
        """Block on a confirm that no grant can resolve, and return True if the owner approves it.

        `details` is shown under `subject`. `blocks_agent` tells clients that every session of the agent
        waits for the answer. Raise `ExpiredError` if the confirm of a sub-agent or cron run expires.
        """
        async with self._db.begin_transaction():
            record = build_confirm_record(
                session.info,
                ToolRequest(tool_name, ToolAction(subject, details=details)),
                PolicyDecision("ask", reason),
                call_id=None,
                now=self._clock.get_time(),
                blocks_agent=blocks_agent,
            )
            pending = await self._get_or_create_confirm(session, record)
        try:
            _require_approval(await self._wait_for_resolution(pending), session)
        except DeniedError:
            return False
        return True

    async def request_answer(
        self, session: ConfirmSubject, call_id: str, question: str, options: tuple[str, ...]
    ) -> ConfirmResolvedEvent:
        """Block until the owner answers or declines `question`, or it expires. The answer is the note."""
        async with self._db.begin_transaction():
            record = build_question_record(session.info, call_id, question, options, self._clock.get_time())
            pending = await self._get_or_create_confirm(session, record)
        if resolution := await self._wait_for_resolution(pending):
            return resolution
        raise DeniedError("The question was withdrawn.")

    async def request_limit_override(
        self, session: ConfirmSubject, limit_description: str, reason: str, *, blocks_agent: bool = False
    ) -> bool:
        """Ask whether `session` may exceed the limit `limit_description`. See `request_confirm`."""
        return await self.request_confirm(
            session, "budget", f"go on past {limit_description}", reason, blocks_agent=blocks_agent
        )

    async def answer_confirm(
        self, confirm_id: str, choice: ConfirmChoice, note: str = "", grant_option: str | None = None
    ) -> bool:
        """Store `choice` and any grant that it creates. Return False if `confirm_id` is not pending here."""
        if confirm_id not in self._confirms_by_id:  # another agent's confirm must not wait for this database
            return False
        async with self._db.begin_transaction():
            pending = self._confirms_by_id.get(confirm_id)
            if pending is None or pending.resolution or self._clock.get_time() >= pending.confirm.deadline:
                return False
            grant = pending.record.resolve_grant(choice, grant_option)
            note = pending.record.resolve_note(choice, note)
            if grant and grant_option and not note:
                note = grant.text
            await self._resolve_confirm(
                pending, ConfirmResolvedEvent(pending.confirm.call, pending.record.subject, choice, note)
            )
            if grant:
                await self._grants.save_grant(grant, pending.session, always=choice == "always")
                await self._resolve_covered_confirms(excluded_confirm=pending)
        return True

    async def close_session_confirms(self, session: ConfirmSubject) -> None:
        """Delete the confirms of `session` and their answers.

        Host confirms remain, because the background command that needs one can outlive the turn.
        """
        confirms = self._list_session_confirms(session)
        await self._delete_confirms(
            [pending for pending in confirms if pending.confirm.tool != NETWORK_TOOL_NAME]
        )

    async def _evaluate_policy(self, session: ConfirmSubject, tool_request: ToolRequest) -> PolicyDecision:
        permissions = Permissions.from_spec(session.spec, session.info)
        return evaluate_tool_call(permissions, tool_request, await self._grants.load_active_grants(session))

    async def _resolve_covered_confirms(self, excluded_confirm: _PendingConfirm) -> None:
        """Resolve each pending confirm that a grant now covers, except `excluded_confirm`."""
        for pending in list(self._confirms_by_id.values()):
            if pending is excluded_confirm or pending.resolution or not pending.tool_request:
                continue
            decision = await self._evaluate_policy(pending.session, pending.tool_request)
            if grant := decision.matched_grant:
                await self._resolve_confirm(
                    pending,
                    ConfirmResolvedEvent(pending.confirm.call, pending.record.subject, "granted", grant.text),
                )

    async def _get_or_create_confirm(self, session: ConfirmSubject, record: ConfirmRecord) -> _PendingConfirm:
        """Return the restored confirm that has the request digest of `record`, or else store `record`."""
        call_id = record.confirm.call
        for pending in self._list_session_confirms(session):
            if pending.record.request_digest == record.request_digest:
                return pending
            if call_id and pending.confirm.call == call_id:
                await self._delete_confirms([pending])
        await self._store.insert_confirm(record)
        new_confirm = _PendingConfirm(record, session)
        self._db.on_commit(lambda: self._open_confirm(new_confirm))
        return new_confirm

    async def _wait_for_resolution(self, pending: _PendingConfirm) -> ConfirmResolvedEvent | None:
        """Wait for the resolution of `pending` and return it, or None if the confirm was withdrawn."""
        try:
            if pending.resolution is None:
                with pending.session.mark_waiting():
                    await pending.resolved.wait()
        finally:
            # A tool call's answer is stored until the turn ends, in case of a crash before the call starts.
            if not self._tasks.is_closing and (pending.resolution is None or pending.confirm.call is None):
                await self._delete_confirms([pending])
        return pending.resolution

    def _open_confirm(self, pending: _PendingConfirm) -> None:
        self._confirms_by_id[pending.confirm.id] = pending
        if pending.resolution is None:
            pending.expiry_task = self._tasks.start_task(self._expire_at_deadline(pending))
            self._event_bus.publish_push(ConfirmOpenedPush(pending.confirm))

    def _close_confirm(self, pending: _PendingConfirm, resolution: ConfirmResolvedEvent | None) -> None:
        if pending.expiry_task:
            pending.expiry_task.cancel()
            pending.expiry_task, pending.resolution = None, resolution
            pending.resolved.set()
            self._event_bus.publish_push(ConfirmClosedPush(pending.confirm.id))

    async def _expire_at_deadline(self, pending: _PendingConfirm) -> None:
        await self._clock.sleep_until(pending.confirm.deadline)
        expiry_event = ConfirmResolvedEvent(pending.confirm.call, pending.record.subject, "expired")
        try:
            async with self._db.begin_transaction():
                await self._resolve_confirm(pending, expiry_event)
        except StorageError:  # the stored deadline already implies the expiry
            self._close_confirm(pending, expiry_event)

    async def _resolve_confirm(self, pending: _PendingConfirm, resolution: ConfirmResolvedEvent) -> None:
        await self._store.save_resolution(pending.confirm.id, resolution)
        await pending.session.append_event(resolution)
        self._db.on_commit(lambda: self._close_confirm(pending, resolution))

    async def _delete_confirms(self, confirms: list[_PendingConfirm]) -> None:
        def remove_from_memory() -> None:
            for pending in confirms:
                self._close_confirm(pending, None)
                self._confirms_by_id.pop(pending.confirm.id, None)

        if confirms:
            async with self._db.begin_transaction():
                await self._store.delete_confirms([pending.confirm.id for pending in confirms])
                self._db.on_commit(remove_from_memory)

    def _list_session_confirms(self, session: ConfirmSubject) -> list[_PendingConfirm]:
        return [
            pending
            for pending in self._confirms_by_id.values()
            if pending.confirm.session == session.info.key
        ]


def _require_approval(resolution: ConfirmResolvedEvent | None, session: ConfirmSubject) -> None:
    """Raise `DeniedError` or `ExpiredError` unless `resolution` approves the request."""
    if resolution is None:
        raise UnansweredError("The confirm was withdrawn.")
    if resolution.choice == "expired":
        error_type = ExpiredError if session.is_run else UnansweredError
        raise error_type(f"A confirm expired with no answer, so this was not done: {resolution.subject}")
    if resolution.choice == "deny":
        if resolution.note:
            raise DeniedError(f"The owner denied this: {resolution.note}")
        raise DeniedError("The owner denied this. Do not work around it.")
