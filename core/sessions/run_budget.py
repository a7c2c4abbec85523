"""The `budget_usd` of a run, which its sub-agents share."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from .run_counters import RunCounters


class RunBudget:
    """What one run and its descendants have spent and reserved. `counters` are those of that run."""

    def __init__(self, amount_usd: float, counters: RunCounters, own_spent_usd: float) -> None:
        self.amount_usd = amount_usd
        self.confirm_lock = asyncio.Lock()  # held by the one session that asks the owner
        self.denial_count = 0
        self._counters = counters
        self._reservations: list[float] = []
        self._reservation_released = asyncio.Event()
        counters.spent_usd = max(counters.spent_usd, own_spent_usd)  # 0.1.0 did not store `spent_usd`

    @property
    def spent_usd(self) -> float:
        return self._counters.spent_usd

    def add_spending(self, cost_usd: float) -> None:
        self._counters.spent_usd += cost_usd

    def is_reached(self, expected_usd: float) -> bool:
        """Return whether a call that is expected to cost `expected_usd` needs the owner's approval."""
        return self.spent_usd >= self._allowance_usd or self.spent_usd + expected_usd > self._allowance_usd

    def raise_allowance(self, expected_usd: float) -> None:
        """Allow a call that costs `expected_usd`, and then `amount_usd` again."""
        self._counters.extra_usd = self.spent_usd + expected_usd

    def can_reserve(self, maximum_usd: float) -> bool:
        """Return whether `maximum_usd` fits beside the running calls. The only call always fits."""
        reserved_usd = sum(self._reservations)
        if not (reserved_usd and maximum_usd):
            return True
        return self.spent_usd + reserved_usd + maximum_usd <= self._allowance_usd

    async def wait_for_release(self) -> None:
        await self._reservation_released.wait()

    @contextmanager
    def hold_reservation(self, maximum_usd: float) -> Iterator[None]:
        self._reservations.append(maximum_usd)
        try:
            yield
        finally:
            self._reservations.remove(maximum_usd)
            self._reservation_released.set()
            self._reservation_released.clear()

    @property
    def _allowance_usd(self) -> float:
        return self.amount_usd + self._counters.extra_usd
