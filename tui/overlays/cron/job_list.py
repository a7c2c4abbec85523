"""The cron job list."""

from collections.abc import Callable
from datetime import datetime

from textual.geometry import Size
from textual.strip import Strip

from ....core.protocol.cron import FindJob, JobInfo, ListJobs, PauseJob, RemoveJob, RunJob
from ...client.connection import GatewayConnection
from ...compat.canvas import BLANK_STRIP
from ...controllers.navigation import SessionNavigator
from ...controllers.overlay_stack import OverlayStack
from ...controllers.scheduler import UiScheduler
from ...controllers.view_store import ViewStore
from ...state.keymap import KeyPress, format_key
from ...text.glyphs import GLYPHS
from ...text.jobs import format_last_outcome, format_recent_outcomes, format_run_summary
from ...text.sanitize import truncate_line
from ...text.summaries import format_spending
from ...widgets.panel import indent_rows
from ..dialog import YesNoDialog
from ..picker import PickerAction, PickerRow
from .job_form import JobForm
from .live_picker import LivePicker
from .run_list import RunListOverlay

ADD_JOB_KEY = "ctrl+o"
DETAIL_ROW_COUNT = 6
STATE_STYLES = {
    "scheduled": (GLYPHS.queued, "primary"),
    "running": (GLYPHS.working, "accent"),
    "paused": (GLYPHS.stopped, "warning"),
    "finished": (GLYPHS.idle, "muted"),
}


class JobListOverlay(LivePicker[JobInfo]):
    """Lists every job with its schedule, next run and recent outcomes, and describes the selected one."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        view_store: ViewStore,
        navigator: SessionNavigator,
        get_time: Callable[[], float],
    ) -> None:
        self._connection = connection
        self._view_store = view_store
        self._navigator = navigator
        self._get_time = get_time
        actions = [
            PickerAction[JobInfo]("enter", "runs", self._open_run_list),
            PickerAction[JobInfo]("ctrl+r", "run now", lambda job: self.start_task(self._run_job(job))),
            PickerAction[JobInfo](
                "ctrl+t", "pause/resume", lambda job: self.start_task(self._toggle_pause(job))
            ),
            PickerAction[JobInfo]("ctrl+e", "edit", lambda job: self.start_task(self._edit_job(job))),
            PickerAction[JobInfo]("ctrl+d", "remove", self._confirm_removal),
        ]
        empty_text = (
            f"No jobs yet. Add one with {format_key(ADD_JOB_KEY)}, "
            "or ask: every morning at 8, compile a briefing."
        )
        super().__init__(overlay_stack, scheduler, "Cron jobs", actions, empty_text=empty_text)

    async def fetch_rows(self) -> list[PickerRow[JobInfo]]:
        jobs = await self._connection.send_request(ListJobs())
        has_multiple_agents = len({job.agent for job in jobs}) > 1
        return [
            PickerRow(
                job,
                f"{job.agent}/{job.name}" if has_multiple_agents else job.name,
                f"runs {job.schedule}",
                f"{self._format_next_run(job)}  {format_recent_outcomes(job)[-5:]:>5}",
                *STATE_STYLES[job.state],
            )
            for job in jobs
        ]

    def get_preferred_size(self, available_size: Size) -> Size:
        return Size(100, super().get_preferred_size(available_size).height + DETAIL_ROW_COUNT + 2)

    def render_footer(self, width: int) -> list[Strip]:
        """Add the details of the selected job, at a constant height so that the list does not move."""
        job = self.selected_value
        rows = self._render_details(job, width) if job else []
        if len(rows) > DETAIL_ROW_COUNT:
            hidden_count = len(rows) - DETAIL_ROW_COUNT + 1
            rows[DETAIL_ROW_COUNT - 1 :] = [self.build_strip((f"and {hidden_count} more lines", "muted"))]
        rule = self.build_strip((GLYPHS.rule * width if job else "", "border"))
        return [rule, *rows, *[BLANK_STRIP] * (DETAIL_ROW_COUNT - len(rows)), *super().render_footer(width)]

    def _render_details(self, job: JobInfo, width: int) -> list[Strip]:
        summary = "; ".join(filter(None, (f"It runs {job.schedule}", format_last_outcome(job))))
        cost_sentence = f"It has cost {cost}." if (cost := format_spending(job.usage)) else ""
        rows = self.render_paragraph(" ".join(filter(None, (f"{summary}.", cost_sentence))), width)
        rows += self.render_paragraph(job.note, width, "warning") if job.note else []
        message = self.build_strip(("It asks: ", "muted"), (truncate_line(job.settings.message or ""), ""))
        rows.append(self.truncate_strip(message, width))
        if job.settings.check:
            rows.append(self.build_strip(("But only if this script prints something:", "muted")))
            rows += indent_rows(
                self.render_paragraph(job.settings.check.strip(), width - 2, "secondary"),
                self.build_strip(("  ", "")),
            )
        return rows

    def list_key_hints(self) -> list[tuple[str, str]]:
        return [(format_key(ADD_JOB_KEY), "add"), *(super().list_key_hints() if self.selected_value else ())]

    def process_key(self, key: KeyPress) -> None:
        if key.name == ADD_JOB_KEY:
            session_info = self._view_store.view.focused_session
            self._open_job_form(session_info.agent if session_info else None)
        else:
            super().process_key(key)

    def _format_next_run(self, job: JobInfo) -> str:
        if job.state != "scheduled" or not job.next:
            return job.state
        next_run_at = datetime.fromisoformat(job.next)
        day_count = (
            next_run_at.date() - datetime.fromtimestamp(self._get_time(), next_run_at.tzinfo).date()
        ).days
        if day_count == 0:
            return f"next {next_run_at:%H:%M}"
        if day_count < 7:
            return f"next {next_run_at:%a %H:%M}"
        return f"next {next_run_at:%d %b %Y}"

    async def _run_job(self, job: JobInfo) -> None:
        run = await self._connection.send_request(RunJob(job.name, job.agent))
        if run.session:
            await self._navigator.open_session(run.session)
        else:
            self.set_status(f"{job.name}: {format_run_summary(run)}")

    async def _toggle_pause(self, job: JobInfo) -> None:
        await self._connection.send_request(PauseJob(job.name, job.enabled, job.agent))

    async def _edit_job(self, job: JobInfo) -> None:
        current_job = await self._connection.send_request(FindJob(job.name, job.agent))
        self._open_job_form(current_job.agent, current_job)

    def _open_job_form(self, agent_id: str | None, job: JobInfo | None = None) -> None:
        form = JobForm(self.overlay_stack, self.scheduler, self._connection, agent_id, job)
        self.overlay_stack.open_overlay(form)

    def _open_run_list(self, job: JobInfo) -> None:
        run_list = RunListOverlay(self.overlay_stack, self.scheduler, self._connection, self._navigator, job)
        self.overlay_stack.open_overlay(run_list)

    def _confirm_removal(self, job: JobInfo) -> None:
        text = f"Remove {job.name} and its ledger? Its run is killed. The transcripts stay."
        request = RemoveJob(job.name, job.agent)
        self.overlay_stack.open_overlay(
            YesNoDialog(
                self.overlay_stack,
                self.scheduler,
                "remove",
                text,
                lambda: self._connection.send_request(request),
            )
        )
