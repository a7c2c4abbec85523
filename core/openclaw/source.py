"""Read-only access to an OpenClaw state directory: its config, variables and stores."""

import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import pyjson5

from ..errors import MuntinError
from ..paths import read_user_file
from .node import JsonNode

MAX_INCLUDES = 200
_MAX_INCLUDE_DEPTH = 10
_VARIABLE_PATTERN = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_DOTENV_ASSIGNMENT_PATTERN = re.compile(
    r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"(.*?)"|'(.*?)'|([^\s#]*))""", re.MULTILINE
)


class OpenclawState(ExitStack):
    """An OpenClaw state directory. As a context manager, it closes the databases that were queried."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        config_path = path if path.is_file() else path / "openclaw.json"
        if not config_path.is_file():
            raise MuntinError(
                f"There is no {config_path}. Give OpenClaw's state directory, such as ~/.openclaw."
            )
        self.directory = config_path.parent
        self._include_count = 0
        self._connections: dict[Path, sqlite3.Connection] = {}
        raw_config = self._resolve_includes(read_json5(config_path), self.directory, 0)
        env = JsonNode(raw_config, str(config_path))["env"]
        self.env = {
            name: value
            for table in (env, env["vars"])
            for name in table.list_keys()
            if isinstance(value := table.get_raw(name), str)
        } | {
            name: "".join(value)
            for name, *value in _DOTENV_ASSIGNMENT_PATTERN.findall(read_user_file(self.directory / ".env"))
        }
        self.config = JsonNode(raw_config, str(config_path))

    def expand_variables(self, text: str) -> str | None:
        """Return `text` with its variables expanded, or None if the state directory does not define one."""
        try:
            return _VARIABLE_PATTERN.sub(lambda match: match[0][1:] if match[1] else self.env[match[2]], text)
        except KeyError:
            return None

    def resolve_secret(self, value: object) -> str | None:
        """Resolve `value` if it is a literal or a variable reference. No secret provider is queried."""
        if isinstance(value, dict):
            return self.env.get(str(value.get("id"))) if value.get("source") == "env" else None
        return None if value is None else self.expand_variables(str(value).strip())

    def resolve_path(self, raw_path: str) -> Path:
        """Resolve `raw_path` from the config. A path in a moved state directory maps to the new location."""
        raw_path = self.expand_variables(raw_path) or raw_path
        path = (
            self.directory / Path(raw_path).expanduser()
            if raw_path.startswith("~/")
            else self.directory / raw_path
        )
        parts = PureWindowsPath(raw_path).parts
        for index, part in enumerate(parts):
            relocated_path = self.directory.joinpath(*parts[index + 1 :])
            if part.startswith(".openclaw") and relocated_path.exists():
                return relocated_path
        return path

    def load_json_store(self, path: Path) -> JsonNode:
        """Load the early layout's JSON store at `path`, or an empty node if the file is missing."""
        return JsonNode(read_json5(path) if path.is_file() else None, str(path))

    def query_rows(self, path: Path, table_name: str, sql: str, *parameters: object) -> list[Any]:
        """Run `sql` on the database at `path`. Return no rows if the database or `table_name` is missing."""
        if not path.is_file():
            return []
        try:
            connection = self._connections.get(path) or self._open_database_copy(path)
            table_exists = connection.execute(
                "SELECT 1 FROM sqlite_master WHERE name = ?", [table_name]
            ).fetchone()
            return connection.execute(sql, parameters).fetchall() if table_exists else []
        except sqlite3.Error as error:
            raise MuntinError(
                f"Cannot read {table_name} in {path}: {error}. Stop OpenClaw, and try again."
            ) from None

    def query_json_nodes(self, path: Path, table_name: str, sql: str) -> list[JsonNode]:
        """Run `sql`, which selects one JSON column, and return each value as a node."""
        source_name = f"{table_name} in {path}"
        return [
            JsonNode(parse_json5(text, source_name), source_name)
            for (text,) in self.query_rows(path, table_name, sql)
        ]

    @property
    def database_path(self) -> Path:
        return self.directory / "state" / "openclaw.sqlite"

    def _open_database_copy(self, path: Path) -> sqlite3.Connection:
        """Open a temporary copy of `path`, because SQLite creates files beside a database even to read it."""
        copy_path = Path(self.enter_context(TemporaryDirectory(prefix="muntin-import-")), "copy")
        for suffix in ("", "-wal"):
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
        self._connections[path] = self.enter_context(
            closing(sqlite3.connect(copy_path, check_same_thread=False))
        )
        return self._connections[path]

    def _resolve_includes(self, value: Any, directory: Path, depth: int) -> Any:
        """Return `value` with each `$include` expanded. Sibling keys override the included keys."""
        if isinstance(value, list):
            return [self._resolve_includes(item, directory, depth) for item in value]
        if not isinstance(value, dict):
            return value
        inline_values = {
            key: self._resolve_includes(item, directory, depth)
            for key, item in value.items()
            if key != "$include"
        }
        included_values = None
        for include_name in JsonNode(value, str(directory)).get_strings("$include") or ():
            include_path = (directory / include_name.replace("\\", "/")).resolve()
            self._include_count += 1
            if not (include_path.is_relative_to(self.directory.resolve()) and include_path.is_file()):
                raise MuntinError(f"$include {include_name} is not a file inside {self.directory}.")
            if depth >= _MAX_INCLUDE_DEPTH or self._include_count > MAX_INCLUDES:
                raise MuntinError(
                    f"$include {include_name} is circular, or exceeds the limit of {MAX_INCLUDES} includes "
                    f"or {_MAX_INCLUDE_DEPTH} levels."
                )
            included_values = _merge_values(
                included_values,
                self._resolve_includes(read_json5(include_path), include_path.parent, depth + 1),
            )
        return (
            included_values
            if included_values is not None and not inline_values
            else _merge_values(included_values, inline_values)
        )


def _merge_values(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge_values(base.get(key), value) for key, value in override.items()}
    return base + override if isinstance(base, list) and isinstance(override, list) else override


def read_json5(path: Path) -> Any:
    return parse_json5(read_user_file(path), str(path))


def parse_json5(text: str, source_name: str) -> Any:
    try:
        return pyjson5.decode(text, maxdepth=64)
    except pyjson5.Json5NestingTooDeep:
        raise MuntinError(f"{source_name} is nested too deeply.") from None
    except pyjson5.Json5Exception as error:
        position_match = re.search(r"near (\d+)", str(error.message))
        line_number = text.count("\n", 0, int(position_match[1]) - 1 if position_match else len(text)) + 1
        raise MuntinError(f"{source_name} is not valid JSON5, near line {line_number}.") from None
