"""Requests about `muntin.toml`.

A `key` is a dotted TOML key. All except `GetConfig` accept an invalid file.
"""

from .wire import GatewayRequest


class GetConfig(GatewayRequest[object], frozen=True):
    """Get the effective value of `key`, from the file or a default. An empty `key` gets the whole config."""

    key: str = ""
    agent: str | None = None


class SetConfig(GatewayRequest[str], frozen=True):
    """Set `key` to a TOML value or a bare string, or remove it if `value` is None. Returns the full key."""

    key: str
    value: str | None
    agent: str | None = None


class ReplaceConfig(GatewayRequest[None], frozen=True):
    """Save `text` if it is valid and the file still contains `expected_text`."""

    text: str
    expected_text: str


class CheckConfig(GatewayRequest[list[str]], frozen=True):
    """List every error in `muntin.toml` and in each agent's `models.toml`."""


class ListConfigWarnings(GatewayRequest[list[str]], frozen=True):
    """List the settings that are valid but can match no message, such as a route with a mistyped account."""


class ListConfigOverrides(GatewayRequest[list[str]], frozen=True):
    """List the agents' and projects' keys that take precedence over `key` in `[defaults]`."""

    key: str


class GetConfigSchema(GatewayRequest[object], frozen=True):
    """Get the JSON Schema of `muntin.toml`, or with `models` of `models.toml`."""

    models: bool = False
