"""Schedule redraws of streaming panes one at a time, so that the event loop can handle keys in between."""

import asyncio
from collections.abc import Callable
from weakref import WeakKeyDictionary

MIN_PANE_INTERVAL_SECONDS = 0.1  # between two redraws of an unfocused pane
MIN_REDRAW_INTERVAL_SECONDS = 0.03


class RedrawScheduler:
    """A queue of redraws.

    With more active panes each redraws less often, so their total CPU share is bounded.
    """

    def __init__(self) -> None:
        self._pending_redraws: dict[Callable[[], None], None] = {}
        self._is_scheduled = False

    @staticmethod
    def get_shared_instance() -> RedrawScheduler:
        loop = asyncio.get_running_loop()
        return _SCHEDULERS_BY_LOOP.get(loop) or _SCHEDULERS_BY_LOOP.setdefault(loop, RedrawScheduler())

    def request_redraw(self, redraw: Callable[[], None]) -> None:
        self._pending_redraws[redraw] = None
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._run_next_redraw)

    def _run_next_redraw(self) -> None:
        self._is_scheduled = bool(self._pending_redraws)
        if redraw := next(iter(self._pending_redraws), None):
            del self._pending_redraws[redraw]
            delay_seconds = max(
                MIN_REDRAW_INTERVAL_SECONDS, MIN_PANE_INTERVAL_SECONDS / (len(self._pending_redraws) + 1)
            )
            asyncio.get_running_loop().call_later(delay_seconds, self._run_next_redraw)
            redraw()


_SCHEDULERS_BY_LOOP: WeakKeyDictionary[asyncio.AbstractEventLoop, RedrawScheduler] = WeakKeyDictionary()
