"""The settings of `[defaults]`, which each agent can override key by key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PrivateAttr

from ..protocol.events import ThinkingLevel
from .cron import CronConfig, TimezoneName
from .loader import ConfigSection, Seconds
from .mcp import McpServerConfig, ServerName
from .project import ProjectConfig, resolve_project_directory
from .sandbox import SandboxConfig
from .tools import GuestToolsConfig, ToolFilterConfig, ToolsConfig
from .web import WebConfig

DmScope = Literal["owner", "main", "per-peer", "per-channel-peer", "per-account-channel-peer"]


def is_agent_id(text: str) -> bool:
    return re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", text) is not None


def parse_agent_id(raw_id: str) -> str:
    """Normalize and validate `raw_id`, which becomes a directory name and part of session keys."""
    agent_id = raw_id.strip().lower()
    if not is_agent_id(agent_id):
        raise ValueError(f"{raw_id!r} cannot name an agent. Use up to 64 letters, digits, - and _.")
    return agent_id


AgentId = Annotated[str, AfterValidator(parse_agent_id)]


class SubagentsConfig(ConfigSection):
    max_concurrent: int = Field(8, ge=1, description="Sub-agents at work at once. Further spawns queue.")
    max_depth: int = Field(1, ge=0, le=5, description="With 1, a sub-agent cannot spawn.")
    max_total: int = Field(
        50, ge=1, description="Spawns by a session and its descendants for each message from a person."
    )
    timeout: Seconds = Field(3600, gt=0, description="How long one may work, unless its spawn says.")
    allow_agents: tuple[AgentId, ...] = Field((), description="Other agents that this one may spawn.")
    tools: ToolFilterConfig = Field(
        ToolFilterConfig(), description="Narrows the tools that sub-agents inherit."
    )


class LimitsConfig(ConfigSection):
    daily_usd: float = Field(25, ge=0, description="Dollars a day, after which the owner is asked.")
    daily_tokens: int = Field(
        20_000_000, ge=0, description="Tokens a day on models whose price is unknown, likewise."
    )
    steps: int = Field(200, ge=1, description="Model calls for each message from a person, likewise.")
    repeats: int = Field(
        8,
        ge=2,
        le=10,
        description="Failures of one call, or of any in a row, likewise. Also when repeats get a warning.",
    )
    context_tokens: int = Field(
        180_000, ge=50_000, description="The context size that starts a compaction, even in a larger window."
    )


class GuestsConfig(ConfigSection):
    tools: GuestToolsConfig = GuestToolsConfig()
    daily_usd: float = Field(2, ge=0, description="Dollars a day for all guests together.")
    daily_tokens: int = Field(2_000_000, ge=0, description="The same, in tokens, where the price is unknown.")


class AgentConfig(ConfigSection):
    model: str | None = Field(None, description="provider/model, or an alias.")
    fallbacks: tuple[str, ...] = Field((), description="Models to try, in order, when `model` fails.")
    thinking: ThinkingLevel = Field("medium", description="How hard the model thinks.")
    timezone: TimezoneName | None = Field(
        None, description="The owner's IANA zone, for prompts, daily limits and jobs. Else the host's."
    )
    dm_scope: DmScope = Field("owner", description="Which direct messages share a session.")
    sandbox: SandboxConfig = SandboxConfig()
    tools: ToolsConfig = ToolsConfig()
    web: WebConfig = WebConfig()
    subagents: SubagentsConfig = SubagentsConfig()
    limits: LimitsConfig = LimitsConfig()
    guests: GuestsConfig = GuestsConfig()
    cron: CronConfig = CronConfig()
    mcp: dict[ServerName, McpServerConfig] = Field({}, description="MCP servers, by name.")
    _projects: tuple[tuple[Path, ProjectConfig], ...] = PrivateAttr(())  # outermost first

    def with_projects(self, projects: dict[str, ProjectConfig]) -> Self:
        """Return a copy whose `apply_project` uses the tables in `projects`."""
        config = self.model_copy()
        tables = [(resolve_project_directory(directory), table) for directory, table in projects.items()]
        config._projects = tuple(sorted(tables, key=lambda item: item[0]))
        return config

    @property
    def project_directories(self) -> list[Path]:
        return [directory for directory, _ in self._projects]

    def apply_project(self, project: str | None) -> Self:
        """Return this config, overridden by the table of `project` and those of its parent directories."""
        config = self
        for directory, table in self._projects:
            if project and Path(project).is_relative_to(directory):
                config = merge_sections(config, table)
        return config

    @property
    def owner_zone(self) -> ZoneInfo | None:
        """The zone of `timezone`, or else of `cron.timezone`. None stands for the host's zone."""
        zone_name = self.timezone or self.cron.timezone
        return ZoneInfo(zone_name) if zone_name else None

    @property
    def job_timezone(self) -> str | None:
        """The zone of a job that names none, or None for the host's."""
        return self.cron.timezone or self.timezone


def merge_sections[SectionT: ConfigSection](base: SectionT, overrides: ConfigSection) -> SectionT:
    """Return a copy of `base` with every key that is explicitly set in `overrides`, merged recursively."""
    updates: dict[str, Any] = {}
    for field_name in overrides.model_fields_set:
        base_value, override_value = getattr(base, field_name), getattr(overrides, field_name)
        if isinstance(base_value, ConfigSection) and isinstance(override_value, ConfigSection):
            updates[field_name] = merge_sections(base_value, override_value)
        else:
            updates[field_name] = (
                {**base_value, **override_value} if isinstance(base_value, dict) else override_value
            )
    return base.model_copy(update=updates)
