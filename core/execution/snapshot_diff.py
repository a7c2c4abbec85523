"""The changes made during a command, derived from scans that may have overlapped its start or end."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..protocol.events import FileChange
from .directory_snapshot import CTIME_RESOLUTION_NS, DirectoryListing, DirectorySnapshot


@dataclass(slots=True)
class SnapshotDiff:
    """Compares the names in `at_start` and `at_end`, and finds modified files by their ctimes in `latest`.

    No command waits for a scan, so a listing may have been taken too late. `earlier` then replaces it, and
    `is_approximate` is set if a deletion may have happened outside the command, or may have been missed.
    """

    earlier: DirectorySnapshot
    at_start: DirectorySnapshot
    at_end: DirectorySnapshot
    latest: DirectorySnapshot
    previous_call_ended_at_ns: int
    started_at_ns: int
    ended_at_ns: int
    is_approximate: bool = False

    def iter_changes(self, prefix: str = "", is_parent_exact: bool = True) -> Iterator[FileChange]:
        """Yield the changes in the subtree `prefix`, which existed when the command started."""
        before, after = self.at_start.get(prefix), self.at_end.get(prefix)
        if before and before is after is self.latest.get(prefix) and before.ended_at_ns <= self.started_at_ns:
            for path in before.subdirectories:
                yield from self.iter_changes(path)
            return
        is_exact = before is not None and before.is_valid_at(self.started_at_ns)
        if not is_exact:
            self.is_approximate |= before is not None and prefix not in self.earlier
            before = self.earlier.get(prefix) or before
        if before is None:  # it is unreadable
            return
        is_exact &= after.ctime_ns <= self.ended_at_ns if after else is_parent_exact
        files, subdirectories = (after.files, set(after.subdirectories)) if after else ({}, set())
        for path in before.files.keys() - files.keys() - subdirectories:
            self.is_approximate |= not is_exact
            yield FileChange(path, "deleted")
        for path in before.subdirectories:
            if path not in files:  # otherwise it is now ignored
                yield from self.iter_changes(path, is_exact)
        for path in subdirectories.difference(before.subdirectories, before.files):
            yield from self._iter_added_files(path, is_exact)
        latest_files = listing.files if (listing := self.latest.get(prefix)) else {}
        for path, signature in files.items():
            if path in before.files:
                if self._is_modified(before, path, latest_files.get(path, signature)):
                    yield FileChange(path, "modified")
            elif path not in before.subdirectories and (is_exact or self._includes_time(signature[0])):
                yield FileChange(path, "added")

    def _iter_added_files(self, prefix: str, is_parent_exact: bool) -> Iterator[FileChange]:
        if not (listing := self.at_end.get(prefix)):
            return
        # The files of a renamed directory keep their ctimes.
        is_exact = (is_parent_exact and listing.ctime_ns <= self.ended_at_ns) or self._includes_time(
            listing.ctime_ns
        )
        for path, (ctime_ns, _) in listing.files.items():
            if is_exact or self._includes_time(ctime_ns):
                yield FileChange(path, "added")
        for path in listing.subdirectories:
            yield from self._iter_added_files(path, is_exact)

    def _is_modified(self, before: DirectoryListing, path: str, signature: tuple[int, int]) -> bool:
        if signature == before.files[path] and before.ended_at_ns <= self.started_at_ns:
            return False
        # The previous call's writes can be within `CTIME_RESOLUTION_NS` of this command's start.
        is_after_previous_call = max(before.started_at_ns, signature[0]) > self.previous_call_ended_at_ns
        return is_after_previous_call and self._includes_time(signature[0])

    def _includes_time(self, ctime_ns: int) -> bool:
        return self.started_at_ns - CTIME_RESOLUTION_NS <= ctime_ns <= self.ended_at_ns
