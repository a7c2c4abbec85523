"""The import plan: what an import would add, expressed as muntin settings."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pydantic import BaseModel, ValidationError

from ..config.key_paths import iter_leaf_values
from ..config.loader import format_validation_error
from ..protocol.channel_ids import SenderId
from ..protocol.cron import JobSettings
from ..protocol.openclaw import ImportReport
from .node import JsonNode

SettingsTable = dict[str, Any]


@dataclass
class AgentPlan:
    """One OpenClaw agent's source locations, and the settings, keys and jobs to import for it."""

    id: str
    entry: JsonNode  # The agent's table in OpenClaw's config.
    defaults: JsonNode
    agent_directory: Path  # OpenClaw's agentDir.
    workspace: Path
    settings: SettingsTable = field(default_factory=dict)
    registry: SettingsTable = field(default_factory=dict)
    keys: dict[tuple[str, str], str] = field(default_factory=dict)  # By provider and profile name.
    jobs: dict[str, JobSettings] = field(default_factory=dict)
    paused_jobs: set[str] = field(default_factory=set)
    disabled_skills: set[str] = field(default_factory=set)
    sandboxed_tools: list[str] | None = None  # Set if only the sessions other than main were sandboxed.
    allowed_skills: list[str] | None = None  # None allows every skill that is not disabled.

    @property
    def database_path(self) -> Path:
        return self.agent_directory / "openclaw-agent.sqlite"

    def get_layers(self, *key_path: str) -> list[JsonNode]:
        """Return the agent's table at `key_path`, then the defaults' table at `key_path`."""
        nodes = [self.entry, self.defaults]
        for key in key_path:
            nodes = [node[key] for node in nodes]
        return nodes


@dataclass
class AccountPlan:
    """One channel account to connect, and the senders to admit to it."""

    channel: str
    name: str
    tokens: list[str] | None  # None if the account must be set up again manually.
    base_url: str | None
    admitted_senders: list[SenderId]


@dataclass
class ImportPlan:
    """Everything to import, and the report that planning and importing both append to."""

    agents: dict[str, AgentPlan]
    default_agent_id: str
    routes: list[SettingsTable] = field(default_factory=list)
    owner_ids: list[str] = field(default_factory=list)
    # The ids of the main session's sender, if it had only one.
    sole_sender_ids: list[str] = field(default_factory=list)
    identities: dict[str, list[str]] = field(default_factory=dict)
    accounts: list[AccountPlan] = field(default_factory=list)
    report: ImportReport = field(default_factory=lambda: ImportReport([], [], []))

    def validate_or_skip(self, schema: type[BaseModel], table: SettingsTable, label: object) -> bool:
        """Return True if `table` matches `schema`. Otherwise report `label` as skipped, with the reason."""
        try:
            schema.model_validate(table)
        except ValidationError as error:
            self.report.skipped.append(f"{label}: {format_validation_error(error)}")
            return False
        return True


def normalize_id(raw_id: str) -> str:
    """Normalize `raw_id` as OpenClaw does."""
    return re.sub(r"[^a-z0-9_-]+", "-", normalize("NFKC", raw_id).lower()).strip("-_")[:64] or "main"


def drop_none_values(table: SettingsTable) -> SettingsTable:
    """Return `table` without its None values, and without the nested tables that become empty."""
    result: SettingsTable = {}
    for (*parent_keys, leaf_key), value in iter_leaf_values(table):
        if value is not None:
            current_table = result
            for key in parent_keys:
                current_table = current_table.setdefault(key, {})
            current_table[leaf_key] = value
    return result


def get_first_not_none(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
