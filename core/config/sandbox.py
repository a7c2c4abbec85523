"""The `sandbox` table."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field

from ..protocol.models import HOSTED_PROVIDERS
from .loader import ConfigSection, Seconds
from .web import HostEntries

_MAX_ENV_VALUE_BYTES = 100_000
_PROXY_PORT = 3128  # `sandbox.container.PROXY_PORT`, whose module is slow to import


def _validate_mount(mount_spec: str) -> str:
    if not mount_spec.startswith(("/", "~")) or not mount_spec.isprintable():
        raise ValueError(f"{mount_spec!r} is not a full path. Write one such as ~/.cargo, or /srv/data:rw.")
    return mount_spec


def _validate_secret_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} cannot name an environment variable. Write one such as GH_TOKEN.")
    if any(name.upper() in provider.env_names for provider in HOSTED_PROVIDERS.values()):
        raise ValueError(f"{name} is a model's key, which no command may have.")
    return name


def _validate_env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        _validate_secret_name(name)
        if re.fullmatch(r"PATH|HOME|PWD|(?i:https?_proxy)|GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)", name):
            hint = " To add programs, use sandbox.mounts." if name == "PATH" else ""
            raise ValueError(f"{name} is set by the sandbox, and cannot be overridden.{hint}")
        if "\0" in value or len(value.encode()) > _MAX_ENV_VALUE_BYTES:
            raise ValueError(
                f"The value of {name} must have no NUL and at most {_MAX_ENV_VALUE_BYTES:,} bytes."
            )
    return env


def _validate_host_port(port: int) -> int:
    if not 1024 <= port <= 65535:
        raise ValueError(f"{port} is not a port from 1024 to 65535, which a container can listen on.")
    if port == _PROXY_PORT:
        raise ValueError(f"{port} is the port of the sandbox's own proxy. Move the service to another port.")
    return port


MountSpecs = tuple[Annotated[str, AfterValidator(_validate_mount)], ...]


class SandboxConfig(ConfigSection):
    mode: Literal["off", "non-main", "all"] = Field("all", description="Which sessions use a container.")
    workspace_access: Literal["rw", "ro", "none"] = Field(
        "rw", description="How tools see the workspace. With none they have a private scratch folder."
    )
    network: Literal["none", "ask", "all"] | HostEntries = Field(
        "ask", description="Which hosts the proxy and web_fetch may reach; or a list of hosts."
    )
    mounts: MountSpecs = Field(
        (), description="More folders for containers, read-only unless the path ends in :rw."
    )
    toolchains: Literal["auto", "none"] = Field(
        "auto", description="Whether containers get, read-only, the programs on your PATH."
    )
    env: Annotated[dict[str, str], AfterValidator(_validate_env)] = Field(
        {}, description="Variables for every command in a container. They are not masked."
    )
    host_ports: tuple[Annotated[int, AfterValidator(_validate_host_port)], ...] = Field(
        (),
        max_length=64,
        description="This machine's loopback ports that containers reach, at the same port.",
    )
    secrets: tuple[Annotated[str, AfterValidator(_validate_secret_name)], ...] = Field(
        (), description="Names from `muntin auth add NAME --secret` that a confirmed command may receive."
    )
    image: str | None = Field(None, description="An image with Python, in place of the host's programs.")
    memory: ByteSize = Field(
        ByteSize(4 << 30), ge=64 << 20, description='For each container, such as "2GiB".'
    )
    processes: int = Field(1024, ge=32, description="Processes and threads in each container.")
    idle: Seconds = Field(600, gt=0, description="How long an unused container is kept.")
