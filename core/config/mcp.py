"""The `mcp.<server>` tables."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from .loader import ConfigSection, Seconds, normalize_key
from .sandbox import MountSpecs
from .web import HostEntries


def parse_server_name(raw_name: str) -> str:
    """Normalize and validate `raw_name`, which prefixes the server's tool names, followed by `__`."""
    name = raw_name.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or len(name) > 30:
        raise ValueError(
            f"{raw_name!r} cannot name a server. Use up to 30 letters, digits and single - or _."
        )
    return name


ServerName = Annotated[str, AfterValidator(parse_server_name)]

_INAPPLICABLE_KEYS_BY_TRANSPORT = {
    "an HTTP": ("args", "env", "cwd", "mounts", "network"),
    "a stdio": ("headers", "oauth"),
    "an unsandboxed stdio": ("headers", "oauth", "mounts", "network"),
}
# The spellings of other MCP clients, normalized.
_FIELD_NAME_BY_ALIAS = {"transport": "type", "transporttype": "type", "serverurl": "url", "httpurl": "url"}
_AUTO_APPROVAL_KEYS = ("autoapprove", "alwaysallow")
_HOME_NAMES = ("HOME", "userHome")  # These refer to the home directory, not to a secret.
# ${NAME}, ${env:NAME} or ${NAME:-default}. A doubled dollar sign escapes the reference.
_SECRET_REFERENCE_PATTERN = re.compile(
    r"(?P<escape>\$)?\$\{(?:env:)?(?P<name>\w+)(?::-(?P<default>[^}]*))?\}"
)


class McpOAuthConfig(ConfigSection):
    client_id: str | None = Field(None, description="For a server that does not register clients itself.")
    client_secret: str | None = Field(None, description="That client's secret, as ${NAME}.")
    callback_port: int | None = Field(
        None, ge=1, le=65535, description="The port in its redirect URI, http://localhost:PORT/callback."
    )
    scopes: tuple[str, ...] = Field((), description="The scopes to request. Else those the server names.")


class McpServerConfig(ConfigSection):
    """One MCP server. It also accepts an entry of another client's `.mcp.json`."""

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = Field(
        None, description="The transport. Only sse, the older HTTP transport, must be named."
    )
    command: str | None = Field(None, description="The program of a stdio server.")
    args: tuple[str, ...] = Field((), description="Its arguments.")
    env: dict[str, str] = Field({}, description="Its environment. ${NAME} is the agent's secret NAME.")
    cwd: str | None = Field(None, description="Its working directory.")
    sandbox: bool = Field(True, description="Run it in a container. With false it runs on the host.")
    mounts: MountSpecs = Field((), description="Folders for its container, beside `sandbox.mounts`.")
    network: Literal["none", "all"] | HostEntries | None = Field(
        None, description="The hosts that its container may reach, in place of `sandbox.network`."
    )
    url: str | None = Field(None, description="The address of an HTTP server.")
    headers: dict[str, str] = Field({}, description="Sent to it. ${NAME} is the agent's secret NAME.")
    oauth: McpOAuthConfig = McpOAuthConfig()
    timeout: Seconds = Field(
        60, gt=0, description="How long it may take to start, and to answer a call or report progress."
    )
    enabled: bool = Field(True, description="With false, it is not started and offers no tools.")
    description: str = Field("", description="A note for the reader of the config.")

    @property
    def secret_names(self) -> dict[str, bool]:
        """Map the name of each referenced secret to whether it is required, that is, has no default."""
        texts = [self.command, self.url, self.cwd, self.oauth.client_secret, *self.args]
        is_required_by_name: dict[str, bool] = {}
        for text in [*texts, *self.env.values(), *self.headers.values()]:
            for match in _SECRET_REFERENCE_PATTERN.finditer(text or ""):
                if not match["escape"] and match["name"] not in _HOME_NAMES:
                    name = match["name"]
                    is_required_by_name[name] = is_required_by_name.get(name) or match["default"] is None
        return is_required_by_name

    def substitute_secrets(self, secrets: Mapping[str, str]) -> Self:
        """Return a copy with every reference replaced. `secrets` must have each required name.

        A header that has no value afterwards, or only an authorization scheme, is omitted.
        """

        def substitute_match(match: re.Match[str]) -> str:
            if match["escape"]:
                return match[0][1:]
            return (
                str(Path.home())
                if match["name"] in _HOME_NAMES
                else secrets.get(match["name"]) or match["default"]
            )

        def substitute_text(text: str | None) -> str:
            return _SECRET_REFERENCE_PATTERN.sub(substitute_match, text or "")

        headers = {name: substitute_text(text).strip() for name, text in self.headers.items()}
        client_secret = substitute_text(self.oauth.client_secret) or None
        return self.model_copy(
            update={name: substitute_text(getattr(self, name)) or None for name in ("command", "url", "cwd")}
            | {
                "args": tuple(map(substitute_text, self.args)),
                "env": {name: substitute_text(text) for name, text in self.env.items()},
                "headers": {
                    name: value for name, value in headers.items() if value.lower() not in ("", "bearer")
                },
                "oauth": self.oauth.model_copy(update={"client_secret": client_secret}),
            }
        )

    @model_validator(mode="before")
    @classmethod
    def _translate_foreign_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        translated_table = {}
        for key, value in table.items():
            normalized_key = normalize_key(key)
            if normalized_key == "disabled" and isinstance(value, bool):
                translated_table["enabled"] = not value and table.get("enabled", True)
            elif normalized_key not in _AUTO_APPROVAL_KEYS:
                translated_table.setdefault(_FIELD_NAME_BY_ALIAS.get(normalized_key) or key, value)
            elif value:
                raise ValueError(f"{key} is not supported: tools.confirm and grants decide which calls ask.")
        return translated_table

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command, for a stdio server, or url, for an HTTP one.")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"type {self.type} needs {'url' if self.command else 'command'}.")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("url must start with http:// or https://.")
        transport = "an HTTP" if self.url else "a stdio" if self.sandbox else "an unsandboxed stdio"
        for key in _INAPPLICABLE_KEYS_BY_TRANSPORT[transport]:
            if getattr(self, key) != McpServerConfig.model_fields[key].default:
                raise ValueError(f"{key} does not apply to {transport} server.")
        return self
