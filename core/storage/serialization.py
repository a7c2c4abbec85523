"""Conversion of Python values to the text that SQL statements take."""

import msgspec


def to_json(value: object) -> str:
    """Encode `value` as JSON in a `str`, because SQLite would store `bytes` as a BLOB."""
    return msgspec.json.encode(value).decode()


def quote_fts_phrase(term: str) -> str:
    """Quote `term` so that FTS5 matches it literally instead of parsing it as query syntax."""
    return '"' + term.replace('"', '""') + '"'
