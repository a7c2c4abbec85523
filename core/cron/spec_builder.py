"""Construction of the frozen spec that an isolated run starts with."""

from ..boxes.box import Box
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..models.catalog import ModelCatalog
from ..policy.session_spec import SessionSpec
from ..sessions.prompt import build_system_prompt
from .job import CronJob
from .permissions import build_permission_spec


class JobSpecBuilder:
    """Combines a job's settings with the agent's config. Overrides set in a chat have no effect."""

    def __init__(self, box: Box, config_view: AgentConfigView, model_catalog: ModelCatalog) -> None:
        self._box = box
        self._config_view = config_view
        self._model_catalog = model_catalog

    def resolve_job_model(self, job: CronJob) -> str:
        """Return the full name of the model of `job`, else of the agent's model, else of the default."""
        model_name = job.model or self._config_view.config.model or self._model_catalog.get_default_model()
        if not model_name:
            raise MuntinError(f"{self._box.id} has no model yet. Run: muntin setup --agent {self._box.id}")
        return self._model_catalog.resolve_model(model_name).name

    def build_job_spec(self, job: CronJob) -> SessionSpec:
        """Return the spec for a run of `job`. A job that names its model has no fallbacks."""
        config = self._config_view.config
        spec = build_permission_spec(config, job)
        return spec.model_copy(
            update={
                "model": self.resolve_job_model(job),
                "fallbacks": () if job.model else spec.fallbacks,
                "thinking": job.thinking or spec.thinking,
                "system_prompt": build_system_prompt(self._box, "cron", spec),
                "timeout": job.timeout or config.cron.timeout,
                "budget_usd": job.budget or config.cron.budget_usd,
            }
        )
