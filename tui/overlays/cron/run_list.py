"""The run ledger of one job."""

from ....core.protocol.cron import JobInfo, ListRuns, RunInfo
from ...client.connection import GatewayConnection
from ...controllers.navigation import SessionNavigator
from ...controllers.overlay_stack import OverlayStack
from ...controllers.scheduler import UiScheduler
from ...text.jobs import GLYPH_BY_OUTCOME, format_run_summary, format_slot_time
from ...text.sanitize import truncate_line
from ..picker import PickerAction, PickerRow
from .live_picker import LivePicker

COLOR_ROLES_BY_OUTCOME = {
    "ok": "success",
    "failed": "error",
    "missed": "warning",
    "skipped": "muted",
    None: "accent",
}


class RunListOverlay(LivePicker[RunInfo]):
    """Lists the runs of `job`, newest first. Enter opens a run that still has a transcript."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        navigator: SessionNavigator,
        job: JobInfo,
    ) -> None:
        self._connection = connection
        self._navigator = navigator
        self._job = job
        description = "\n".join(
            filter(None, (job.schedule, truncate_line(job.settings.message or ""), job.note))
        )
        actions = [PickerAction[RunInfo]("enter", "open", self._open_run)]
        super().__init__(
            overlay_stack,
            scheduler,
            f"Runs of {job.name}",
            actions,
            empty_text="It has not been due yet.",
            description=description,
        )

    async def fetch_rows(self) -> list[PickerRow[RunInfo]]:
        runs = await self._connection.send_request(ListRuns(self._job.name, self._job.agent))
        return [
            PickerRow(
                run,
                format_slot_time(run.slot),
                format_run_summary(run),
                "",
                GLYPH_BY_OUTCOME["killed" if run.killed else run.outcome],
                "warning" if run.killed else COLOR_ROLES_BY_OUTCOME[run.outcome],
                str(run.id),
            )
            for run in reversed(runs)
        ]

    def _open_run(self, run: RunInfo) -> None:
        if run.session:
            self.start_task(self._navigator.open_session(run.session))
        else:
            self.set_status(f"This slot has no transcript. {run.note}")
