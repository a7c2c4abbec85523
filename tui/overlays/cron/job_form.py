"""The cron job form."""

import shlex
from typing import Any

from ....core.errors import MuntinError
from ....core.protocol.cron import AddJob, EditJob, JobInfo, JobSettings, PreviewSchedule
from ...client.connection import GatewayConnection
from ...controllers.overlay_stack import OverlayStack
from ...controllers.scheduler import UiScheduler
from ...text.jobs import format_slot_time
from ..form import FormField, FormOverlay

FIELDS_BY_LABEL = {  # label: (setting name, placeholder)
    "When": ("when", "0 8 * * mon-fri, @daily, every 10m, at 17:30, or in 2h"),
    "Message": ("message", "what the agent should do"),
    "Zone": ("tz", "the host's, or such as Europe/Paris"),
    "Model": ("model", "the agent's"),
    "Thinking": ("thinking", "the agent's, or off minimal low medium high max"),
    "Session": ("session_target", "isolated, or main"),
    "Deliver to": ("deliver", "main, or none, owner, CHANNEL:PEER"),
    "Check": ("check", "a command; the model is called only if it prints"),
    "Tools": ("tools", "the agent's, or such as: read web_search"),
    "Grants": ("grants", "need no confirm, such as: 'git pull' host:example.com"),
    "Timeout": ("timeout", "for each run, such as 10m"),
    "Budget": ("budget", "dollars for each run"),
}


class JobForm(FormOverlay):
    """Edits `job`, or adds a job to `agent_id` if `job` is None. It previews the schedule on each edit."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        agent_id: str | None,
        job: JobInfo | None = None,
    ) -> None:
        self._job = job
        self._connection = connection
        self._agent_id = agent_id
        settings = job.settings if job else JobSettings()
        fields = [
            FormField(label, _format_setting(settings, setting_name), hint)
            for label, (setting_name, hint) in FIELDS_BY_LABEL.items()
        ]
        if job is None:
            fields.insert(0, FormField("Name", placeholder="such as briefing"))
        title = f"Edit {job.name}" if job else "Add a cron job"
        super().__init__(overlay_stack, scheduler, title, fields, self._save_job)
        self._initial_values = self.values
        self._previewed_schedule = self._schedule_values

    @property
    def _schedule_values(self) -> dict[str, str]:
        return {label: self.values[label] for label in ("When", "Zone")}

    def handle_edit(self) -> None:
        if self._schedule_values != self._previewed_schedule:
            self._previewed_schedule = self._schedule_values
            self.scheduler.start_task(self._preview_schedule(self._schedule_values))

    async def _preview_schedule(self, schedule_values: dict[str, str]) -> None:
        try:
            preview = await self._connection.send_request(
                PreviewSchedule(_parse_settings(schedule_values), count=3, agent=self._agent_id)
            )
            status_text = f"{preview.schedule}\nNext: {', '.join(map(format_slot_time, preview.times))}"
        except MuntinError as error:
            status_text = str(error) if schedule_values["When"] else ""
        if schedule_values == self._schedule_values:
            self.set_status(status_text)

    async def _save_job(self, values: dict[str, str]) -> None:
        changes = _parse_settings(
            {
                label: values[label]
                for label in FIELDS_BY_LABEL
                if values[label] != self._initial_values[label]
            }
        )
        if self._job:
            await self._connection.send_request(EditJob(self._job.name, changes, self._agent_id))
        else:
            await self._connection.send_request(AddJob(values["Name"], changes, self._agent_id))


def _format_setting(settings: JobSettings, setting_name: str) -> str:
    if setting_name == "when":
        return settings.cron or (settings.every and f"every {settings.every}") or settings.at or ""
    value = getattr(settings, setting_name)
    return shlex.join(value) if isinstance(value, tuple) else value or ""


def _parse_settings(values: dict[str, str]) -> JobSettings:
    setting_values: dict[str, Any] = {}
    for label, text in values.items():
        setting_name = FIELDS_BY_LABEL[label][0]
        if setting_name == "when":
            setting_values |= _parse_schedule_setting(text)
        elif setting_name in ("tools", "grants"):
            try:
                setting_values[setting_name] = tuple(shlex.split(text))
            except ValueError:
                raise MuntinError(f"{label} has a quotation mark that is not closed.") from None
        else:
            setting_values[setting_name] = text
    return JobSettings(**setting_values)


def _parse_schedule_setting(text: str) -> dict[str, str]:
    keyword, _, remainder = text.partition(" ")
    if keyword.lower() in ("every", "at"):
        return {keyword.lower(): remainder}
    return {"cron" if text.startswith("@") or "*" in text or len(text.split()) > 4 else "at": text}
