"""The base class of the cron lists."""

import asyncio
from collections.abc import Sequence

from ....core.protocol.pushes import JobChangedPush, OverviewPush, Push
from ...controllers.overlay_stack import OverlayStack
from ...controllers.scheduler import UiScheduler
from ..picker import PickerAction, PickerOverlay, PickerRow

MIN_REFRESH_INTERVAL_SECONDS = 0.25


class LivePicker[T](PickerOverlay[T]):
    """Calls `fetch_rows` when a job changes, at most once in `MIN_REFRESH_INTERVAL_SECONDS`."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        title: str,
        actions: Sequence[PickerAction[T]],
        *,
        empty_text: str,
        description: str = "",
    ) -> None:
        super().__init__(
            overlay_stack, scheduler, title, actions, empty_text=empty_text, description=description
        )
        self._stale_event = asyncio.Event()
        self._is_open = True
        self.start_task(self._run_refresh_loop())

    async def fetch_rows(self) -> Sequence[PickerRow[T]]:
        raise NotImplementedError

    def handle_push(self, push: Push) -> None:
        if isinstance(push, JobChangedPush | OverviewPush):
            self._stale_event.set()

    def handle_close(self) -> None:
        self._is_open = False
        self._stale_event.set()

    async def _run_refresh_loop(self) -> None:
        while self._is_open:
            self._stale_event.clear()
            self.set_rows(await self.fetch_rows())
            await asyncio.sleep(MIN_REFRESH_INTERVAL_SECONDS)
            await self._stale_event.wait()
