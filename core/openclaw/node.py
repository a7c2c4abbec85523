"""Typed access to OpenClaw's JSON that tracks which keys were read, so that the others can be reported."""

from collections.abc import Iterator
from typing import Annotated, Any, cast

import msgspec

from ..config.loader import normalize_key
from ..errors import MuntinError

_BoundedFloat = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class JsonNode:
    """A JSON object with case-insensitive keys.

    A value of the wrong type raises `MuntinError` instead of being ignored, because it may be a restriction.
    """

    def __init__(self, table: object, source_name: str, *key_path: str) -> None:
        self.source_name, self.key_path = source_name, key_path
        if not isinstance(table, dict | None):
            raise MuntinError(f"{source_name}: {self} should be a table.")
        self._table: dict[str, Any] = table or {}
        self._key_by_normalized_key = {normalize_key(key): key for key in self._table}
        self._accessed_children: dict[str, list[JsonNode]] = {}

    def __str__(self) -> str:
        return ".".join(self.key_path) or "the top level"

    def __bool__(self) -> bool:
        return bool(self._table)

    def __getitem__(self, key: str) -> JsonNode:
        """Return the object at `key`, or an empty node if `key` is missing."""
        key = self._resolve_key(key)
        if not self._accessed_children.get(key):
            self._accessed_children[key] = [
                JsonNode(self._table.get(key), self.source_name, *self.key_path, key)
            ]
        return self._accessed_children[key][0]

    def get_raw(self, key: str) -> Any:
        key = self._resolve_key(key)
        self._accessed_children.setdefault(key, [])
        return self._table.get(key)

    def get_string(self, key: str) -> str | None:
        return None if (value := self.get_raw(key)) is None else self._to_string(key, value) or None

    def get_lowercase_string(self, key: str) -> str | None:
        return (text := self.get_string(key)) and text.lower()

    def get_strings(self, key: str) -> list[str] | None:
        value = self.get_raw(key)
        values = value if isinstance(value, list) else [value]
        return None if value is None else [self._to_string(key, item) for item in values]

    def get_number(self, key: str) -> float | None:
        return cast(float | None, self._get_as_type(key, _BoundedFloat, "a number"))

    def get_bool(self, key: str) -> bool | None:
        return cast(bool | None, self._get_as_type(key, bool, "true or false"))

    def list_keys(self) -> list[str]:
        return list(self._table)

    def get_children(self) -> dict[str, JsonNode]:
        return {key: self[key] for key in self._table}

    def get_node_list(self, key: str) -> list[JsonNode]:
        """Return the objects in the list at `key`. A single object counts as a list of one."""
        key, value = self._resolve_key(key), self.get_raw(key) or []
        numbered_items = enumerate(value if isinstance(value, list) else [value], 1)
        self._accessed_children[key] = self._accessed_children[key] or [
            JsonNode(item, self.source_name, *self.key_path, f"{key}[{item_number}]")
            for item_number, item in numbered_items
        ]
        return self._accessed_children[key]

    def ignore_keys(self, *keys: str) -> None:
        """Exclude `keys` from `iter_unread_keys`, or all keys if none is given."""
        for key in keys or self._table:
            self._accessed_children[self._resolve_key(key)] = []

    def iter_unread_keys(self) -> Iterator[str]:
        for key in self._table:
            if key not in self._accessed_children:
                yield ".".join((*self.key_path, key))
            for node in self._accessed_children.get(key, ()):
                yield from node.iter_unread_keys()

    def _resolve_key(self, key: str) -> str:
        return key if key in self._table else self._key_by_normalized_key.get(normalize_key(key), key)

    def _to_string(self, key: str, value: object) -> str:
        if isinstance(value, list | dict):
            raise self._build_type_error(key, "text")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

    def _get_as_type(self, key: str, value_type: object, type_description: str) -> object:
        value = self.get_raw(key)
        try:
            return None if value is None else msgspec.convert(value, value_type, strict=False)
        except msgspec.ValidationError:
            raise self._build_type_error(key, type_description) from None

    def _build_type_error(self, key: str, type_description: str) -> MuntinError:
        return MuntinError(
            f"{self.source_name}: {'.'.join((*self.key_path, key))} should be {type_description}."
        )
