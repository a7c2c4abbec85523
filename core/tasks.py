"""Background tasks that are cancelled together."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger(__name__)


class BackgroundTasks:
    """A set of tasks. Unlike in `asyncio.TaskGroup`, a failure is logged and cancels no other task."""

    def __init__(self) -> None:
        self.is_closing = False  # true from the start of `close`
        self._running_tasks: set[asyncio.Task[Any]] = set()

    def start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._running_tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def close(self) -> None:
        """Cancel every task and wait until all have finished."""
        self.is_closing = True
        while self._running_tasks:
            for task in self._running_tasks:
                task.cancel()
            await asyncio.wait(self._running_tasks)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._running_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A background task failed", exc_info=error)
