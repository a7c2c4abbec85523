"""Fuzzy search over the paths of a project, for `@` completion."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ..errors import MuntinError
from ..execution.directory_snapshot import EntryLimitError, scan_directory
from ..tasks import BackgroundTasks

MAX_INDEXED_ENTRIES = 1_000_000
MAX_MATCHES = 50
MAX_INDEX_AGE_SECONDS = 2
_MAX_LARGE_INDEX_AGE_SECONDS = 30  # while a query is being typed
_MAX_QUERY_CHARS = 200
_MAX_CACHED_INDEXES = 3
_MAX_BLOCKING_REFRESH_PATHS = 5000  # a larger index answers from its old paths while it is rebuilt
_SAMPLE_STRIDE = 101  # character frequencies are estimated from one character in this many


class _SearchTable:
    """Paths grouped by the case-folded result of `get_key`. Searches yield groups in the order of `paths`."""

    def __init__(self, paths: list[str], get_key: Callable[[str], str]) -> None:
        self._paths_by_key: dict[str, list[str]] = {}
        for path in paths:
            self._paths_by_key.setdefault(get_key(path).casefold(), []).append(path)
        self._text = "\n".join(["", *self._paths_by_key, ""])  # one `str.find` then searches every key
        self._sample_text = self._text[::_SAMPLE_STRIDE]

    def iter_substring_matches(self, needle: str) -> Iterator[list[str]]:
        """Yield the groups whose key contains `needle`, in which a newline anchors the start or the end."""
        line_end = 0
        while (offset := self._text.find(needle, line_end)) >= 0:
            line_start, line_end = (
                self._text.rfind("\n", 0, offset + 1) + 1,
                self._text.find("\n", offset + 1),
            )
            yield self._paths_by_key[self._text[line_start:line_end]]

    def iter_subsequence_matches(self, query: str) -> Iterator[list[str]]:
        rarest_character = min(query, key=self._sample_text.count)
        # Possessive quantifiers never backtrack, so the cost is linear in the length of a key.
        pattern = re.compile("".join(f"[^{character}]*+{character}" for character in map(re.escape, query)))
        candidate_keys = (key for key in self._paths_by_key if rarest_character in key)
        return map(self._paths_by_key.__getitem__, filter(pattern.match, candidate_keys))


class PathIndex:
    """An immutable index of printable paths, by file name and by full path."""

    def __init__(self, paths: list[str]) -> None:
        self.path_count = len(paths)
        sorted_paths = sorted(paths, key=lambda path: (len(path), path))
        self._names = _SearchTable(sorted_paths, _get_name)
        self._full_paths = _SearchTable(sorted_paths, str)
        self._created_at = time.monotonic()

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self._created_at

    def find_matches(self, query: str) -> list[str]:
        """Return the best `MAX_MATCHES` paths that contain the characters of `query` in order.

        Case is ignored. Contiguous matches rank first, then matches in the file name, then shorter paths.
        """
        if not (query and query.isprintable()):
            return []
        matches: dict[str, None] = {}
        for paths in self._iter_match_groups(query[:_MAX_QUERY_CHARS].casefold()):
            matches |= dict.fromkeys(paths[:MAX_MATCHES])
            if len(matches) >= MAX_MATCHES:
                break
        return list(matches)[:MAX_MATCHES]

    def _iter_match_groups(self, query: str) -> Iterator[list[str]]:
        """Yield the matches of `query` in rank order. Each pass runs only if the earlier ones fall short."""
        for needle in (f"\n{query}\n", f"\n{query}.", f"\n{query}", query):
            yield from self._names.iter_substring_matches(needle)
        yield from self._full_paths.iter_substring_matches(query)
        yield from self._names.iter_subsequence_matches(query)
        yield from self._full_paths.iter_subsequence_matches(query)


class FileIndexCache:
    """The `PathIndex` of the directories that one agent searched last. One scan runs at a time."""

    def __init__(self, tasks: BackgroundTasks) -> None:
        self._tasks = tasks
        self._indexes: dict[Path, PathIndex] = {}
        self._scan_lock = asyncio.Lock()

    async def find_files(self, root: Path, query: str) -> list[str]:
        """Return the paths under `root` that match `query`. An empty `query` only starts a refresh."""
        index = self._indexes.get(root)
        if query and (index is None or index.path_count <= _MAX_BLOCKING_REFRESH_PATHS):
            index = await self._load_index(root)
        elif index is None or (
            index.age_seconds > (_MAX_LARGE_INDEX_AGE_SECONDS if query else 0)
            and not self._scan_lock.locked()
        ):
            self._tasks.start_task(self._refresh_index(root))
        return await asyncio.to_thread(index.find_matches, query) if index else []

    async def _refresh_index(self, root: Path) -> None:
        with suppress(MuntinError):  # a search that waits for the index reports it
            await self._load_index(root)

    async def _load_index(self, root: Path) -> PathIndex:
        async with self._scan_lock:
            index = self._indexes.get(root)
            if index is None or index.age_seconds > MAX_INDEX_AGE_SECONDS:
                index = await asyncio.to_thread(_build_index, root)
                other_indexes = [item for item in self._indexes.items() if item[0] != root]
                self._indexes = dict([*other_indexes, (root, index)][-_MAX_CACHED_INDEXES:])
            return index


def _build_index(root: Path) -> PathIndex:
    try:
        snapshot = scan_directory(root, MAX_INDEXED_ENTRIES, {})
    except EntryLimitError:
        raise MuntinError(
            f"{root} has over {MAX_INDEXED_ENTRIES:,} files, so @ completes one directory at a time."
        ) from None
    file_paths = (listing.files for listing in snapshot.values())
    return PathIndex(list(filter(str.isprintable, chain(*file_paths, filter(None, snapshot)))))


def _get_name(path: str) -> str:
    return path[path.rfind("/", 0, -1) + 1 :].removesuffix("/")
