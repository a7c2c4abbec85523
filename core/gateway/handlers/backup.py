"""Handlers that create and restore backups. The backup package is imported on first use."""

from functools import partial
from pathlib import Path

from ...channels.contacts import ContactStore
from ...config.store import ConfigStore
from ...event_bus import EventBus
from ...paths import HomePaths
from ...protocol.backup import ArchiveInfo, CreateBackup, RestoreBackup
from ..agent_registry import AgentRegistry
from ..box_replacement import begin_box_replacement
from ..box_usage import is_box_in_use, is_main_in_use
from .registry import register_handler
lazy from ...backup.create import create_backup
lazy from ...backup.restore import BackupRestorer


@register_handler
async def handle_create_backup(
    request: CreateBackup,
    home: HomePaths,
    config_store: ConfigStore,
    contacts: ContactStore,
    agents: AgentRegistry,
) -> ArchiveInfo:
    return await create_backup(
        Path(request.path),
        request.agent,
        request.secrets,
        home=home,
        config_store=config_store,
        contacts=contacts,
        agents=agents,
    )


@register_handler
async def handle_restore_backup(
    request: RestoreBackup,
    home: HomePaths,
    config_store: ConfigStore,
    contacts: ContactStore,
    agents: AgentRegistry,
    event_bus: EventBus,
) -> ArchiveInfo:
    restorer = BackupRestorer(
        home,
        config_store,
        contacts,
        agents,
        is_box_in_use=is_box_in_use,
        is_main_in_use=is_main_in_use,
        begin_replacement=partial(begin_box_replacement, agents, event_bus),
    )
    return await restorer.restore_backup(Path(request.path), request.agent, request.replace)
