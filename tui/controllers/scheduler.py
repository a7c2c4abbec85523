"""The screen's tasks, timers and render requests."""

import asyncio
from collections.abc import Awaitable, Callable

from ...core.errors import MuntinError

RENDER_TIMER = "render"
DEFERRED_RENDER_TIMER = "deferred_render"
DEFERRED_RENDER_DELAY_SECONDS = 0.05


class UiScheduler:
    """Owns every task and timer that a controller or overlay starts, and cancels them on exit.

    `on_error` receives the message of a `MuntinError` that ends a task. `on_crash` receives any other
    exception from a task, and every exception from a timer.
    """

    def __init__(
        self,
        render_screen: Callable[[], None],
        on_error: Callable[[str], None],
        on_crash: Callable[[Exception], None],
    ) -> None:
        self._render_screen = render_screen
        self._on_error = on_error
        self._on_crash = on_crash
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._tasks: set[asyncio.Future[object]] = set()

    @property
    def pending_timer_names(self) -> set[str]:
        return set(self._timers)

    def schedule_render(self) -> None:
        """Render on the next iteration of the event loop. Requests until then share one render."""
        self.schedule_once(RENDER_TIMER, 0, self._render_screen)

    def schedule_deferred_render(self) -> None:
        """Render after `DEFERRED_RENDER_DELAY_SECONDS`, so that a burst of changes is rendered once."""
        self.schedule_once(DEFERRED_RENDER_TIMER, DEFERRED_RENDER_DELAY_SECONDS, self.schedule_render)

    def schedule_once(self, timer_name: str, delay_seconds: float, callback: Callable[[], object]) -> None:
        """Call `callback` after `delay_seconds`, unless a timer named `timer_name` is already pending."""

        def run_callback() -> None:
            del self._timers[timer_name]
            try:
                callback()
            except Exception as error:
                self._on_crash(error)

        if timer_name not in self._timers:
            self._timers[timer_name] = asyncio.get_running_loop().call_later(delay_seconds, run_callback)

    def cancel_timer(self, timer_name: str) -> None:
        if timer := self._timers.pop(timer_name, None):
            timer.cancel()

    def start_task(
        self, awaitable: Awaitable[object], on_done: Callable[[str], object] | None = None
    ) -> None:
        """Run `awaitable` until it finishes or the screen closes.

        If `on_done` is given, it replaces `on_error`, and is called with "" on success.
        """

        def handle_task_done(task: asyncio.Future[object]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                return
            error = task.exception()
            if isinstance(error, Exception) and not isinstance(error, MuntinError):
                self._on_crash(error)
            elif on_done:
                on_done(str(error or ""))
            elif error:
                self.report_error(str(error))

        task = asyncio.ensure_future(awaitable)
        self._tasks.add(task)
        task.add_done_callback(handle_task_done)

    def report_error(self, message: str) -> None:
        """Pass `message` to `on_error`, as for a failed task that has no `on_done`."""
        self._on_error(message)

    async def cancel_all(self) -> None:
        """Cancel every task and wait for it to end, then cancel every timer."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for timer_name in list(self._timers):
            self.cancel_timer(timer_name)
