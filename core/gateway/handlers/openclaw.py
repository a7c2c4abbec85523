"""The handler that imports OpenClaw's state. The openclaw package is imported on first use."""

from pathlib import Path

from ...channels.manager import ChannelManager
from ...clock import WallClock
from ...config.store import ConfigStore
from ...event_bus import EventBus
from ...paths import HomePaths
from ...protocol.openclaw import ImportOpenclaw, ImportReport
from ..agent_registry import AgentRegistry
from ..box_usage import is_box_in_use
from .registry import register_handler
lazy from ...openclaw.importer import ImportDestination, import_openclaw


@register_handler
async def handle_import_openclaw(
    request: ImportOpenclaw,
    home: HomePaths,
    clock: WallClock,
    event_bus: EventBus,
    config_store: ConfigStore,
    channels: ChannelManager,
    agents: AgentRegistry,
) -> ImportReport:
    destination = ImportDestination(home, clock, config_store, channels, agents.get_agent, is_box_in_use)
    report = await import_openclaw(Path(request.path), destination, dry_run=request.dry_run)
    await agents.reconcile_agents()
    event_bus.request_resync()
    return report
