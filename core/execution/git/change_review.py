"""How the owner and the model hear of withheld git changes, and how the owner confirms them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...errors import MuntinError
from .report import GitReport, WithheldChange, save_to_quarantine

_MAX_LISTED_CHANGES = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class GitOwner:
    """How the guard reaches the owner, through the session that a container belongs to."""

    notify: Callable[[str], Awaitable[None]]
    request_confirm: Callable[[str, str, str], Awaitable[bool]]  # takes a subject, a reason and details
    authorize_host: Callable[[str], Awaitable[None]]


class ChangeReview:
    """Holds one container's withheld changes until the owner has answered.

    A change may be the owner's own, so it is saved in `quarantine_directory` before anything else happens.
    `apply_changes` makes the confirmed ones.
    """

    def __init__(
        self,
        owner: GitOwner | None,
        quarantine_directory: Path,
        apply_changes: Callable[[list[WithheldChange]], Awaitable[None]],
    ) -> None:
        self._owner = owner
        self._quarantine_directory = quarantine_directory
        self._apply_changes = apply_changes
        self._pending_changes: dict[tuple[Path, str], WithheldChange] = {}
        self._restorable_changes: dict[tuple[Path, str], WithheldChange] = {}
        self._restore_task: asyncio.Task[None] | None = None
        self._notes: list[str] = []
        self._last_warnings: list[str] = []

    def drain_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    async def publish_report(self, report: GitReport, may_be_owner_change: bool) -> None:
        """Report the nested changes, and keep the others for `confirm_pending_changes`.

        With `may_be_owner_change`, a confirm that blocks no command offers to restore the nested ones.
        """
        for warning in report.warnings:
            if warning not in self._last_warnings:
                await self._notify(warning)
        self._last_warnings = [*self._last_warnings, *report.warnings][-_MAX_LISTED_CHANGES:]
        nested_changes = []
        for change in report.changes:
            self._save_change(change)
            if change.apply and not change.is_nested:
                self._pending_changes[change.path, change.description] = change
            else:
                nested_changes.append(change)
                if change.apply and may_be_owner_change:
                    self._restorable_changes[change.path, change.description] = change
        await self._report_quarantine(nested_changes, "is in a nested repository")
        self._start_restore_task()

    async def confirm_pending_changes(self) -> None:
        await self._confirm_changes(_take_changes(self._pending_changes))

    def confirm_in_background(self) -> None:
        """Ask about the pending changes without waiting for the answer."""
        self._restorable_changes |= self._pending_changes
        self._pending_changes.clear()
        self._start_restore_task()

    async def close(self) -> None:
        if self._restore_task:
            self._restore_task.cancel()
            await asyncio.wait([self._restore_task])
        await self._report_denial(
            _take_changes(self._pending_changes) + _take_changes(self._restorable_changes)
        )

    def _start_restore_task(self) -> None:
        if self._restorable_changes and (not self._restore_task or self._restore_task.done()):
            self._restore_task = asyncio.create_task(self._confirm_restorable_changes())

    async def _confirm_restorable_changes(self) -> None:
        while changes := _take_changes(self._restorable_changes):
            with suppress(MuntinError):  # the confirm expired, or the session has been removed
                await self._confirm_changes(changes, " Allow it if you made this change yourself.")

    async def _confirm_changes(self, changes: list[WithheldChange], advice: str = "") -> None:
        if not changes:
            return
        details = "\n\n".join(f"{change.path}\n{change.description}" for change in changes)
        reason = f"Asked because git would run this on the host, outside the sandbox.{advice}"
        is_confirmed = False
        try:
            is_confirmed = self._owner is not None and await self._owner.request_confirm(
                "change git's hooks or settings", reason, escape_surrogates(details)
            )
        finally:
            if not is_confirmed:
                await self._report_denial(changes)
        if is_confirmed:
            await self._apply_changes(changes)

    def _save_change(self, change: WithheldChange) -> Path | None:
        with suppress(OSError):
            if change.content:
                return save_to_quarantine(self._quarantine_directory, change.path.name, change.content)
        return None

    async def _report_denial(self, changes: list[WithheldChange]) -> None:
        await self._report_quarantine(
            [change for change in changes if not change.is_nested], "was not confirmed"
        )

    async def _report_quarantine(self, changes: list[WithheldChange], cause: str) -> None:
        lines = []
        for change in changes[:_MAX_LISTED_CHANGES]:
            suffix = f" (saved as {path})" if (path := self._save_change(change)) else ""
            lines.append(f"{change.path}: {' '.join(change.description[:200].split())}{suffix}")
        if len(changes) > _MAX_LISTED_CHANGES:
            lines.append(f"and {len(changes) - _MAX_LISTED_CHANGES:,} more")
        if lines:
            heading = f"Quarantined a change that git would run on the host, since it {cause}:"
            await self._notify("\n".join([heading, *lines]))

    async def _notify(self, text: str) -> None:
        text = escape_surrogates(text)
        self._notes = [*self._notes, text][-_MAX_LISTED_CHANGES:]
        logger.warning("%r", text)
        if self._owner:
            with suppress(MuntinError):  # the session has been removed, so the log must do
                await self._owner.notify(text)


def _take_changes(changes: dict[tuple[Path, str], WithheldChange]) -> list[WithheldChange]:
    taken_changes = list(changes.values())
    changes.clear()
    return taken_changes


def apply_changes(changes: list[WithheldChange], report: GitReport) -> None:
    # Of several changes to one hook, only the last is current. Changes to a config file are independent.
    for index, change in enumerate(changes):
        is_superseded = not change.path.name.startswith("config") and any(
            later_change.path == change.path for later_change in changes[index + 1 :]
        )
        try:
            if change.apply and not is_superseded:
                change.apply()
        except OSError as error:
            report.warnings.append(f"The confirmed change to {change.path} failed: {error.strerror}.")


def escape_surrogates(text: str) -> str:
    """Escape the surrogates that stand for bytes in a file name, since they cannot be stored as UTF-8."""
    return text.encode(errors="backslashreplace").decode()
