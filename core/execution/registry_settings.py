"""Copy the host's registry and certificate settings into a container, without their credentials.

No settings file is mounted. Each is parsed, and only keys from an allow-list are written again, with the
credentials removed from every URL. Of a PEM file only the certificates are copied.
"""

import logging
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .settings_formats import (
    convert_table_to_env,
    format_assignments,
    format_ini,
    format_toml,
    format_yaml,
    format_yarnrc,
    parse_assignments,
    parse_git_config,
    parse_pip_config,
    parse_yaml,
    parse_yarnrc,
)
from .symlinks import is_inside, read_file_head
from .url_credentials import strip_url_credentials

SYSTEM_CONFIG_DIRECTORY = Path("/etc")
NPMRC_PATH = Path("/etc/npmrc")
_MAX_FILE_BYTES = 4 << 20
_CERTIFICATE_PATTERN = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_CERTIFICATE_KEY_PATTERN = re.compile(
    r"SSL_CERT_FILE|\w+_(CA_BUNDLE|CA_CERTS|CAINFO)|PIP_CERT|cert|cafile|cainfo|sslcainfo"
    r"|ssl_verify|(httpsC|c)aFilePath"
)
_MOUNTED_CERTIFICATE_DIRECTORIES = frozenset(("/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust"))
_REGISTRY_VARIABLE_PATTERN = re.compile(
    r"(PIP|UV)_(?!PYTHON_)\w+|(?i:npm_config_registry)|COREPACK_NPM_REGISTRY|GO(?!ROOT|ENV_)\w+"
    r"|YARN_(NPM_REGISTRY_SERVER|REGISTRY)|CONDA_CHANNEL(S|_ALIAS)"
)
_GO_KEY_PATTERN = re.compile(r"GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|TOOLCHAIN)")
# The allow-lists. A key in a table or section is matched in its dotted form.
_NPM_KEY_PATTERN = re.compile(
    r"(@[\w.-]+:)?registry|cafile|strict-ssl|ignore-scripts|legacy-peer-deps|save-(exact|prefix)"
    r"|min(imum)?-release-age|node-linker|shamefully-hoist|auto-install-peers|audit|fund"
)
_PIP_KEY_PATTERN = re.compile(
    r"\w+\.((extra-)?index-url|index|trusted-host|cert|require-virtualenv|only-binary)"
)
_UV_KEY_PATTERN = re.compile(
    r"(pip\.)?((extra-)?index-url|index-strategy|exclude-newer)|index\.(name|url|default|explicit)"
    r"|native-tls|system-certs|allow-insecure-host"
)
_CARGO_KEY_PATTERN = re.compile(
    r"source\.[^.]+\.(replace-with|registry)|registries\.[^.]+\.(index|protocol)|registry\.default|http\.cainfo"
)
_YARN_KEY_PATTERN = re.compile(
    r"(npmScopes\.[^.]+\.)?npmRegistryServer|(httpsC|c)aFilePath|unsafeHttpWhitelist"
    r"|nodeLinker|enableScripts|npmMinimalAgeGate"
)
_YARN_CLASSIC_KEY_PATTERN = re.compile(r"(@[\w.-]+:)?registry|cafile")
_POETRY_KEY_PATTERN = re.compile(
    r"repositories\.[^.]+\.url|certificates\.[^.]+\.cert|virtualenvs\.in-project"
)
_CONDA_KEY_PATTERN = re.compile(
    r"(default_)?channels|channel_(alias|priority)|custom_(multi)?channels\.[^.]+|ssl_verify"
)
_MISE_KEY_PATTERN = re.compile(r"tools\.[^.]+(\.version)?")
_GIT_KEY_PATTERN = re.compile(
    r"core\.(autocrlf|eol|safecrlf)|init\.defaultbranch|pull\.(rebase|ff)|safe\.directory|http\.sslcainfo"
    r"|filter \"lfs\"\.\w+|url \"https://[^\"]*\"\.insteadof"
)

logger = logging.getLogger(__name__)


class RegistrySettings:
    """The files and variables that give a container the host's registries and certificates."""

    def __init__(self, untrusted_paths: Iterable[Path]) -> None:
        """No file is read through a symlink in `untrusted_paths`, to which a sandbox can write."""
        self.files: dict[Path, str] = {}
        self.home_settings: dict[str, str] = {}  # for tools that read no system file, by path in the home
        self.env: dict[str, str] = {}
        self._untrusted_paths = set(map(str, untrusted_paths))

    def load_settings(
        self, shell_env: Mapping[str, str], user_home: Path | None, proxy_port: int | None
    ) -> None:
        """Load the system's settings, then those in `user_home`, if it is given, and in `shell_env`."""
        etc = SYSTEM_CONFIG_DIRECTORY

        def list_user_files(*names: str, variable: str = "", default: str = "") -> list[Path]:
            return (
                [Path(shell_env.get(variable) or user_home / default, name) for name in names]
                if user_home
                else []
            )

        def list_xdg_files(*names: str) -> list[Path]:
            return list_user_files(*names, variable="XDG_CONFIG_HOME", default=".config")

        npm_paths = [etc / "npmrc", *list_xdg_files("pnpm/rc"), *list_user_files(".npmrc")]
        pip_paths = [
            etc / "xdg/pip/pip.conf",
            etc / "pip.conf",
            *list_user_files(".pip/pip.conf"),
            *list_xdg_files("pip/pip.conf"),
        ]
        for target, paths, parse_text, key_pattern, format_table in (
            (NPMRC_PATH, npm_paths, parse_assignments, _NPM_KEY_PATTERN, format_assignments),
            (
                "/etc/conda/.condarc",
                [
                    etc / "conda/.condarc",
                    etc / "conda/condarc",
                    *list_xdg_files("conda/.condarc", "conda/condarc"),
                    *list_user_files(".conda/.condarc", ".conda/condarc", ".condarc", ".mambarc"),
                ],
                parse_yaml,
                _CONDA_KEY_PATTERN,
                format_yaml,
            ),
            ("/etc/pip.conf", pip_paths, parse_pip_config, _PIP_KEY_PATTERN, format_ini),
            ("/etc/gitconfig", [etc / "gitconfig"], parse_git_config, _GIT_KEY_PATTERN, format_ini),
            (
                "/etc/uv/uv.toml",
                [etc / "uv/uv.toml", *list_xdg_files("uv/uv.toml")],
                tomllib.loads,
                _UV_KEY_PATTERN,
                format_toml,
            ),
            (
                "/etc/mise/config.toml",
                list_xdg_files("mise/config.toml"),
                tomllib.loads,
                _MISE_KEY_PATTERN,
                format_toml,
            ),
            # Cargo reads the config in every ancestor of the working directory.
            (
                "/.cargo/config.toml",
                list_user_files("config", "config.toml", variable="CARGO_HOME", default=".cargo"),
                tomllib.loads,
                _CARGO_KEY_PATTERN,
                format_toml,
            ),
        ):
            if table := self._load_table(paths, parse_text, key_pattern):
                self.files[Path(target)] = format_table(table)
        if NPMRC_PATH in self.files:
            self.env["NPM_CONFIG_USERCONFIG"] = str(NPMRC_PATH)
        if table := self._load_table(list_user_files(".yarnrc"), parse_yarnrc, _YARN_CLASSIC_KEY_PATTERN):
            self.home_settings[".yarnrc"] = format_yarnrc(table)
        self._add_yarn_settings(list_user_files(".yarnrc.yml"), proxy_port)
        poetry_paths = list_xdg_files("pypoetry/config.toml", "pypoetry/auth.toml")
        self.env |= convert_table_to_env(
            self._load_table(poetry_paths, tomllib.loads, _POETRY_KEY_PATTERN), "POETRY"
        )
        self.env |= self._load_table(list_xdg_files("go/env"), parse_assignments, _GO_KEY_PATTERN)
        for name, value in shell_env.items():
            if _CERTIFICATE_KEY_PATTERN.fullmatch(name) or _REGISTRY_VARIABLE_PATTERN.fullmatch(name):
                self.env |= self._filter_table({name: value}, re.compile(name))
        for path in list_user_files(".tool-versions"):  # asdf and mise search the project's ancestors
            if text := self._read_text(path):
                self.files[Path("/.tool-versions")] = strip_url_credentials(re.sub(r"#.*", "", text))
        self._add_maven_settings(
            [*list_user_files(".m2/settings.xml"), etc / "maven/settings.xml"], proxy_port
        )

    def _load_table(
        self, paths: list[Path], parse_text: Callable[[str], dict[str, Any]], key_pattern: re.Pattern[str]
    ) -> dict[str, Any]:
        """Merge the allowed keys of `paths`, in which a later file overrides an earlier one."""
        merged_table: dict[str, Any] = {}
        for path in paths:
            try:
                table = parse_text(text) if (text := self._read_text(path)) else {}
            except ValueError as error:
                # The message of `error` can quote a line that holds a token.
                logger.warning("Containers do not get the settings in %s: %s", path, type(error).__name__)
                continue
            for key, value in self._filter_table(table, key_pattern).items():
                previous_value = merged_table.get(key)
                are_tables = isinstance(previous_value, dict) and isinstance(value, dict)
                merged_table[key] = previous_value | value if are_tables else value
        return merged_table

    def _filter_table(
        self, table: dict[str, Any], key_pattern: re.Pattern[str], prefix: str = ""
    ) -> dict[str, Any]:
        def filter_value(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return self._filter_table(value, key_pattern, f"{prefix}{key}.") or None
            if isinstance(value, list):
                return [
                    item for item in (filter_value(key, item) for item in value) if item is not None
                ] or None
            if not key_pattern.fullmatch(prefix + key):
                return None
            if not isinstance(value, str):
                return value
            if _CERTIFICATE_KEY_PATTERN.fullmatch(key):
                return self._copy_certificates(Path(os.path.expanduser(value)))  # noqa: PTH111 - never raises
            return strip_url_credentials(value)

        return {
            key: filtered
            for key, value in table.items()
            # A key can be a URL too, as in git's `url` sections.
            if isinstance(key, str)
            and _has_no_credentials(key)
            and (filtered := filter_value(key, value)) is not None
        }

    def _copy_certificates(self, path: Path) -> str | None:
        """Return the container's path of the certificates in `path`, or None if it has none."""
        if is_inside(str(path), _MOUNTED_CERTIFICATE_DIRECTORIES):
            return str(path)
        if not (certificates := _CERTIFICATE_PATTERN.findall(self._read_text(path))):
            return None
        target = Path(f"/etc/muntin/certificates-{len(self.files)}.pem")
        self.files[target] = "\n".join([*certificates, ""])
        return str(target)

    def _add_yarn_settings(self, paths: list[Path], proxy_port: int | None) -> None:
        """Write the settings of Yarn 2 and later, which ignores the proxy variables."""
        table = self._load_table(paths, parse_yaml, _YARN_KEY_PATTERN)
        proxy_text = "".join(
            f"{key}: http://127.0.0.1:{proxy_port}\n" for key in ("httpProxy", "httpsProxy") if proxy_port
        )
        if text := (format_yaml(table) if table else "") + proxy_text:
            self.files[Path("/.yarnrc.yml")] = text  # Yarn reads it in every ancestor of the project

    def _add_maven_settings(self, paths: list[Path], proxy_port: int | None) -> None:
        """Write the mirrors in `paths`, and the proxy, which Maven takes only from its settings."""
        settings = ElementTree.Element("settings")
        mirrors, proxies = (
            ElementTree.SubElement(settings, "mirrors"),
            ElementTree.SubElement(settings, "proxies"),
        )
        for path in paths:
            try:
                root = ElementTree.fromstring(self._read_text(path) or "<settings/>")
            except ElementTree.ParseError as error:
                logger.warning("Containers do not get the settings in %s: %s", path, error)
                continue
            for mirror in root.iterfind("{*}mirrors/{*}mirror"):
                fields = {
                    name: mirror.findtext(f"{{*}}{name}") for name in ("id", "mirrorOf", "url", "blocked")
                }
                _append_xml_record(mirrors, "mirror", fields)
        for protocol in ("http", "https") if proxy_port else ():
            fields = {"id": protocol, "protocol": protocol, "host": "127.0.0.1", "port": str(proxy_port)}
            _append_xml_record(proxies, "proxy", fields | {"nonProxyHosts": "localhost|127.0.0.1"})
        self.files[Path("/etc/maven/settings.xml")] = ElementTree.tostring(settings, encoding="unicode")
        self.env["MAVEN_ARGS"] = "--global-settings /etc/maven/settings.xml"

    def _read_text(self, path: Path) -> str:
        if not path.is_absolute() or not path.exists():
            return ""
        if not is_inside(str(path), self._untrusted_paths):
            path = path.resolve()
        return read_file_head(path, _MAX_FILE_BYTES).decode("utf-8-sig", "replace")


def _has_no_credentials(key: str) -> bool:
    return all(strip_url_credentials(part) == part for part in key.split('"'))


def _append_xml_record(parent: ElementTree.Element, tag: str, fields: Mapping[str, str | None]) -> None:
    record = ElementTree.SubElement(parent, tag)
    for name, text in fields.items():
        if text:
            ElementTree.SubElement(record, name).text = strip_url_credentials(text.strip())
