"""The inotify watches that tell a scan which directories have changed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from asyncinotify import Inotify, Mask, Watch

_ENTRY_MASK = Mask.CREATE | Mask.DELETE | Mask.MOVED_FROM | Mask.MOVED_TO
_WATCH_MASK = _ENTRY_MASK | Mask.ATTRIB | Mask.ONLYDIR | Mask.DONT_FOLLOW
_MAX_WATCH_SHARE = 1 / 3  # the limit is per user, so the owner's editor and dev server need the rest
_EVENTS_PER_READ = 256

_watchers: WeakSet[DirectoryWatcher] = WeakSet()


class EventOverflowError(Exception):
    """The kernel has dropped events."""


class DirectoryWatcher:
    """Watches directories below `root`, each named by a prefix: empty, or ending in a slash."""

    def __init__(self, root: Path, extra_mask: Mask = _ENTRY_MASK) -> None:
        """Report the events in `extra_mask` too. Raise `OSError` if the user has no inotify instance left."""
        self._reported_mask = _ENTRY_MASK | extra_mask
        user_limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self._max_watch_count = user_limit * _MAX_WATCH_SHARE
        self._root = root
        self._inotify = Inotify(cache_size=_EVENTS_PER_READ, sync_timeout=0)
        self._watch_by_directory: dict[str, Watch] = {}
        self._directory_by_descriptor: dict[int, str] = {}
        _watchers.add(self)

    def add_watch(self, directory: str) -> bool:
        """Watch `directory` if the limit allows it, and return whether it is watched."""
        if directory in self._watch_by_directory:
            return True
        if sum(len(watcher._watch_by_directory) for watcher in _watchers.copy()) < self._max_watch_count:
            with suppress(OSError):
                watch = self._inotify.add_watch(self._root / directory, _WATCH_MASK | self._reported_mask)
                if self._directory_by_descriptor.setdefault(watch.wd, directory) == directory:
                    self._watch_by_directory[directory] = watch
                    return True
        return False

    def remove_watch(self, directory: str) -> None:
        if watch := self._watch_by_directory.pop(directory, None):
            del self._directory_by_descriptor[watch.wd]
            with suppress(OSError):  # the kernel removes the watch of a deleted directory
                self._inotify.rm_watch(watch)

    def iter_changes(self) -> Iterator[tuple[str, str, bool]]:
        """Yield `(directory, name, is_directory)` for each entry that was added, removed or renamed.

        `name` is empty if the mode of `directory` itself changed. Raise `EventOverflowError`.
        """
        for event in self._inotify:
            if Mask.Q_OVERFLOW in event.mask:
                raise EventOverflowError
            directory = self._directory_by_descriptor.get(event.watch.wd) if event.watch else None
            if directory is not None and (event.mask & self._reported_mask or not event.name):
                yield directory, str(event.name or ""), Mask.ISDIR in event.mask
