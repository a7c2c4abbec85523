"""The root schema of `muntin.toml`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ..errors import MuntinError
from .agent import AgentConfig, AgentId, merge_sections, parse_agent_id
from .channels import ChannelsConfig
from .loader import ConfigSection, format_suggestion
from .project import ProjectConfig, ProjectDirectory
from .route_typos import RouteTypo, iter_route_typos, iter_sender_typos
from .routing import IdentitiesConfig, Route, RuleKey, SenderId, index_rules


class UiConfig(ConfigSection):
    theme: str = Field("dark", description="A built-in theme, or one in the config folder's themes/.")
    leader: str = Field("ctrl+x", description="The key that starts a chord.")
    keys: dict[str, str | tuple[str, ...]] = Field({}, description="Keys by command id.")
    bell: bool = Field(True, description="Ring and notify when a confirm waits or a run ends.")
    ascii: bool = Field(False, description="Draw with ASCII only.")
    mouse: bool = Field(True, description="Take the mouse from the terminal.")
    keyboard_protocol: bool = Field(True, description="Use the kitty keyboard protocol where there is one.")


class MuntinConfig(ConfigSection):
    default_agent: AgentId | None = Field(None, description="Who gets what no route takes. Else the first.")
    defaults: AgentConfig = Field(AgentConfig(), description="Every agent starts from these.")
    agents: dict[AgentId, AgentConfig] = Field({}, description="Each overrides the defaults by key.")
    projects: dict[ProjectDirectory, ProjectConfig] = Field(
        {}, description="Each overrides every agent's `sandbox` and `mcp` keys inside one directory."
    )
    owner: tuple[SenderId, ...] = Field((), description="Senders who are you. The terminal always is.")
    routes: tuple[Route, ...] = Field((), description="Who answers what. The most specific rule wins.")
    identities: IdentitiesConfig = Field({}, description="One person's ids on several channels, by name.")
    channels: ChannelsConfig = Field({}, description="The channels to connect.")
    ui: UiConfig = UiConfig()

    @cached_property
    def resolved_agents(self) -> dict[str, AgentConfig]:
        """The config of every agent, merged with the defaults."""
        return {
            agent_id: merge_sections(self.defaults, agent_config).with_projects(self.projects)
            for agent_id, agent_config in self.agents.items()
        } or {"main": self.defaults.with_projects(self.projects)}

    @cached_property
    def route_indexes(self) -> dict[RuleKey, int]:
        return index_rules(self.routes, self.identities)

    @cached_property
    def identity_by_sender(self) -> dict[str, str]:
        """The name in `[identities]` of each sender."""
        return {sender: name for name, senders in self.identities.items() for sender in senders}

    @cached_property
    def route_typos(self) -> list[RouteTypo]:
        return list(iter_route_typos(self.routes, self.identities, self.channels))

    @cached_property
    def warnings(self) -> list[str]:
        """A description of each setting that is valid but can match no message."""
        warnings = [*map(str, self.route_typos), *iter_sender_typos("owner", self.owner)]
        for name, senders in self.identities.items():
            warnings += iter_sender_typos(f"identities.{name}", senders)
        return warnings

    def resolve_agent_id(self, raw_id: str | None) -> str:
        """Return the configured agent id for `raw_id`, or the default agent's if it is None."""
        if raw_id is None:
            return self.default_agent or next(iter(self.resolved_agents))
        if (agent_id := raw_id.strip().lower()) not in self.resolved_agents:
            raise MuntinError(
                f"There is no agent {raw_id}. {format_suggestion(raw_id, self.resolved_agents)}"
            )
        return agent_id

    def iter_agent_references(self) -> Iterator[tuple[str, str]]:
        """Yield the config key and the agent id of each setting that refers to an agent."""
        if self.default_agent:
            yield "default_agent", self.default_agent
        for route_number, route in enumerate(self.routes, 1):
            yield f"routes[{route_number}].agent", route.agent
        tables = {"defaults": self.defaults} | {
            f"agents.{agent_id}": agent_config for agent_id, agent_config in self.agents.items()
        }
        for table_name, agent_config in tables.items():
            for agent_id in agent_config.subagents.allow_agents:
                yield f"{table_name}.subagents.allow_agents", agent_id

    @field_validator("agents", mode="before")
    @classmethod
    def _reject_duplicate_agents(cls, agents: Any) -> Any:
        if isinstance(agents, dict) and len({parse_agent_id(raw_id) for raw_id in agents}) < len(agents):
            raise ValueError("two agents have the same id but for letter case. Keep one.")
        return agents

    @model_validator(mode="after")
    def _validate_agent_references(self) -> Self:
        for config_key, agent_id in self.iter_agent_references():
            if agent_id not in self.resolved_agents:
                suggestion = format_suggestion(agent_id, self.resolved_agents)
                raise ValueError(f"{config_key}: there is no agent {agent_id}. {suggestion}")
        return self

    @model_validator(mode="after")
    def _reject_conflicting_routes(self) -> Self:
        _ = self.route_indexes
        return self
