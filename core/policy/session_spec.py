"""The settings that a session runs under, and the pure functions that derive them from the config."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict

from ..config.agent import AgentConfig
from ..config.sandbox import SandboxConfig
from ..config.tools import ConfirmMode, ToolFilterConfig
from ..protocol.events import ThinkingLevel
from ..protocol.views import SessionInfo, SessionKind

CHAT_ONLY_TOOLS = ("cron", "message", "ask_user")

# The config keys that hold a `ToolFilterConfig`. Stored specs and jobs contain these values.
type ToolFilterKey = Literal["tools", "guests.tools", "subagents.tools"]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ToolRule(_FrozenModel):
    """A filter that a tool must pass to be available. `source` names the setting that it comes from."""

    source: str
    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()

    @classmethod
    def from_filter(cls, config_key: ToolFilterKey, tool_filter: ToolFilterConfig) -> Self:
        return cls(source=config_key, allow=tool_filter.allow, deny=tool_filter.deny)

    @property
    def is_config_filter(self) -> bool:
        """Whether `source` is a config key that has `allow` and `deny` lists."""
        return self.source in get_args(ToolFilterKey.__value__)


class SessionSpec(_FrozenModel):
    """A session's settings. A run's spec is stored at creation; a chat's is recomputed for each turn."""

    model: str
    fallbacks: tuple[str, ...] = ()
    thinking: ThinkingLevel
    system_prompt: str = ""
    rules: tuple[ToolRule, ...]
    elevated: tuple[str, ...] = ()
    confirm: ConfirmMode
    sandbox: SandboxConfig
    sandboxed: bool
    project: str | None = None
    guest: str | None = None  # the guest whose memory and scratch directory replace the owner's
    allow_agents: tuple[str, ...] = ()
    depth: int = 0
    timeout: float | None = None  # seconds of work, excluding waits for a confirm or a concurrency slot
    budget_usd: float | None = None
    cleanup: Literal["keep", "delete"] = "keep"


def build_chat_spec(
    config: AgentConfig, kind: SessionKind, *, project: str | None, guest: str | None
) -> SessionSpec:
    """Build the spec that `config` gives a chat of `kind`. A `guest` chat is restricted and sandboxed."""
    config = config.apply_project(project if guest is None else None)
    mode = config.sandbox.mode
    spec = SessionSpec(
        model=config.model or "",
        fallbacks=config.fallbacks,
        thinking=config.thinking,
        rules=(ToolRule.from_filter("tools", config.tools),),
        elevated=config.tools.elevated if kind == "main" else (),
        confirm=config.tools.confirm,
        sandbox=config.sandbox,
        sandboxed=mode == "all" or (mode == "non-main" and kind != "main"),
        project=project,
        allow_agents=config.subagents.allow_agents,
    )
    if config.subagents.max_depth == 0:
        spec = _deny_spawning(spec)
    if guest is None:
        return spec
    guest_overrides = {
        "guest": guest,
        "rules": (*spec.rules, ToolRule.from_filter("guests.tools", config.guests.tools)),
        "sandbox": config.sandbox.model_copy(
            update={
                "workspace_access": "none",
                "mounts": (),
                "secrets": (),
                "toolchains": "none",
                "env": {},
                "host_ports": (),
            }
        ),
        "sandboxed": True,
        "elevated": (),
        "project": None,
        "allow_agents": (),
    }
    return spec.model_copy(update=guest_overrides)


def resolve_spec(
    config: AgentConfig, info: SessionInfo, *, chat_guest: str | None, turn_guest: str | None
) -> SessionSpec:
    """Build the spec that `config` gives the existing chat described by `info`.

    `chat_guest` is the guest to whom the chat belongs, and `turn_guest` the guest whom its running turn
    answers. A shared chat with a guest's message in its context is restricted even if both are None.
    """
    guest = chat_guest or None
    if guest is None and info.guest:
        guest = turn_guest or info.key
    return build_chat_spec(config, info.kind, project=info.project, guest=guest)


def copy_model_settings(source_spec: SessionSpec, target_spec: SessionSpec) -> SessionSpec:
    """Return `target_spec` with the model, fallbacks, thinking level and system prompt of `source_spec`."""
    field_names = ("model", "fallbacks", "thinking", "system_prompt")
    return target_spec.model_copy(update={name: getattr(source_spec, name) for name in field_names})


def build_run_spec(
    creator_spec: SessionSpec, config: AgentConfig, kind: Literal["subagent", "cron"]
) -> SessionSpec:
    """Build the spec of an unattended run of `kind`, with at most the permissions of `creator_spec`."""
    rules = [
        *creator_spec.rules,
        ToolRule(source="the rule for sub-agents and cron runs", deny=CHAT_ONLY_TOOLS),
    ]
    depth = creator_spec.depth
    if kind == "subagent":
        depth += 1
        rules.append(ToolRule.from_filter("subagents.tools", config.subagents.tools))
    spec = creator_spec.model_copy(
        update={
            "rules": tuple(dict.fromkeys(rules)),
            "elevated": (),
            "sandboxed": creator_spec.sandboxed or creator_spec.sandbox.mode != "off",
            "depth": depth,
        }
    )
    return _deny_spawning(spec) if spec.depth >= config.subagents.max_depth else spec


def _deny_spawning(spec: SessionSpec) -> SessionSpec:
    rule = ToolRule(source="subagents.max_depth", deny=("group:sessions",))
    return spec.model_copy(update={"rules": (*spec.rules, rule)})
