"""Create a backup while the boxes are in use."""

import asyncio
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from tarfile import TarFile
from tempfile import TemporaryDirectory

from ..boxes.credentials import CredentialStore
from ..channels.connection import get_account_credential_store, get_account_directory
from ..channels.contacts import ContactStore
from ..channels.deferred_messages import DeferredMessageStore
from ..config.agent import is_agent_id
from ..config.store import ConfigStore
from ..errors import MuntinError
from ..paths import HomePaths, ensure_private_directory, read_user_file
from ..protocol.backup import ArchiveInfo
from ..storage.database import StorageError
from ..storage.erasure import erase_deleted_rows_in_copy
from ..tools.memory.index import clear_note_index_in_copy
from .agents import BackupAgentRegistry
from .archive import FORMAT_VERSION, BackupManifest, SecretEntries, add_directory, create_archive

MAX_LISTED_LINKS = 20


async def create_backup(
    path: Path,
    requested_agent_id: str | None,
    include_secrets: bool,
    *,
    home: HomePaths,
    config_store: ConfigStore,
    contacts: ContactStore,
    agents: BackupAgentRegistry,
) -> ArchiveInfo:
    """Write the box of `requested_agent_id` to the archive `path`, or every box on disk if it is None.

    A backup of every box also contains the channels' contacts. `include_secrets` adds the API keys and, in a
    backup of every box, the channel tokens.
    """
    config = config_store.reload_config()
    if config_store.error:
        raise MuntinError(f"{config_store.error} Fix the config first, or the backup could not be restored.")
    if path.is_relative_to(home.agents_directory):
        raise MuntinError(f"{path} is inside a box, where an agent could read it. Choose another path.")
    if path.exists():
        raise MuntinError(f"{path} exists already. Choose another name.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise MuntinError(f"{path.parent} is not a writable directory.")
    unused_ids = [agent_id for agent_id in _list_box_ids(home) if agent_id not in config.resolved_agents]
    if requested_agent_id is None:
        configured_ids = list(config.resolved_agents)
    else:
        unused_ids = [agent_id for agent_id in unused_ids if agent_id == requested_agent_id.strip().lower()]
        configured_ids = [] if unused_ids else [config.resolve_agent_id(requested_agent_id)]
    agent_ids = (*configured_ids, *unused_ids)
    try:
        for agent_id in configured_ids:
            box = (await agents.get_agent(agent_id)).box
            await asyncio.to_thread(box.context.refresh_files)  # it may hold text that the owner has deleted
    except StorageError as error:
        raise MuntinError(f"{error}\nNothing was saved. Back up each other agent with --agent.") from None
    accounts = [
        (channel_name, account)
        for channel_name, channel in config.channels.items()
        for account in channel.accounts
    ]
    manifest = BackupManifest(
        FORMAT_VERSION,
        agents=agent_ids,
        config=read_user_file(home.config_file),
        contacts=await contacts.list_contacts() if requested_agent_id is None else [],
        keys={
            agent_id: await _export_secrets(CredentialStore(home, agent_id))
            for agent_id in agent_ids
            if include_secrets
        },
        tokens={
            f"{channel}:{account}": await _export_secrets(
                get_account_credential_store(home, channel, account)
            )
            for channel, account in accounts
            if include_secrets and requested_agent_id is None
        },
    )
    outward_links = await asyncio.to_thread(_write_archive, path, manifest, home.agents_directory)
    note = (
        "It holds keys and tokens, unencrypted. Keep it as safe as they are."
        if include_secrets
        else "It holds no keys or tokens. To include them, add --secrets."
    )
    unused_notes = (
        f"It includes the box {agent_id}, which the config does not use. To use it, add [agents.{agent_id}]."
        for agent_id in unused_ids
    )
    held_notes = (
        f"It omits the {message_count} message(s) to {channel}:{account} that wait for a corrected route."
        for channel, account in accounts
        if (
            message_count := DeferredMessageStore(
                get_account_directory(home, channel, account)
            ).count_messages()
        )
    )
    notes = (note, *unused_notes, *held_notes, *_describe_outward_links(outward_links))
    return ArchiveInfo(str(path), manifest.agents, include_secrets, notes)


def _list_box_ids(home: HomePaths) -> list[str]:
    """Return the id of every box on disk, whether or not the config names it."""
    directories = {
        path.parent for name in ("box.db", "workspace") for path in home.agents_directory.glob(f"*/{name}")
    }
    return sorted(directory.name for directory in directories if is_agent_id(directory.name))


def _describe_outward_links(links: list[Path]) -> list[str]:
    """Return a note for each of the `MAX_LISTED_LINKS` least nested `links`, and one that counts the rest."""
    notes = [
        f"{link} is a link out of the box. The backup has the link, and not what it leads to.".encode(
            errors="replace"
        ).decode()
        for link in sorted(links, key=lambda link: (len(link.parts), link))[:MAX_LISTED_LINKS]
    ]
    if len(links) > MAX_LISTED_LINKS:
        notes.append(f"The same holds for {len(links) - MAX_LISTED_LINKS:,} more links.")
    return notes


async def _export_secrets(credential_store: CredentialStore) -> SecretEntries:
    return [
        (
            profile.provider,
            profile.name,
            await credential_store.read_credential(profile.provider, profile.name) or "",
        )
        for profile in credential_store.list_profiles()
    ]


def _write_archive(path: Path, manifest: BackupManifest, agents_directory: Path) -> list[Path]:
    """Write the archive to a temporary file, then rename it to `path`. Return the links that leave a box."""
    outward_links = []
    with TemporaryDirectory(prefix=".muntin-", dir=path.parent) as temporary_directory:
        partial_path = Path(temporary_directory, "draft")
        partial_path.touch(0o600)
        with create_archive(partial_path, manifest) as tar:
            for agent_id in manifest.agents:
                snapshot_path = Path(temporary_directory, f"{agent_id}.db")
                _snapshot_database(agents_directory / agent_id / "box.db", snapshot_path)
                tar.add(snapshot_path, f"agents/{agent_id}/box.db")
                snapshot_path.unlink()
                for storage_area in ("workspace", "scratch"):
                    if (agents_directory / agent_id / storage_area).is_dir():
                        outward_links += add_directory(
                            tar,
                            agents_directory / agent_id / storage_area,
                            f"agents/{agent_id}/{storage_area}",
                        )
                # After the workspace, so that it marks each untrusted change that the archive has.
                _add_state_directory(tar, agents_directory / agent_id / "state", f"agents/{agent_id}/state")
        partial_path.rename(path)
    return outward_links


def _add_state_directory(tar: TarFile, root: Path, archive_name: str) -> None:
    """Add `root` to `tar`, except for the key index. A file that is renamed during the walk is skipped."""
    for path in (ensure_private_directory(root), *sorted(root.rglob("*", recurse_symlinks=True))):
        if path.parent != root or "keys.json" not in path.name:
            with suppress(FileNotFoundError):
                tar.add(path, str(archive_name / path.relative_to(root)), recursive=False)


def _snapshot_database(database_path: Path, snapshot_path: Path) -> None:
    """Copy a consistent snapshot of `database_path`, on a separate connection to not block the agent."""
    try:
        with (
            closing(sqlite3.connect(database_path)) as source_connection,
            closing(sqlite3.connect(snapshot_path, autocommit=True)) as snapshot_connection,
        ):
            source_connection.backup(snapshot_connection)
            clear_note_index_in_copy(snapshot_connection)
            erase_deleted_rows_in_copy(snapshot_connection)
    except sqlite3.Error as error:
        raise MuntinError(f"Cannot back up {database_path}: {error}.") from None
