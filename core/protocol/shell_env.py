"""The variables of a client's shell from which the gateway finds the owner's toolchains."""

import os
import re

# Each is a path, a version or a registry's address. The gateway strips credentials from addresses.
_SHELL_ENV_PATTERN = re.compile(
    r"PATH|VIRTUAL_ENV|CONDA_PREFIX|JAVA_HOME|GOROOT|(CARGO|RUSTUP|PNPM|XDG_CONFIG|XDG_DATA)_HOME"
    r"|(PY|RB|NOD|GO)ENV_VERSION|RUSTUP_TOOLCHAIN|UV_PYTHON_INSTALL_DIR"
    r"|SSL_CERT_FILE|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT|(GIT_SSL|CARGO_HTTP)_CAINFO"
    r"|(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_INDEX|INDEX|NATIVE_TLS|SYSTEM_CERTS)|PIP_TRUSTED_HOST"
    r"|YARN_(NPM_REGISTRY_SERVER|REGISTRY)|CONDA_CHANNEL(S|_ALIAS)"
    r"|(?i:npm_config_registry)|COREPACK_NPM_REGISTRY|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|TOOLCHAIN)"
)


def is_shell_env_name(name: str) -> bool:
    return _SHELL_ENV_PATTERN.fullmatch(name) is not None


def get_shell_env() -> dict[str, str]:
    """Return this process's toolchain variables, without those that are not valid UTF-8."""
    return {
        name: value for name, value in os.environ.items() if is_shell_env_name(name) and value.isprintable()
    }
