"""The variables with which a worker starts, on the host or in a container."""

import os
import re

from ...sandbox.container import PROXY_PORT
from ..config.hosts import split_host
from .output import NON_INTERACTIVE_ENV

_PROXY_CLIENT_ENV = {
    "NODE_USE_ENV_PROXY": "1",
    # An update check would open a confirm for a host that the command does not need.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    # The default timeouts are under a minute, and can expire while a host confirm is pending.
    "PIP_TIMEOUT": "3600",
    "UV_HTTP_TIMEOUT": "3600",
}
_INHERITED_ENV_PATTERN = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|MUNTIN_HOME|SSH_AUTH_SOCK"
    r"|(WAYLAND_)?DISPLAY|DBUS_SESSION_BUS_ADDRESS|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)"
)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def build_host_env(owner_path: str | None) -> dict[str, str]:
    """Return the gateway's variables that are not secret, with `owner_path` as PATH if it is given."""
    env = {name: value for name, value in os.environ.items() if _INHERITED_ENV_PATTERN.fullmatch(name)}
    return env | ({"PATH": owner_path} if owner_path else {}) | NON_INTERACTIVE_ENV


def build_container_env(network: str | tuple[str, ...]) -> dict[str, str]:
    """Return the base variables of a container whose `sandbox.network` is `network`."""
    proxy_env = {} if network in ("none", ()) else _build_proxy_env(network)
    return NON_INTERACTIVE_ENV | {"LANG": "C.UTF-8"} | proxy_env


def _build_proxy_env(network: str | tuple[str, ...]) -> dict[str, str]:
    """Return the proxy variables. Loopback hosts bypass the proxy unless `network` names them."""
    configured_hosts = () if isinstance(network, str) else [split_host(entry)[0] for entry in network]
    proxy_url = f"http://127.0.0.1:{PROXY_PORT}"
    no_proxy_hosts = ",".join(host for host in _LOOPBACK_HOSTS if host not in configured_hosts)
    env = {"http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": no_proxy_hosts}
    return env | {name.upper(): value for name, value in env.items()} | _PROXY_CLIENT_ENV
