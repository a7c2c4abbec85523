"""Construction of one agent's cron services."""

from ..approvals.grant_store import GrantStore
from ..boxes.box import Box
from ..channels.contacts import ContactStore
from ..channels.outbox import ChannelOutbox
from ..channels.recipients import RecipientResolver
from ..clock import WallClock
from ..config.store import AgentConfigView
from ..event_bus import EventBus
from ..execution.pool import EnvironmentPool
from ..models.catalog import ModelCatalog
from ..models.client import ModelClient
from ..sessions.manager import SessionManager
from ..tasks import BackgroundTasks
from .check import CheckRunner
from .delivery import CronDeliveryService
from .executor import CronExecutor
from .job import CronJob
from .scheduler import CronScheduler
from .spec_builder import JobSpecBuilder
from .validator import JobValidator


def build_cron_scheduler(
    *,
    box: Box,
    config: AgentConfigView,
    clock: WallClock,
    event_bus: EventBus,
    tasks: BackgroundTasks,
    sessions: SessionManager,
    grants: GrantStore,
    environments: EnvironmentPool,
    model_catalog: ModelCatalog,
    model_client: ModelClient,
    outbox: ChannelOutbox,
    recipients: RecipientResolver,
    contacts: ContactStore,
) -> CronScheduler:
    """Return the scheduler for `box`. The caller registers its `on_turn_end` hook and calls `start`."""
    spec_builder = JobSpecBuilder(box, config, model_catalog)

    async def preload_job_model(job: CronJob) -> None:
        await model_client.preload_model(spec_builder.resolve_job_model(job))

    executor = CronExecutor(
        db=box.db,
        config_view=config,
        clock=clock,
        event_bus=event_bus,
        tasks=tasks,
        sessions=sessions,
        contacts=contacts,
        spec_builder=spec_builder,
        check_runner=CheckRunner(config, environments, grants, box.context),
        deliveries=CronDeliveryService(box.id, box.db, sessions, outbox, recipients, contacts, tasks),
    )
    return CronScheduler(
        db=box.db,
        config_view=config,
        clock=clock,
        tasks=tasks,
        grants=grants,
        validator=JobValidator(config, model_catalog, recipients),
        executor=executor,
        preload_job_model=preload_job_model,
    )
