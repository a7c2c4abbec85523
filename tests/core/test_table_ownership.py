"""Each table is named in the SQL of exactly one module."""

import ast
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

CORE_DIRECTORY = Path(__file__).parents[2] / "core"
# Matches `FROM a`, and also the comma join `FROM a AS x, b`.
TABLE_LIST_PATTERN = re.compile(
    r"\b(?:FROM|INTO|JOIN|TABLE|UPDATE(?:\s+OR\s+[A-Z]+)?)\s+((?:\w+(?:\s+(?:AS\s+)?\w+)?,\s*)*\w+)"
)


def list_schema_tables():
    """Return the tables and views that the migrations create, without SQLite's internal ones."""
    table_names = []
    for migrations_directory in CORE_DIRECTORY.glob("*/migrations"):
        with closing(sqlite3.connect(":memory:")) as db:
            for path in sorted(migrations_directory.glob("*.sql")):
                db.executescript(path.read_text())
            rows = db.execute("SELECT name FROM pragma_table_list WHERE type != 'shadow'")
            table_names += [name for (name,) in rows if not name.startswith("sqlite_")]
    return table_names


def find_table_names(source):
    """Return the table names in the string literals of `source`, including the parts of f-strings."""
    return {
        table_reference.split()[0]
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for table_list in TABLE_LIST_PATTERN.findall(node.value)
        for table_reference in table_list.split(",")
    }


def test_each_table_is_named_in_exactly_one_module():
    modules_by_table = defaultdict(list)
    for path in sorted(CORE_DIRECTORY.rglob("*.py")):
        for table_name in find_table_names(path.read_text()):
            modules_by_table[table_name].append(str(path.relative_to(CORE_DIRECTORY)))
    table_names = list_schema_tables()

    assert {"sessions", "spoken_index", "layouts"} <= set(table_names)
    assert {name: modules_by_table[name] for name in table_names if len(modules_by_table[name]) != 1} == {}


@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        ('"SELECT 1 FROM jobs JOIN ledger ON job = name"', {"jobs", "ledger"}),
        ('"SELECT 1 FROM jobs AS job, ledger"', {"jobs", "ledger"}),
        ('f"UPDATE OR IGNORE inbox SET {column} = 1"', {"inbox"}),
        ('"INSERT OR REPLACE INTO layouts VALUES (?, ?)"', {"layouts"}),
        ('"Read the entries from events."  # FROM sessions', set()),
    ],
)
def test_find_table_names_reads_only_sql_literals(source, expected_names):
    assert find_table_names(source) == expected_names
