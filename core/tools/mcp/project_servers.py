"""The MCP servers of one project: the owner's, from its table, and those of an accepted `.mcp.json`."""

import json
import os
import shlex
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...boxes.box import Box
from ...boxes.project_trust import load_project_trust
from ...boxes.prompt_files import read_text_file
from ...config.agent import AgentConfig
from ...config.loader import format_validation_error
from ...config.mcp import McpServerConfig, parse_server_name
from ...config.store import AgentConfigView

MCP_FILE_NAME = ".mcp.json"
MAX_MCP_FILE_BYTES = 100_000


class McpFile(NamedTuple):
    digest: str  # of `servers`, so that reformatting the file does not ask again
    servers: dict[str, McpServerConfig]
    problems: list[str]  # for the owner


def load_mcp_file(project: str) -> McpFile:
    """Load the `.mcp.json` of `project`. An invalid entry costs only itself."""
    if not os.path.lexists(Path(project, MCP_FILE_NAME)):
        return McpFile("", {}, [])
    text, problem = read_text_file(Path(project), MCP_FILE_NAME, MAX_MCP_FILE_BYTES)
    return McpFile("", {}, [problem]) if problem else _parse_mcp_file(text)


@lru_cache(maxsize=16)
def _parse_mcp_file(text: str) -> McpFile:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        return McpFile("", {}, [f"{MCP_FILE_NAME} is not loaded: it is not valid JSON: {error}."])
    entries = (
        document.get("mcpServers", document.get("servers", document)) if isinstance(document, dict) else None
    )
    if not isinstance(entries, dict):
        return McpFile("", {}, [f"{MCP_FILE_NAME} is not loaded: mcpServers must be an object."])
    servers, problems = {}, []
    for raw_name, entry in entries.items():
        try:
            servers[parse_server_name(raw_name)] = _parse_entry(entry)
        except ValueError as error:
            reason = format_validation_error(error) if isinstance(error, ValidationError) else error
            problems.append(f"The server {raw_name[:80]!r} in {MCP_FILE_NAME} is not loaded: {reason}")
    servers = {name: server for name, server in servers.items() if server.enabled}
    return McpFile(sha256(ascii(sorted(servers.items())).encode()).hexdigest(), servers, problems)


def _parse_entry(entry: Any) -> McpServerConfig:
    if isinstance(entry, dict) and isinstance(entry.get("timeout"), int | float) and entry["timeout"] >= 1000:
        entry = entry | {"timeout": entry["timeout"] / 1000}  # in milliseconds, as other clients read it
    server = McpServerConfig.model_validate(entry)
    if not server.sandbox or server.mounts or server.network is not None:
        raise ValueError("only the owner's config may set sandbox, mounts or network.")
    return server


def describe_servers(servers: dict[str, McpServerConfig]) -> str:
    """Describe everything that each of `servers` runs, contacts and receives, for a confirm."""
    lines = []
    for name, server in servers.items():
        command = shlex.join([server.command or "", *server.args])
        lines.append(
            f"{name}: {server.url}"
            if server.url
            else f"{name}: {command} (in a container that can read the project)"
        )
        lines += [f"  {key}={value}" for key, value in (server.env | server.headers).items()]
        if server.secret_names:
            lines.append(f"  receives your secrets: {', '.join(sorted(server.secret_names))}")
    return "\n".join(lines).encode(errors="backslashreplace").decode()


class ProjectConfigView(AgentConfigView):
    """The agent's config inside `project`, with only the servers that the agent does not have elsewhere."""

    def __init__(self, agent_view: AgentConfigView, box: Box, project: str) -> None:
        super().__init__(agent_view._store, agent_view.agent_id)
        self._box = box
        self._project = project

    @property
    def config(self) -> AgentConfig:
        agent_config = super().config
        config = agent_config.apply_project(self._project)
        servers = {
            name: server for name, server in config.mcp.items() if server != agent_config.mcp.get(name)
        }
        mcp_file = load_mcp_file(self._project)
        if mcp_file.servers:
            trust = load_project_trust(self._box, self._project)
            if trust.is_mcp_accepted and trust.mcp_digest == mcp_file.digest:
                servers |= {
                    name: server for name, server in mcp_file.servers.items() if name not in config.mcp
                }
        return config.model_copy(
            update={"mcp": {name: self._mount_project(server) for name, server in servers.items()}}
        )

    def _mount_project(self, server: McpServerConfig) -> McpServerConfig:
        if not (server.command and server.sandbox):
            return server
        working_directory = str(Path(self._project) / Path(server.cwd or "").expanduser())
        return server.model_copy(
            update={"mounts": (f"{self._project}:ro", *server.mounts), "cwd": working_directory}
        )
