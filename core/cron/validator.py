"""Validation of the job settings that refer to something outside the job."""

from msgspec.structs import replace

from ..channels.recipients import RecipientResolver
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..models.catalog import ModelCatalog
from ..protocol.cron import JobSettings
from .job import CronJob
from .permissions import validate_job_tools

# Each means the agent's own model, unless it is an alias.
_DEFAULT_MODEL_NAMES = ("default", "auto", "inherit", "current", "none", "null")


class JobValidator:
    """Verifies that a job's model, recipient and tools are available to one agent."""

    def __init__(
        self, config_view: AgentConfigView, model_catalog: ModelCatalog, recipients: RecipientResolver
    ) -> None:
        self._config_view = config_view
        self._model_catalog = model_catalog
        self._recipients = recipients

    async def validate_references(self, job: CronJob, settings: JobSettings) -> CronJob:
        """Return `job` with its tools normalized, or raise `MuntinError` for an invalid reference.

        Only the references that `settings` sets are validated.
        """
        if settings.model and job.model:
            try:
                self._model_catalog.resolve_model(job.model)
            except MuntinError:
                if job.model.lower() not in _DEFAULT_MODEL_NAMES:
                    raise
                job = replace(job, model=None)
        if settings.deliver and job.channel_recipient:
            await self._recipients.resolve_recipient(self._config_view.agent_id, job.channel_recipient)
        if settings.tools:
            job = replace(job, tools=validate_job_tools(self._config_view.config, job))
        return job
