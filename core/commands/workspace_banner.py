"""The banner that names the prompt files and skills that do not reach the prompt as they are on disk."""

import asyncio

from ..boxes.box import Box
from ..boxes.prompt_files import PROMPT_FILE_NAMES, load_prompt_file
from ..event_bus import EventBus
from ..sessions.session import Session
from ..tasks import BackgroundTasks
from .skill_commands import load_session_skills


class WorkspaceBanner:
    """Keeps one agent's banner current."""

    def __init__(self, box: Box, event_bus: EventBus, tasks: BackgroundTasks) -> None:
        self._box = box
        self._event_bus = event_bus
        self._tasks = tasks
        self._is_outdated = False
        self._update_task: asyncio.Task[None] | None = None

    def schedule_update(self) -> None:
        self._is_outdated = True
        if not self._tasks.is_closing and (not self._update_task or self._update_task.done()):
            self._update_task = self._tasks.start_task(self._update_banner())

    async def on_turn_end(self, session: Session, *_: object) -> None:
        if not session.is_run:
            self.schedule_update()

    async def _update_banner(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            text = await asyncio.to_thread(self._describe_problems)
            self._event_bus.set_banner(
                f"workspace:{self._box.id}", text and f"{self._box.id}: {text}", "warning"
            )

    def _describe_problems(self) -> str:
        sentences = []
        if changes := self._box.context.list_changes():
            more = f" and {len(changes) - 1} more" if len(changes) > 1 else ""
            sentences.append(f"The change to {changes[0].name}{more} awaits your approval. See /notes.")
        root = self._box.context.get_trusted_root()
        sentences += filter(None, (load_prompt_file(root, name).problem for name in PROMPT_FILE_NAMES))
        if skill_problems := load_session_skills(self._box, None).problems:
            sentences.append(f"{skill_problems[0]} See /skills.")
        return " ".join(sentences)
