"""Edit a TOML file, preserving its comments and never saving an invalid document."""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel
lazy import tomlkit
lazy from tomlkit.exceptions import TOMLKitError

from ..errors import MuntinError
from ..paths import read_user_file, write_private_file
from .empty_file import mark_if_empty, reject_emptied_file
from .loader import parse_toml, to_comparison_key

TomlTable = MutableMapping[str, Any]


@contextmanager
def edit_toml_file(path: Path, schema: type[BaseModel], *, save: bool = True) -> Iterator[TomlTable]:
    """Yield `path` as a mutable document, then validate it against `schema` and, if `save`, write it."""
    original_text = read_user_file(path)
    reject_emptied_file(path, original_text)
    try:
        document = tomlkit.parse(original_text)
    except TOMLKitError as error:
        parse_toml(path, original_text, schema)  # its error names the cause
        raise MuntinError(f"{path} is not valid TOML: {error}.") from None
    yield document
    text = mark_if_empty(tomlkit.dumps(document))
    parse_toml(path, text, schema)
    try:
        if save:
            write_private_file(path.resolve(), text)
    except OSError as error:
        raise MuntinError(f"Cannot write {path.resolve()}, so it is unchanged: {error.strerror}.") from None


def resolve_key_spelling(table: TomlTable, key: str) -> str:
    """Return the spelling of `key` that `table` already uses, or `key` if it is absent."""
    if key in table:
        return key
    comparison_key = to_comparison_key(key)
    return next((name for name in table if to_comparison_key(name) == comparison_key), key)


def set_nested_value(document: TomlTable, key_path: Sequence[str], value: object) -> None:
    """Set `value` at `key_path` in `document`, creating missing tables."""
    table, (current_key, *remaining_keys) = document, key_path
    while remaining_keys and isinstance(
        child_table := table.get(resolve_key_spelling(table, current_key)), MutableMapping
    ):
        table, (current_key, *remaining_keys) = child_table, remaining_keys
    current_key = resolve_key_spelling(table, current_key)
    if remaining_keys and isinstance(table.get(current_key), list):
        raise MuntinError(
            f"{current_key} is a list, and has no key {remaining_keys[0]}. Change it with: muntin config edit"
        )
    for key in reversed(remaining_keys):
        value = {key: value}
    table[current_key] = value
    # Among dotted keys, tomlkit gives a new table a header, which captures the lines after it.
    if isinstance(value, dict) and tomlkit.parse(tomlkit.dumps(document)) != document:
        del table[current_key]
        table[current_key] = tomlkit.inline_table()
        table[current_key].update(value)
