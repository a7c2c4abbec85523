"""Reduce JSON values, databases and the CLI to sets of names that can be compared between versions."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import click

from muntin.tui.cli.commands import root_command

RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "0.1.0"


def load_golden_file(name):
    return json.loads((RELEASE_DIRECTORY / name).read_text())


def collect_key_paths(value, prefix="$"):
    """Return the path of every nested key. A tagged object adds its tag, as in `$.event<Said>.text`."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        if isinstance(value.get("type"), str):
            prefix = f"{prefix}<{value['type']}>"
        for key, item in value.items():
            paths |= {f"{prefix}.{key}"} | collect_key_paths(item, f"{prefix}.{key}")
    return paths


def query_database(path, sql):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        return connection.execute(sql).fetchall()


def collect_database_names(path):
    """Return the migrations, the columns, and the key paths of the JSON objects stored in them."""
    names = set()
    columns_sql = """SELECT tables.name, columns.name FROM pragma_table_list AS tables,
        pragma_table_info(tables.name) AS columns WHERE tables.type = 'table' AND tables.schema = 'main'"""
    for table, column in query_database(path, columns_sql):
        names.add(f"{table}.{column}")
        values_sql = f"""SELECT text FROM (SELECT CAST("{column}" AS TEXT) AS text FROM {table})
            WHERE json_valid(text)"""
        for (text,) in query_database(path, values_sql):
            paths = collect_key_paths(json.loads(text), f"{table}.{column}")
            # The nested keys of `native` are defined by the provider library.
            names |= {key_path for key_path in paths if column != "native" or key_path.count(".") == 2}
    return names | {f"migration {row[0]}" for row in query_database(path, "SELECT * FROM migrations")}


def collect_backup_names(archive_path, output_directory):
    """Return the key paths of a backup's manifest, and the names in the database of its agent `main`."""
    with tarfile.open(archive_path) as archive:
        manifest = json.load(archive.extractfile("manifest.json"))
        archive.extract("agents/main/box.db", output_directory, filter="data")
    database_names = collect_database_names(output_directory / "agents/main/box.db")
    return collect_key_paths(manifest, "manifest") | database_names


def collect_command_options(command=root_command, words=()):
    """Return the option names of each command, by the command's full name."""
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    names = sorted(name for option in options for name in (*option.opts, *option.secondary_opts))
    options_by_command = {" ".join(words): names}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            options_by_command |= collect_command_options(command.get_command(context, name), (*words, name))
    return options_by_command


def find_missing_names(expected, actual):
    """Return, by key, the names that are in `expected` and not in `actual`."""
    missing = {key: sorted(set(names) - set(actual.get(key, ()))) for key, names in expected.items()}
    return {key: names for key, names in missing.items() if names or key not in actual}
