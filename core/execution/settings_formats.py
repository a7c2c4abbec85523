"""Parse and write the settings files of package managers. A parser raises `ValueError` for invalid text."""

import re
from configparser import Error as ConfigParserError
from configparser import RawConfigParser
from typing import Any

lazy import tomlkit
lazy import yaml


def parse_assignments(text: str) -> dict[str, Any]:
    """Parse the `key=value` lines of `text`, without the comment that may follow a value."""
    return dict(re.findall(r"(?m)^[ \t]*([^\s=;#]+)[ \t]*=[ \t]*(.*?)(?:[ \t]+[;#].*)?\s*?$", text))


def parse_pip_config(text: str) -> dict[str, Any]:
    parser = RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except ConfigParserError as error:
        raise ValueError("invalid INI") from error
    return {
        section: {key.replace("_", "-"): " ".join(value.split()) for key, value in parser.items(section)}
        for section in parser.sections()
    }


def parse_git_config(text: str) -> dict[str, Any]:
    """Parse the sections of `text`. A key may repeat, so each value is a list."""
    table: dict[str, dict[str, list[str]]] = {}
    for section, body in re.findall(r"(?ms)^\s*\[([^\n\]]+)\](.*?)(?=^\s*\[|\Z)", text):
        for line in body.splitlines():
            for key, value in parse_assignments(line).items():
                table.setdefault(section, {}).setdefault(key.lower(), []).append(value)
    return table


def format_ini(table: dict[str, Any]) -> str:
    lines = []
    for section, entries in table.items():
        lines.append(f"[{section}]")
        for key, values in entries.items():
            lines += [f"{key} = {value}" for value in (values if isinstance(values, list) else [values])]
    return "\n".join([*lines, ""])


def format_toml(table: dict[str, Any]) -> str:
    return tomlkit.dumps(table)


def parse_yaml(text: str) -> dict[str, Any]:
    try:
        table = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError("invalid YAML") from error
    return table if isinstance(table, dict) else {}


def format_yaml(table: dict[str, Any]) -> str:
    return yaml.safe_dump(table, sort_keys=False)


def parse_yarnrc(text: str) -> dict[str, Any]:
    """Parse the `key "value"` lines of Yarn 1."""
    return dict(re.findall(r'(?m)^"?([^\s"#]+)"?[ \t]+"?([^\s"]+)', text))


def format_yarnrc(table: dict[str, Any]) -> str:
    return "".join(f'"{key}" "{value}"\n' for key, value in table.items())


def format_assignments(table: dict[str, Any]) -> str:
    return "".join(f"{key}={value}\n" for key, value in table.items())


def convert_table_to_env(table: dict[str, Any], prefix: str) -> dict[str, str]:
    """Return a variable `PREFIX_SECTION_KEY` for each value in the nested `table`, as Poetry reads them."""
    env: dict[str, str] = {}
    for key, value in table.items():
        name = re.sub(r"\W", "_", f"{prefix}_{key}").upper()
        if isinstance(value, dict):
            env |= convert_table_to_env(value, name)
        else:
            env[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return env
