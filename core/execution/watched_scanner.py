"""Scans of a large tree, whose cost depends on what has changed and not on the tree's size."""

from contextlib import suppress
from pathlib import Path

from asyncinotify import Mask

from .directory_snapshot import DirectorySnapshot, scan_directory
from .git.directory_watcher import DirectoryWatcher, EventOverflowError

# A write through a memory mapping is reported only by CLOSE_WRITE.
_EXTRA_MASK = Mask.MODIFY | Mask.CLOSE_WRITE | Mask.ATTRIB | Mask.DELETE_SELF


class WatchedScanner:
    """Lists only the directories below `root` in which inotify has seen a change. It is not thread-safe.

    While `is_active`, each scan equals a full one: a listing is reused only if a watch preceded it.
    """

    def __init__(self, root: Path, snapshot: DirectorySnapshot) -> None:
        """Watch the directories in `snapshot`, a recent scan of `root`."""
        self._root = root
        self._root_inode: int | None = None
        self._watcher: DirectoryWatcher | None = None
        self._valid_listings: DirectorySnapshot = {}
        self._snapshot: DirectorySnapshot = {}  # each of its directories is watched
        with suppress(OSError):
            self._root_inode = root.stat().st_ino
            self._watcher = DirectoryWatcher(root, _EXTRA_MASK)
            self._watch_new_directories(self._watcher, snapshot)

    @property
    def is_active(self) -> bool:
        """False if inotify is unavailable or has reached a limit, after which every scan is a full one."""
        return self._watcher is not None

    def scan_tree(self, max_entry_count: int) -> DirectorySnapshot:
        """Return the current snapshot. Raise `EntryLimitError` past `max_entry_count`."""
        if not (watcher := self._watcher):
            return scan_directory(self._root, max_entry_count, {})
        self._invalidate_changes(watcher)
        stale_subtrees = {
            prefix[: index + 1]
            for prefix in self._snapshot.keys() - self._valid_listings.keys()
            for index, char in enumerate(prefix)
            if char == "/"
        }
        snapshot = scan_directory(self._root, max_entry_count, self._valid_listings, stale_subtrees)
        for prefix in self._snapshot.keys() - snapshot.keys():
            watcher.remove_watch(prefix)
        self._valid_listings = {prefix: snapshot[prefix] for prefix in snapshot if prefix in self._snapshot}
        self._watch_new_directories(watcher, snapshot)
        return snapshot

    def _watch_new_directories(self, watcher: DirectoryWatcher, snapshot: DirectorySnapshot) -> None:
        for prefix in snapshot:  # parents come first
            if not watcher.add_watch(prefix) and (self._root / prefix).exists():
                self._watcher, self._valid_listings = None, {}
                return
        self._snapshot = dict(snapshot)

    def _invalidate_changes(self, watcher: DirectoryWatcher) -> None:
        root_inode, replaced_prefixes = None, set()
        with suppress(OSError):
            root_inode = self._root.stat().st_ino
        if root_inode != self._root_inode:
            self._root_inode = root_inode
            replaced_prefixes.add("")
        try:
            for prefix, name, is_directory in watcher.iter_changes():
                self._valid_listings.pop(prefix, None)
                if name in ("", ".gitignore"):
                    replaced_prefixes.add(prefix)
                elif is_directory:
                    replaced_prefixes.add(f"{prefix}{name}/")
        except EventOverflowError:
            replaced_prefixes.add("")
        prefixes = list(replaced_prefixes)
        for prefix in prefixes:
            if listing := self._snapshot.pop(prefix, None):
                prefixes += listing.subdirectories
                watcher.remove_watch(prefix)
                self._valid_listings.pop(prefix, None)
                self._valid_listings.pop(prefix[: prefix.rfind("/", 0, -1) + 1], None)  # so that it is found
