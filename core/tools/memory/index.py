"""Full-text search of notes, including those edited outside muntin."""

import asyncio
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...boxes.box import Box
from ...boxes.prompt_files import list_name_variants
from ...boxes.workspace import read_confined_text
from ...storage.serialization import quote_fts_phrase

MAX_FILES = 20_000
MAX_FILE_BYTES = 10_000_000
MAX_QUERY_TERMS = 40
MAX_PASSAGE_CHARS = 1200
MAX_RESULT_COUNT = 8
_MAX_BATCH_CHARS = 500_000
_UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


class NotePassage(NamedTuple):
    """A paragraph or list item of a note file."""

    file: str
    line_number: int
    text: str


class NoteIndex:
    """The full-text index of one box's notes. Each search first reindexes the files that have changed."""

    def __init__(self, box: Box) -> None:
        self._box = box
        self._db = box.db

    async def search_notes(self, guest: str | None, query: str) -> list[NotePassage]:
        """Return the best matches for any term of `query` in the notes of `guest` (None: the owner)."""
        await self._update_index(guest)
        tokens = re.findall(r"\w+", query)[:MAX_QUERY_TERMS]
        if not tokens:
            return []
        terms = [*_build_search_terms(token) for token in tokens]
        rows = await self._db.fetch_all(
            """SELECT name, line, text FROM passage_index
            JOIN passages ON passages.id = passage_index.rowid JOIN note_files ON note_files.id = file
            WHERE passage_index MATCH ? AND reader = ? ORDER BY rank LIMIT ?""",
            " OR ".join(map(quote_fts_phrase, terms)),
            guest or "",
            MAX_RESULT_COUNT,
        )
        return [NotePassage(*row) for row in rows]

    async def _update_index(self, guest: str | None) -> None:
        root, reader = self._box.get_memory_directory(guest), guest or ""
        if guest is None:
            root = self._box.context.get_trusted_root()
        fingerprints = await asyncio.to_thread(lambda: dict(_iter_fingerprints(root)))
        rows = await self._db.fetch_all("SELECT name, stamp FROM note_files WHERE reader = ?", reader)
        indexed_fingerprints: dict[str, str] = dict(rows)
        changed_names = [
            name
            for name in indexed_fingerprints.keys() | fingerprints.keys()
            if indexed_fingerprints.get(name) != fingerprints.get(name)
        ]
        while changed_names:
            texts = await asyncio.to_thread(_read_batch, root, changed_names)
            async with self._db.begin_transaction():
                stale_rows = [(reader, name) for name in texts]
                await self._db.execute_many(
                    "DELETE FROM note_files WHERE reader = ? AND name = ?", stale_rows
                )
                existing_names = [name for name in texts if name in fingerprints]
                file_rows = [(reader, name, fingerprints[name]) for name in existing_names]
                await self._db.execute_many(
                    "INSERT INTO note_files (reader, name, stamp) VALUES (?, ?, ?)", file_rows
                )
                # A generator, so that the text is split on the database thread.
                passages = (
                    (line_number, text, _split_unspaced_scripts(text), reader, name)
                    for name in existing_names
                    for line_number, text in _iter_passages(texts[name])
                )
                await self._db.execute_many(
                    """INSERT INTO passages (file, line, text, words)
                    SELECT id, ?, ?, nullif(?, ?2) FROM note_files WHERE reader = ? AND name = ?""",
                    passages,
                )
                await self._db.execute(
                    """INSERT INTO passage_index (rowid, words) SELECT id, coalesce(words, text) FROM passages
                    WHERE id > coalesce((SELECT rowid FROM passage_index ORDER BY rowid DESC LIMIT 1), 0)"""
                )


def clear_note_index_in_copy(connection: sqlite3.Connection) -> None:
    """Empty the index in a copy of a box's database. It may hold deleted notes, and a search rebuilds it."""
    if connection.execute("PRAGMA table_info(note_files)").fetchall():
        connection.executescript("DELETE FROM passages; DELETE FROM note_files;")


def _split_unspaced_scripts(text: str) -> str:
    """Put spaces around each Thai or CJK character of `text`, so that it is indexed as its own token."""
    return _UNSPACED_SCRIPT_PATTERN.sub(r" \g<0> ", text)


def _build_search_terms(token: str) -> list[str]:
    segments = _split_unspaced_scripts(token).split()
    return [" ".join(segments[index : index + 2]) for index in range(max(1, len(segments) - 1))]


def _read_batch(root: Path, names: list[str]) -> dict[str, str]:
    """Pop and read files from `names`, up to about `_MAX_BATCH_CHARS`, to keep each transaction short."""
    texts, char_count = {}, 0
    while names and char_count < _MAX_BATCH_CHARS:
        name = names.pop()
        texts[name] = read_confined_text(root, name, MAX_FILE_BYTES)
        char_count += len(texts[name])
    return texts


def _iter_fingerprints(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the name of each note file under `root`, with a value that changes when the file does."""
    paths = [str(root / name) for name in list_name_variants(root, "MEMORY.md")]
    for directory, _, names in os.walk(root / "memory") if not (root / "memory").is_symlink() else ():
        paths += (
            f"{directory}/{name}"
            for name in names
            if name.lower().endswith(".md") and f"{directory.removeprefix(str(root))}{name}".isprintable()
        )
    for path in paths[:MAX_FILES]:
        with suppress(OSError):
            stat_result = os.stat(path)  # noqa: PTH116 - a Path for each of thousands of files is slow
            yield (
                path[len(str(root)) + 1 :],
                f"{stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}",
            )


def _iter_passages(text: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and text of each paragraph or list item, with any heading above it."""
    lines: list[str] = []
    start_line = 1
    for line_number, line in enumerate([*text.split("\n"), ""], 1):
        has_body = bool(lines) and not lines[-1].startswith("#")
        if has_body and (not line.strip() or line.startswith(("#", "- ", "* "))):
            paragraph = "\n".join(lines)
            yield from (
                (start_line, part)
                for part in re.findall(rf"(?s).{{1,{MAX_PASSAGE_CHARS}}}\S{{0,50}}", paragraph)
            )
            lines = []
        if line.strip():
            start_line = start_line if lines else line_number
            lines.append(line)
    if lines:
        yield start_line, "\n".join(lines)[:MAX_PASSAGE_CHARS]
