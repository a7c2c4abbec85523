"""The owner's system and global git settings."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .config import GitSettings, parse_settings
from .host_git import run_git

_CTIME_RESOLUTION_NS = 20_000_000  # a second write within one clock tick leaves ctime unchanged
_MAX_CACHE_ENTRIES = 256
_UNCACHEABLE_KEY_PREFIXES = ("includeif.onbranch:", "includeif.hasconfig:")  # they test a branch or a remote

type _FileVersion = tuple[int, int] | None  # the inode and ctime, or None for a missing file


class _CacheEntry(NamedTuple):
    settings: GitSettings
    version_by_path: dict[str, _FileVersion]


_cache: dict[tuple[object, ...], _CacheEntry] = {}


def get_user_config_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")


def list_user_config_paths() -> list[Path]:
    """Return the real paths of the user's git config, which may be symlinks into a dotfiles repository."""
    return [Path(os.path.realpath(path)) for path in _list_default_config_paths()]


def read_user_settings(directory: Path) -> GitSettings:
    """Return the owner's system and global settings, with the includes that apply in `directory`.

    Every command needs them, so git runs only if a file that they depend on has changed.
    Do not modify the result, which is cached.
    """
    config_paths = (
        os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        os.environ.get("GIT_CONFIG_GLOBAL", ""),
        *_list_default_config_paths(),
    )
    cache_key = (directory, *config_paths, os.environ.get("GIT_CONFIG_NOSYSTEM"))
    entry = _cache.get(cache_key)
    if entry and entry.version_by_path == _read_versions(entry.version_by_path):
        return entry.settings
    started_at_ns = time.time_ns()
    entries = _list_config_entries(directory)
    if entries is None:  # git fails in a repository whose config is invalid
        return parse_settings(b"\0".join(entry for _, entry in _list_config_entries(Path("/")) or ()))
    settings = parse_settings(b"\0".join(entry for _, entry in entries))
    version_by_path = _read_versions({*config_paths, *_iter_dependencies(directory, entries)})
    last_change_ns = max((version[1] for version in version_by_path.values() if version), default=0)
    is_stable = last_change_ns < started_at_ns - _CTIME_RESOLUTION_NS
    if is_stable and not any(key.startswith(_UNCACHEABLE_KEY_PREFIXES) for key in settings):
        if len(_cache) >= _MAX_CACHE_ENTRIES:
            _cache.clear()
        _cache[cache_key] = _CacheEntry(settings, version_by_path)
    return settings


def _list_default_config_paths() -> tuple[str, str]:
    return str(Path.home() / ".gitconfig"), str(get_user_config_directory() / "config")


def _list_config_entries(directory: Path) -> list[tuple[bytes, bytes]] | None:
    """Return the origin and text of each system or global entry, or None if git fails in `directory`."""
    with suppress(OSError):
        options = ("--list", "--show-scope", "--show-origin", "-z")
        fields = run_git("-C", directory, "config", *options, is_query=True).split(b"\0")
        records = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
        return [(origin, entry) for scope, origin, entry in records if scope in (b"system", b"global")]
    return None


def _iter_dependencies(directory: Path, entries: list[tuple[bytes, bytes]]) -> Iterator[str]:
    """Yield the path of each file whose creation, change or deletion can change `entries`."""
    for origin, entry in entries:
        yield (config_path := os.fsdecode(origin.removeprefix(b"file:")))
        key, _, value = os.fsdecode(entry).partition("\n")
        if key.startswith(("include.", "includeif.")):
            yield str(Path(config_path).parent / os.path.expanduser(value))  # noqa: PTH111
        if key.startswith("includeif."):  # the condition can name the location of the repository
            yield from (str(path / ".git") for path in (directory, *directory.parents))


def _read_versions(paths: Iterable[str]) -> dict[str, _FileVersion]:
    version_by_path: dict[str, _FileVersion] = dict.fromkeys(paths)
    for path in version_by_path:
        with suppress(OSError):
            stat_result = os.stat(path)  # noqa: PTH116
            version_by_path[path] = stat_result.st_ino, stat_result.st_ctime_ns
    return version_by_path
