"""Merge an `ImportPlan` into the home. Existing data is kept, so a second import adds only new items."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import astuple

from ..boxes.box import Box
from ..boxes.credentials import CredentialStore
from ..channels.manager import ChannelManager
from ..clock import WallClock
from ..config.store import ConfigStore
from ..cron.job import build_job
from ..cron.scheduler import CronScheduler
from ..errors import MuntinError, format_error
from ..paths import HomePaths
from ..protocol.cron import JobSettings
from ..protocol.openclaw import ImportReport
from ..sessions.manager import SessionManager
from .config_merge import merge_config, merge_registry
from .plan import AccountPlan, AgentPlan, ImportPlan
from .planner import build_import_plan
from .restrictions import list_excluded_skills
from .source import OpenclawState
from .transcripts import TranscriptImporter, list_transcripts
from .workspaces import copy_files, list_workspace_files

_MAX_LISTED_FILES = 20


class ImportAgent(Protocol):
    """The services of one agent that an import writes to."""

    @property
    def box(self) -> Box: ...

    @property
    def sessions(self) -> SessionManager: ...

    @property
    def cron(self) -> CronScheduler: ...


@dataclass(frozen=True, slots=True)
class ImportDestination:
    """The home that an import writes to, and the services that it needs from the gateway."""

    home: HomePaths
    clock: WallClock
    config_store: ConfigStore
    channels: ChannelManager
    get_agent: Callable[[str], Awaitable[ImportAgent]]
    is_box_in_use: Callable[[Box], Awaitable[bool]]


async def import_openclaw(path: Path, destination: ImportDestination, *, dry_run: bool) -> ImportReport:
    """Import the state directory `path` into `destination`. With `dry_run`, report without saving."""
    with await asyncio.to_thread(OpenclawState, path) as source:
        plan = await asyncio.to_thread(build_import_plan, source)
        await _PlanImporter(source, plan, destination, should_save=not dry_run).apply_plan()
    return ImportReport(*(list(dict.fromkeys(lines)) for lines in astuple(plan.report)))


class _PlanImporter:
    """Applies one plan, and records each imported or skipped item in the plan's report."""

    def __init__(
        self, source: OpenclawState, plan: ImportPlan, destination: ImportDestination, should_save: bool
    ) -> None:
        self._source, self._plan, self._should_save = source, plan, should_save
        self._home, self._clock = destination.home, destination.clock
        self._config_store, self._channels = destination.config_store, destination.channels
        self._get_agent, self._is_box_in_use = destination.get_agent, destination.is_box_in_use
        self._report_imported, self._report_skipped = plan.report.imported.append, plan.report.skipped.append

    async def apply_plan(self) -> None:
        """Run the import steps in dependency order.

        A channel connects only after its chats are imported. Jobs are last, because one may deliver to a chat
        on a channel.
        """
        existing_agent_ids = [
            agent_id
            for agent_id in self._config_store.reload_config().resolved_agents
            if (self._home.agents_directory / agent_id / "box.db").exists()
        ]
        in_use_agent_ids = [
            agent_id
            for agent_id in existing_agent_ids
            if await self._is_box_in_use((await self._get_agent(agent_id)).box)
        ]
        merge_config(self._home, self._plan, in_use_agent_ids, self._should_save)
        self._config_store.reload_config()
        await self._run_for_each_agent("models and keys", self._import_models_and_keys)
        await self._run_for_each_agent("workspace", self._import_workspace)
        await self._run_for_each_agent("transcripts", self._import_transcripts)
        for account in self._plan.accounts:
            await self._admit_senders(account)
            await self._connect_account(account)
        await self._run_for_each_agent("jobs", self._import_jobs)

    async def _run_for_each_agent(
        self, step_name: str, import_step: Callable[[AgentPlan], Awaitable[None]]
    ) -> None:
        for agent_plan in self._plan.agents.values():
            try:
                await import_step(agent_plan)
            except (MuntinError, OSError) as error:
                self._report_skipped(f"{agent_plan.id}'s {step_name}: {format_error(error)}")

    async def _import_models_and_keys(self, agent_plan: AgentPlan) -> None:
        merge_registry(self._home, self._plan, agent_plan, self._should_save)
        existing_profiles = {
            (profile.provider, profile.name)
            for profile in CredentialStore(self._home, agent_plan.id).list_profiles()
        }
        for (provider, profile_name), api_key in agent_plan.keys.items():
            if (provider, profile_name) in existing_profiles:
                self._report_skipped(f"{agent_plan.id} has the key {provider} {profile_name} already.")
                continue
            if self._should_save:
                await (await self._get_agent(agent_plan.id)).box.credentials.add_credential(
                    provider, profile_name, api_key
                )
            self._report_imported(f"Key {provider} {profile_name}, for {agent_plan.id}")

    async def _import_workspace(self, agent_plan: AgentPlan) -> None:
        source_directory = agent_plan.workspace
        if not source_directory.is_dir():
            raise MuntinError(f"There is no directory {source_directory}.")
        files, is_complete = await asyncio.to_thread(
            list_workspace_files, source_directory, (self._source.directory, Path.home(), *self._home)
        )
        skill_files, _ = await asyncio.to_thread(list_workspace_files, self._source.directory / "skills", ())
        files = {"skills" / relative_path: file for relative_path, file in skill_files.items()} | files
        for directory in await asyncio.to_thread(list_excluded_skills, agent_plan, files):
            files = {path: file for path, file in files.items() if not path.is_relative_to(directory)}
            self._plan.report.stricter.append(f"{agent_plan.id} does not get {directory}: it was disabled.")
        if not is_complete:
            self._report_skipped(
                f"{source_directory} is too large or contains keys, "
                "so only its prompts, memory and skills are imported."
            )
        copied_count, conflicting_paths = len(files), list[Path]()
        if self._should_save:
            box = (await self._get_agent(agent_plan.id)).box
            copied_count, conflicting_paths = await asyncio.to_thread(copy_files, files, box.workspace)
        if conflicting_paths:
            listed_paths = ", ".join(map(str, conflicting_paths[:_MAX_LISTED_FILES]))
            self._report_skipped(
                f"{agent_plan.id} keeps its own version of {len(conflicting_paths)} files: {listed_paths}"
            )
        if copied_count:
            self._report_imported(f"Workspace {source_directory}, for {agent_plan.id}: {copied_count} files")

    async def _import_transcripts(self, agent_plan: AgentPlan) -> None:
        transcripts = await asyncio.to_thread(list_transcripts, self._source, agent_plan)
        imported_count = len(transcripts)
        if self._should_save:
            agent = await self._get_agent(agent_plan.id)
            importer = TranscriptImporter(
                agent.box, agent.sessions, self._config_store.reload_config(), self._clock
            )
            imported_count = await importer.import_transcripts(transcripts)
        if imported_count:
            self._report_imported(f"Transcripts, for {agent_plan.id}: {imported_count}")

    async def _admit_senders(self, account: AccountPlan) -> None:
        """Admit the senders of `account`. A sender that the owner has blocked in muntin stays blocked."""
        contacts = self._channels.contacts
        for sender in account.admitted_senders:
            if str(sender) in self._plan.owner_ids:
                continue
            if await contacts.load_admission_status(sender, account.name) in (None, "waiting"):
                if self._should_save:
                    await contacts.set_admission_status(sender, account.name, "admitted")
                self._report_imported(f"Admitted {sender}, on account {account.name}")

    async def _connect_account(self, account: AccountPlan) -> None:
        account_label = f"{account.channel} account {account.name}"
        existing_config = self._config_store.reload_config().channels.get(account.channel)
        if account.tokens is None:
            return
        try:
            if existing_config and (
                account.name in existing_config.accounts or existing_config.base_url != account.base_url
            ):
                raise MuntinError("The account exists already, or the channel has a different base_url.")
            if self._should_save:
                await self._channels.add_account(
                    account.channel, account.name, account.tokens, account.base_url
                )
            self._report_imported(f"Channel {account_label}. Stop OpenClaw: two programs cannot share a bot.")
        except MuntinError as error:
            self._report_skipped(f"The {account_label}: {error}")

    async def _import_jobs(self, agent_plan: AgentPlan) -> None:
        for job_name, settings in agent_plan.jobs.items():
            try:
                build_job(job_name, settings, self._clock.get_time())
                is_paused = job_name in agent_plan.paused_jobs
                if self._should_save:
                    await self._add_job(agent_plan.id, job_name, settings, is_paused)
                self._report_imported(
                    f"Job {job_name}, for {agent_plan.id}, {'paused' if is_paused else 'enabled'}"
                )
            except MuntinError as error:
                self._report_skipped(f"The job {job_name}: {error}")

    async def _add_job(self, agent_id: str, job_name: str, settings: JobSettings, is_paused: bool) -> None:
        """Add the job. It keeps a recipient that is not reachable yet, as on an unlinked WhatsApp."""
        agent = await self._get_agent(agent_id)
        await agent.cron.add_job(job_name, settings, paused=is_paused, verify_recipient=False)
        if settings.deliver not in (None, "none"):
            try:
                await self._channels.recipients.resolve_recipient(agent_id, settings.deliver or "")
            except MuntinError as error:
                self._plan.report.stricter.append(
                    f"The job {job_name} reports to main until it can reach {settings.deliver}. {error}"
                )
