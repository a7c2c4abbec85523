"""The `[projects."DIRECTORY"]` tables: the owner's settings for one project."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from .loader import ConfigSection
from .mcp import McpServerConfig, ServerName
from .sandbox import SandboxConfig


def _validate_directory(directory: str) -> str:
    if not directory.startswith(("/", "~")) or not directory.isprintable():
        raise ValueError(f'{directory!r} is not a full path. Write one such as [projects."~/code/web"].')
    return directory


ProjectDirectory = Annotated[str, AfterValidator(_validate_directory)]


def resolve_project_directory(directory: str) -> Path:
    """Return the real path of `directory`, the key of a project's table."""
    return Path(os.path.realpath(os.path.expanduser(directory)))  # noqa: PTH111 - Path.expanduser can raise


class ProjectConfig(ConfigSection):
    sandbox: SandboxConfig = Field(SandboxConfig(), description="Overrides the agent's `sandbox` by key.")
    mcp: dict[ServerName, McpServerConfig] = Field({}, description="MCP servers for this project only.")
