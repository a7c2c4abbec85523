"""An incremental search for the git directories at any depth below one directory."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from .directory_watcher import DirectoryWatcher, EventOverflowError
from .file_tree import FileTree

# A change within one tick of the kernel's clock, or one second on some file systems, keeps a ctime.
_CTIME_RESOLUTION_NS = 1_100_000_000
_SIGNIFICANT_NAMES = frozenset({".git", "objects", "refs", "head", "commondir"})


class _Listing(NamedTuple):
    signature: tuple[int, int] | None  # the inode and ctime, or None if they are too recent to rely on
    subdirectories: list[str]
    is_git_directory: bool
    pointer_name: str | None


_EMPTY_LISTING = _Listing(None, [], False, None)


class ScanResult(NamedTuple):
    """Paths relative to the root. Each directory is a prefix: empty, or ending in a slash."""

    inode_by_git_directory: dict[str, int]
    pointers: list[str]  # the `.git` files and symlinks


class RepositoryScanner:
    """A repeated scan visits only the directories in which inotify saw a change, whatever the tree's size.

    A directory without a watch costs one `lstat` in each scan, and is listed again if its ctime changed.
    """

    def __init__(self, tree: FileTree, *, use_watches: bool) -> None:
        self._tree = tree
        self._use_watches = use_watches
        self._reset_state()

    def scan_directories(self, *, restore_access: bool) -> ScanResult:
        """Scan the tree. With `restore_access`, make readable each directory that a chmod would hide."""
        try:
            changed_directories = self._collect_changed_directories()
        except EventOverflowError:
            self._reset_state()
            changed_directories = set()
        for directory in sorted(changed_directories | self._polled_directories):  # parents come first
            if directory in self._listings:
                directories = [directory]
                for next_directory in directories:
                    directories += self._visit_directory(next_directory, restore_access)
        return ScanResult(dict(sorted(self._inodes.items())), sorted(self._pointers.values()))

    def _reset_state(self) -> None:
        self._listings = {"": _EMPTY_LISTING}
        self._polled_directories = {""}
        self._inodes: dict[str, int] = {}
        self._pointers: dict[str, str] = {}
        self._watcher: DirectoryWatcher | None = None
        with suppress(OSError):
            self._watcher = DirectoryWatcher(self._tree.root) if self._use_watches else None

    def _collect_changed_directories(self) -> set[str]:
        directories = set()
        for directory, name, is_directory in self._watcher.iter_changes() if self._watcher else ():
            if name and is_directory:
                self._forget_subtree(f"{directory}{name}/")
            if is_directory or name.lower() in _SIGNIFICANT_NAMES:
                directories.add(directory)
        return directories

    def _visit_directory(self, directory: str, restore_access: bool) -> list[str]:
        """Update the listing of `directory`, and return its subdirectories that have none."""
        root, previous = f"{self._tree.root}/", self._listings.get(directory, _EMPTY_LISTING)
        self._inodes.pop(directory, None)
        self._pointers.pop(directory, None)
        try:
            stat_result = os.lstat(root + directory[:-1])
            if restore_access and stat_result.st_mode & 0o500 != 0o500:
                self._tree.grant_owner_access(directory, writable=False)
            # Only the parent's watch reports that another directory has replaced this one.
            has_polled_parent = directory and _get_parent(directory) in self._polled_directories
            is_watched = self._watcher and not has_polled_parent and self._watcher.add_watch(directory)
            listing, signature = previous, (stat_result.st_ino, stat_result.st_ctime_ns)
            if is_watched or listing.signature != signature:
                is_stable = stat_result.st_ctime_ns < time.time_ns() - _CTIME_RESOLUTION_NS
                listing = _list_directory(root, directory, signature if is_stable else None)
        except OSError:
            listing, is_watched = _EMPTY_LISTING, False
        if is_watched:
            self._polled_directories.discard(directory)
        else:
            self._polled_directories.add(directory)
        self._listings[directory] = listing
        if listing.is_git_directory:
            self._inodes[directory] = stat_result.st_ino
        if listing.pointer_name:
            self._pointers[directory] = directory + listing.pointer_name
        if listing is previous:
            return []
        for subdirectory in set(previous.subdirectories).difference(listing.subdirectories):
            self._forget_subtree(subdirectory)
        return [subdirectory for subdirectory in listing.subdirectories if subdirectory not in self._listings]

    def _forget_subtree(self, root_directory: str) -> None:
        directories = [root_directory]
        for directory in directories:
            directories += self._listings.pop(directory, _EMPTY_LISTING).subdirectories
            self._polled_directories.discard(directory)
            self._inodes.pop(directory, None)
            self._pointers.pop(directory, None)
            if self._watcher:
                self._watcher.remove_watch(directory)


def _get_parent(directory: str) -> str:
    return directory[: directory.rfind("/", 0, -1) + 1]


def _list_directory(root: str, directory: str, signature: tuple[int, int] | None) -> _Listing:
    subdirectories, names, pointer_name = [], set(), None
    with os.scandir(root + directory) as entries:
        for entry in entries:
            names.add(name := entry.name.lower())  # the file system may ignore case
            if entry.is_dir(follow_symlinks=False):
                subdirectories.append(f"{directory}{entry.name}/")
            elif name == ".git" and pointer_name != ".git":
                pointer_name = entry.name
    is_git_directory = (
        f"/{directory}".lower().endswith("/.git/")
        or names >= {"objects", "refs"}
        or names >= {"head", "commondir"}
    )
    return _Listing(signature, subdirectories, is_git_directory, pointer_name)
