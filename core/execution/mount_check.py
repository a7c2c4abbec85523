"""Find the configured mounts that would keep a container from starting."""

from collections.abc import Iterator

from ..config.agent import AgentConfig
from ..config.sandbox import SandboxConfig
from ..errors import MuntinError
from ..paths import HomePaths
from .mount_plan import resolve_extra_mounts


def list_mount_errors(home: HomePaths, agent_id: str, config: AgentConfig) -> Iterator[str]:
    """Yield a message for each invalid mount in `config`, in its projects' tables or in its MCP servers."""
    configs = [config, *(config.apply_project(str(directory)) for directory in config.project_directories)]
    mount_specs = [
        *[*config.sandbox.mounts for config in configs],
        *[*server.mounts for config in configs for server in config.mcp.values() if server.enabled],
    ]
    for mount_spec in dict.fromkeys(mount_specs):
        try:
            resolve_extra_mounts(home, agent_id, SandboxConfig(mounts=(mount_spec,)))
        except MuntinError as error:
            yield f"{agent_id}: {error}"
