"""Load a TOML file with lenient spelling. An error names the file, the key and the closest valid key."""

import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from ..errors import MuntinError
from ..paths import read_user_file, write_private_file
from .empty_file import build_empty_file_error, get_last_good_path, has_settings, is_unintentionally_empty
lazy from .syntax_errors import describe_syntax_error

MAX_FILE_CHARS = 1_000_000
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_normalized_field_names: set[str] = set()  # the normalized field names of every `ConfigSection`


def format_suggestion(value: str, valid_values: Iterable[str]) -> str:
    """Format a sentence that suggests the closest of `valid_values` to `value`, or else lists them all."""
    choices = list(valid_values)
    if close_matches := get_close_matches(value.lower(), choices, n=1):
        return f"Did you mean {close_matches[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def parse_seconds(text: object) -> object:
    """Convert a duration such as "90s", "10m" or "1h 30m" to seconds. A non-string is returned unchanged."""
    if not isinstance(text, str):
        return text
    normalized_text = re.sub(r"\s", "", text.lower())
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+|\d+(\.\d+)?", normalized_text):
        raise ValueError(f"{text!r} is not a length of time. Write one such as 30s, 10m, 2h or 1d.")
    return sum(
        float(amount) * _SECONDS_PER_UNIT[unit or "s"]
        for amount, unit in re.findall(r"([\d.]+)([smhd]?)", normalized_text)
    )


Seconds = Annotated[float, BeforeValidator(parse_seconds, json_schema_input_type=float | str)]


class ConfigSection(BaseModel):
    """A table whose keys and literal values are case-insensitive, and whose lists may be a single value."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        _normalized_field_names.update(map(normalize_key, cls.model_fields))

    @model_validator(mode="before")
    @classmethod
    def _normalize_table(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        field_names = {normalize_key(field_name): field_name for field_name in cls.model_fields}
        normalized_table: dict[str, Any] = {}
        for key, value in table.items():
            field_name = field_names.get(normalize_key(key))
            if field_name is None:
                raise _build_key_error(key, f"unknown key. {format_suggestion(key, cls.model_fields)}")
            if field_name in normalized_table:
                raise _build_key_error(key, f"{field_name} is given twice, in two spellings. Keep one.")
            normalized_table[field_name] = _normalize_value(
                field_name, value, cls.model_fields[field_name].annotation
            )
        return normalized_table


def normalize_key(key: str) -> str:
    """Return `key` in lowercase, without whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", key).lower()


def to_comparison_key(key: str) -> str:
    """Return a value that is equal for all spellings of `key`.

    In a user-chosen name, such as an agent id, hyphens and underscores are significant.
    """
    return normalize_key(key) if normalize_key(key) in _normalized_field_names else key.strip().lower()


def _build_key_error(key: str, message: str) -> PydanticCustomError:
    return PydanticCustomError("mistake", "{problem}", {"key": key, "problem": message})


def _normalize_value(field_name: str, value: object, annotation: Any) -> object:
    member_types = get_args(annotation) if get_origin(annotation) is UnionType else (annotation,)
    literals = {
        normalize_key(str(literal)): literal
        for member_type in member_types
        if get_origin(member_type) is Literal
        for literal in get_args(member_type)
    }
    if value is False and "off" in literals:
        return "off"
    if value is None or isinstance(value, list | tuple | dict | BaseModel):
        return value
    if normalize_key(str(value)) in literals:
        return literals[normalize_key(str(value))]
    if literals and all(
        get_origin(member_type) is Literal or member_type is type(None) for member_type in member_types
    ):
        raise _build_key_error(
            field_name,
            f"{value!r} is not valid. {format_suggestion(str(value), map(str, literals.values()))}",
        )
    return [value] if any(get_origin(member_type) in (tuple, list) for member_type in member_types) else value


def parse_toml[SchemaT: BaseModel](path: Path, text: str, schema: type[SchemaT]) -> SchemaT:
    if len(text) > MAX_FILE_CHARS:
        raise MuntinError(f"{path} is too large: the limit is {MAX_FILE_CHARS:,} characters.")
    try:
        return schema.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise MuntinError(f"{path} is not valid TOML: {describe_syntax_error(error)}") from None
    except RecursionError:
        raise MuntinError(f"{path} is nested too deeply.") from None
    except ValidationError as error:
        raise MuntinError(f"{path}: {format_validation_error(error)}") from None


def format_validation_error(error: ValidationError) -> str:
    """Format `error` as one line of invalid keys and reasons, without the input, which may be secret."""
    return " ".join(dict.fromkeys(_format_error_detail(detail) for detail in error.errors()[:5]))


def _format_error_detail(detail: ErrorDetails) -> str:
    location = [*detail["loc"], *([detail["ctx"]["key"]] if detail["type"] == "mistake" else [])]
    segments = (
        f"[{segment + 1}]" if isinstance(segment, int) else f".{segment}"
        for segment in location
        if "[" not in str(segment)
    )
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] in ("model_type", "dict_type"):
        message = "should be a table"
    elif detail["type"] == "tuple_type":
        message = "should be a list"
    dotted_key = "".join(segments).lstrip(".")
    return f"{dotted_key}{': ' if dotted_key else ''}{message}{'' if message.endswith(('.', '?')) else '.'}"


class ReloadingConfigFile[SchemaT: BaseModel]:
    """A config file that is parsed again when it changes.

    After an invalid edit, or one that empties the file, the last valid config is kept. With `keep_copy`, that
    config also outlasts a deletion of the file, and a restart while the file is empty.
    """

    def __init__(self, path: Path, schema: type[SchemaT], *, keep_copy: bool = False) -> None:
        self.path = path
        self.error: str | None = None
        self._schema = schema
        self._copy_path = get_last_good_path(path) if keep_copy else None
        self._last_valid_config: SchemaT | None = None
        self._had_settings = False
        self._file_signature: tuple[int, ...] | None = None

    def get_config(self) -> SchemaT:
        """Reload the file if it has changed, and return the last valid config.

        Raise `MuntinError` if it has never been valid, because the defaults may be too permissive.
        """
        try:
            stat_result = self.path.stat()
            file_signature: tuple[int, ...] = (
                stat_result.st_ino,
                stat_result.st_size,
                stat_result.st_mtime_ns,
                stat_result.st_ctime_ns,
            )
        except OSError:
            file_signature = ()
        if file_signature != self._file_signature:
            self._file_signature = file_signature
            try:
                self._load_file(file_exists=bool(file_signature))
                self.error = None
            except MuntinError as error:
                self.error = str(error)
        if self._last_valid_config is None:
            raise MuntinError(self.error)
        return self._last_valid_config

    def _load_file(self, *, file_exists: bool) -> None:
        text = read_user_file(self.path)
        if is_unintentionally_empty(text) and (file_exists or self._copy_path):
            is_first_load = self._last_valid_config is None
            if is_first_load and file_exists and self._copy_path and self._copy_path.exists():
                self._apply_text(self._copy_path, read_user_file(self._copy_path))
            if self._had_settings:
                raise build_empty_file_error(self.path)
        self._apply_text(self.path, text)
        if self._copy_path:
            with suppress(OSError, MuntinError):  # the config directory may be read-only
                if not self._had_settings:
                    self._copy_path.unlink(missing_ok=True)
                elif read_user_file(self._copy_path) != text:
                    write_private_file(self._copy_path, text)

    def _apply_text(self, path: Path, text: str) -> None:
        self._last_valid_config = parse_toml(path, text, self._schema)
        self._had_settings = has_settings(text)
