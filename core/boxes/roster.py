"""Add agents to the roster: the `agents` table of the config."""

from collections.abc import Mapping

from ..config.editor import TomlTable, resolve_key_spelling, set_nested_value
from ..config.key_paths import iter_leaf_values


def add_agent_to_config(document: TomlTable, agent_id: str, settings: Mapping[str, object]) -> None:
    """Add `agent_id` to the config `document` if it is missing, and merge `settings` into its table.

    If the config names no agent yet, `main` is added too, so that the implicit agent continues to exist.
    """
    agents_table = document.get(resolve_key_spelling(document, "agents")) or {}
    if agent_id != "main" and not agents_table:
        set_nested_value(document, ["agents", "main"], {})
    if resolve_key_spelling(agents_table, agent_id) not in agents_table:
        set_nested_value(document, ["agents", agent_id], {})
    for key_path, value in iter_leaf_values(settings):
        set_nested_value(document, ["agents", agent_id, *key_path], value)
