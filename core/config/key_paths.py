"""Parse dotted config keys and values from the command line, and look up values by key."""

import tomllib
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from ..errors import MuntinError, UsageError
from .agent import AgentConfig
from .editor import TomlTable, resolve_key_spelling
from .loader import format_suggestion, normalize_key


def parse_key_path(dotted_key: str, agent_id: str | None) -> list[str]:
    """Split `dotted_key` into a key path.

    An unqualified agent setting resolves under `[defaults]`, or under the table of `agent_id` if given.
    """
    try:
        key_path = next(iter_leaf_values(tomllib.loads(f"{dotted_key} = 0")))[0] if dotted_key else ()
    except tomllib.TOMLDecodeError, StopIteration:
        raise UsageError(f"{dotted_key!r} is not a key. Write one such as defaults.sandbox.mode.") from None
    is_agent_key = bool(key_path) and normalize_key(key_path[0]) in map(
        normalize_key, AgentConfig.model_fields
    )
    if agent_id is None:
        return ["defaults", *key_path] if is_agent_key else list(key_path)
    if key_path and not is_agent_key:
        raise UsageError(
            f"{key_path[0]} is not an agent's key. {format_suggestion(key_path[0], AgentConfig.model_fields)}"
        )
    return ["agents", agent_id, *key_path]


def iter_leaf_values(table: Mapping[str, Any], *parent_keys: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of every entry in `table`, recursively, that is not itself a table."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from iter_leaf_values(value, *parent_keys, key)
        else:
            yield (*parent_keys, key), value


def get_nested_value(table: TomlTable, key_path: Sequence[str]) -> Any:
    value: Any = table
    for depth, key in enumerate(key_path):
        current_table = value if isinstance(value, MutableMapping) else {}
        if (key := resolve_key_spelling(current_table, key)) not in current_table:
            raise MuntinError(
                f"There is no key {'.'.join(key_path[: depth + 1])}. {format_suggestion(key, current_table)}"
            )
        value = current_table[key]
    return value


def parse_toml_value(raw_value: str) -> object:
    """Parse `raw_value` as a TOML value, falling back to the string itself."""
    try:
        parsed = tomllib.loads(f"value = {raw_value}")
    except tomllib.TOMLDecodeError:
        if raw_value.lstrip().startswith(("[", "{")):
            raise UsageError(f"""{raw_value} is not TOML. Write a list as '["one", "two"]'.""") from None
        return raw_value
    return raw_value if "#" in raw_value and raw_value.lstrip()[0] not in "[{'\"" else parsed["value"]
