"""Restore a backup. The archive is extracted and verified before any change, and no data is deleted."""

import asyncio
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..boxes.box import Box
from ..boxes.credentials import CredentialStore
from ..boxes.roster import add_agent_to_config
from ..channels.connection import get_account_credential_store
from ..channels.contacts import ContactStore
from ..config.agent import is_agent_id
from ..config.editor import edit_toml_file, set_nested_value
from ..config.empty_file import has_settings, reject_emptied_file
from ..config.loader import format_suggestion, parse_toml
from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError
from ..paths import HomePaths, ensure_private_directory, read_user_file, write_private_file
from ..protocol.backup import ArchiveInfo
from ..storage.database import BOX_MIGRATIONS_DIRECTORY, Database
from .agents import BackupAgentRegistry
from .archive import BackupManifest, SecretEntries, extract_boxes, read_manifest
from .replaced_boxes import create_replaced_box_directory

# Directories of a box that are in no backup: the containers' homes, and the git guard's state.
_RETAINED_DIRECTORY_NAMES = ("projects", "git")


class BackupRestorer:
    """Restores boxes, credentials, contacts and the config into the home of a running gateway."""

    def __init__(
        self,
        home: HomePaths,
        config_store: ConfigStore,
        contacts: ContactStore,
        agents: BackupAgentRegistry,
        *,
        is_box_in_use: Callable[[Box], Awaitable[bool]],
        is_main_in_use: Callable[[HomePaths], Awaitable[bool]],
        begin_replacement: Callable[[dict[str, float]], AbstractAsyncContextManager[None]],
    ) -> None:
        self._home, self._config_store = home, config_store
        self._contacts, self._agents = contacts, agents
        self._is_box_in_use, self._is_main_in_use = is_box_in_use, is_main_in_use
        self._begin_replacement = begin_replacement  # takes the time of each box's snapshot, by agent id

    async def restore_backup(self, path: Path, requested_agent_id: str | None, replace: bool) -> ArchiveInfo:
        """Restore `requested_agent_id` from the archive `path`, or every agent in it if that is None.

        A box that is in use is an error unless `replace` is True. The archive's config and contacts are
        applied only if all of its agents are restored and the current config is empty.
        """
        home = self._home
        manifest = await asyncio.to_thread(read_manifest, path)
        backup_config = parse_toml(path / "muntin.toml", manifest.config, MuntinConfig)
        agent_ids = _select_agent_ids(path, manifest, backup_config, requested_agent_id)
        configured_ids = [agent_id for agent_id in agent_ids if agent_id in backup_config.resolved_agents]
        is_full_restore = configured_ids == list(backup_config.resolved_agents)
        config_text = read_user_file(home.config_file)
        should_apply_config = is_full_restore and not has_settings(config_text)
        # Fail before any change if the current config is invalid.
        parse_toml(home.config_file, config_text, MuntinConfig)
        if not should_apply_config:
            reject_emptied_file(home.config_file, config_text)
        if not replace:
            await self._reject_boxes_in_use(agent_ids)
        with TemporaryDirectory(
            prefix=".restoring-", dir=ensure_private_directory(home.agents_directory)
        ) as staging_directory:
            snapshot_times = await _stage_boxes(path, agent_ids, Path(staging_directory))
            async with self._begin_replacement(snapshot_times):
                notes = await self._install_boxes(manifest, agent_ids, Path(staging_directory))
                if is_full_restore:
                    await _restore_channel_tokens(home, manifest, backup_config)
                if should_apply_config:
                    await self._contacts.import_contacts(manifest.contacts)
                    write_private_file(home.config_file.resolve(), manifest.config or config_text)
                elif configured_ids:
                    notes += await self._merge_config(manifest, backup_config, configured_ids)
        notes += [
            f"The config does not use the box {agent_id}. To use it, add [agents.{agent_id}]."
            for agent_id in agent_ids
            if agent_id not in self._config_store.config.resolved_agents
        ]
        if not manifest.keys:
            notes.append(
                "The backup holds no keys. The existing keys are kept. Add others with: muntin auth add"
            )
        return ArchiveInfo(str(path), tuple(agent_ids), bool(manifest.keys), tuple(notes))

    async def _reject_boxes_in_use(self, agent_ids: list[str]) -> None:
        for agent_id in agent_ids:
            if (self._home.agents_directory / agent_id / "box.db").exists():
                with suppress(MuntinError):  # A box that cannot be opened may still contain user data.
                    if not await self._is_box_in_use((await self._agents.get_agent(agent_id)).box):
                        continue
                raise MuntinError(
                    f"The box of agent {agent_id} is in use. To move it aside and restore, add --replace."
                )

    async def _install_boxes(
        self, manifest: BackupManifest, agent_ids: list[str], staging_directory: Path
    ) -> list[str]:
        """Install each box of `agent_ids` from `staging_directory`. Return the notes for the user."""
        notes = []
        for agent_id in agent_ids:
            await self._agents.close_agent(agent_id, keep_subagents=True)
            notes += _replace_box(self._home, agent_id, staging_directory / agent_id)
            await _restore_secrets(CredentialStore(self._home, agent_id), manifest.keys.get(agent_id, []))
        return notes

    async def _merge_config(
        self, manifest: BackupManifest, backup_config: MuntinConfig, agent_ids: list[str]
    ) -> list[str]:
        """Add a table for each of `agent_ids` that the current config lacks, and change nothing else.

        The archive's config is saved beside the current one. Return the notes for the user.
        """
        config_path = self._home.config_file
        existing_agents = self._config_store.reload_config().resolved_agents
        if (config_text := read_user_file(config_path)) == manifest.config:
            return []
        has_config = has_settings(config_text)
        should_drop_main = not (has_config or "main" in agent_ids or await self._is_main_in_use(self._home))
        with edit_toml_file(config_path, MuntinConfig) as document:
            if should_drop_main:
                set_nested_value(document, ["agents", agent_ids[0]], {})
            for agent_id in agent_ids:
                if has_config and agent_id in existing_agents:
                    continue
                settings = backup_config.resolved_agents[agent_id].model_dump(mode="json", exclude_unset=True)
                if allowed_agent_ids := settings.get("subagents", {}).get("allow_agents"):
                    settings["subagents"]["allow_agents"] = [
                        allowed_id for allowed_id in allowed_agent_ids if allowed_id in agent_ids
                    ]
                add_agent_to_config(document, agent_id, settings)
        copy_path = config_path.with_name(time.strftime("muntin.restored-%Y%m%d-%H%M%S.toml"))
        write_private_file(copy_path, manifest.config)
        return [f"The backup's config, with its routes and channels, was not applied. It is in {copy_path}"]


def _select_agent_ids(
    path: Path, manifest: BackupManifest, backup_config: MuntinConfig, requested_agent_id: str | None
) -> list[str]:
    """Return the archived agent ids that match `requested_agent_id`. Raise `MuntinError` if none does."""
    archived_ids = [
        agent_id
        for agent_id in dict.fromkeys((*backup_config.resolved_agents, *manifest.agents))
        if agent_id in manifest.agents and is_agent_id(agent_id)
    ]
    agent_ids = [
        agent_id
        for agent_id in archived_ids
        if requested_agent_id is None or agent_id == requested_agent_id.strip().lower()
    ]
    if not agent_ids:
        hint = format_suggestion(requested_agent_id or "", archived_ids)
        raise MuntinError(f"{path} holds no agent {requested_agent_id or 'at all'}. {hint}")
    return agent_ids


async def _stage_boxes(path: Path, agent_ids: list[str], staging_directory: Path) -> dict[str, float]:
    """Extract and verify the boxes of `agent_ids` in the archive `path`. Return each one's snapshot time."""
    await asyncio.to_thread(extract_boxes, path, agent_ids, staging_directory)
    snapshot_times = {}
    for agent_id in agent_ids:
        database_path, description = (
            staging_directory / agent_id / "box.db",
            f"{agent_id}'s database in {path}",
        )
        if not database_path.is_file():
            raise MuntinError(f"{description} is missing. Nothing was restored.")
        snapshot_times[agent_id] = database_path.stat().st_mtime
        await _verify_database(database_path, description)
    return snapshot_times


async def _verify_database(database_path: Path, description: str) -> None:
    try:
        database = await Database.open(database_path, BOX_MIGRATIONS_DIRECTORY)
        try:
            is_valid = await database.fetch_all("PRAGMA quick_check") == [("ok",)]
        finally:
            await database.close()
    except MuntinError:
        is_valid = False
    if not is_valid:
        raise MuntinError(f"{description} is damaged, or from a newer muntin. Nothing was restored.")


def _replace_box(home: HomePaths, agent_id: str, staged_box_directory: Path) -> list[str]:
    """Install `staged_box_directory` as the box of `agent_id`, and move any existing box to `.replaced`.

    The agent keeps its current keys and `_RETAINED_DIRECTORY_NAMES`. The function is synchronous, so no task
    can open a partial box.
    """
    box_directory, keys_path = home.agents_directory / agent_id, CredentialStore(home, agent_id).path
    (ensure_private_directory(staged_box_directory / "state") / keys_path.name).unlink(missing_ok=True)
    if not box_directory.exists():
        staged_box_directory.rename(box_directory)
        return []
    replaced_directory = create_replaced_box_directory(home, agent_id)
    box_directory.rename(replaced_directory)
    staged_box_directory.rename(box_directory)
    # These move last, so that they are never in the staging directory, which a failure deletes.
    for name in (keys_path.relative_to(box_directory), *_RETAINED_DIRECTORY_NAMES):
        with suppress(FileNotFoundError):
            shutil.move(replaced_directory / name, box_directory / name)
    return [f"The previous box of {agent_id} is now in {replaced_directory}"]


async def _restore_secrets(credential_store: CredentialStore, secrets: SecretEntries) -> None:
    """Add `secrets` to `credential_store`. An existing credential may be newer, so it is not replaced."""
    existing_profiles = {(profile.provider, profile.name) for profile in credential_store.list_profiles()}
    for provider, profile_name, value in secrets:
        if (provider, profile_name) not in existing_profiles:
            await credential_store.add_credential(provider, profile_name, value)


async def _restore_channel_tokens(
    home: HomePaths, manifest: BackupManifest, backup_config: MuntinConfig
) -> None:
    """Store the tokens in `manifest`. They are unused until the config names their account."""
    for channel_name, channel_config in backup_config.channels.items():
        for account in channel_config.accounts:
            await _restore_secrets(
                get_account_credential_store(home, channel_name, account),
                manifest.tokens.get(f"{channel_name}:{account}", []),
            )
