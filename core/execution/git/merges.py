"""Three-way merges of the git files that the host and a command can both change."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from .host_git import run_git

_REF_VALUE_PATTERN = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?|ref: refs/\S+")
# The rules of git-check-ref-format, which also keep a name from leaving refs/.
_INVALID_REF_PATTERN = re.compile(r"[\0- ~^:?*\[\\\x7f]|\.\.|/\.|//|@\{|\.lock(/|\Z)|[/.]\Z|\A(?!refs/)")


def parse_refs(text_by_name: Mapping[str, str]) -> dict[str, str]:
    """Return the value of each valid ref. `text_by_name` has `packed-refs` and the loose ref files."""
    packed_lines = (line.partition(" ") for line in text_by_name.get("packed-refs", "").split("\n"))
    refs = {name: value for value, _, name in packed_lines}
    refs |= {name: text.strip() for name, text in text_by_name.items()}
    return {
        name: value
        for name, value in refs.items()
        if _REF_VALUE_PATTERN.fullmatch(value) and not _INVALID_REF_PATTERN.search(name)
    }


def format_packed_refs(refs: Mapping[str, str]) -> str:
    """Return a `packed-refs` file with those of `refs` that git may pack. Without a header, git sorts it."""
    return "".join(
        f"{value} {name}\n"
        for name, value in refs.items()
        if " " not in value and not name.startswith(("refs/bisect/", "refs/rewritten/", "refs/worktree/"))
    )


def remove_packed_refs(data: bytes, names: set[str]) -> bytes:
    """Return the `packed-refs` file `data` without `names`, and without their peeled values."""
    encoded_names = set(map(os.fsencode, names))
    return re.sub(
        rb"(?m)^[0-9a-f]+ (.+)\n(\^.+\n)?", lambda match: b"" if match[1] in encoded_names else match[0], data
    )


def merge_reflogs(host_data: bytes, sandbox_data: bytes) -> bytes:
    """Return `host_data` with the entries that only `sandbox_data` has, before the host's new entries.

    If both sides moved the ref, the host's value stays, and `git stash pop` needs it in the last entry.
    """
    host_lines, sandbox_lines = host_data.splitlines(keepends=True), sandbox_data.splitlines(keepends=True)
    # The old value, in the first field, is rewritten when an earlier entry is dropped.
    host_keys, sandbox_keys = (
        {line.partition(b" ")[2] for line in lines} for lines in (host_lines, sandbox_lines)
    )
    index = len(host_lines)
    while index and host_lines[index - 1].partition(b" ")[2] not in sandbox_keys:
        index -= 1
    new_lines = [line for line in sandbox_lines if line.partition(b" ")[2] not in host_keys]
    return b"".join((*host_lines[:index], *new_lines, *host_lines[index:]))


def merge_indexes(git_directory: Path, base_data: bytes, host_data: bytes, sandbox_data: bytes) -> bytes:
    """Return the index `host_data` with the entries that changed from `base_data` to `sandbox_data`.

    An editor's `git status` rewrites the host's index at any time, so neither side can simply win.
    """
    with TemporaryDirectory() as directory:
        index_path = Path(directory, "index")

        def run_on_index(data: bytes, *arguments: str, stdin: bytes = b"") -> bytes:
            index_path.unlink(missing_ok=True)
            if data:
                index_path.write_bytes(data)
            env = {"GIT_INDEX_FILE": str(index_path), "GIT_WORK_TREE": directory}
            return run_git("-C", directory, "--git-dir", git_directory, *arguments, stdin=stdin, env=env)

        def list_entries(data: bytes) -> dict[bytes, list[bytes]]:
            entries: dict[bytes, list[bytes]] = {}
            for line in filter(None, run_on_index(data, "ls-files", "--stage", "-z").split(b"\0")):
                entries.setdefault(line.partition(b"\t")[2], []).append(line)
            return entries

        base, host, sandbox = map(list_entries, (base_data, host_data, sandbox_data))
        if host == base:
            return sandbox_data
        updates = []
        for path in sorted(base.keys() | sandbox.keys()):
            if sandbox.get(path) != base.get(path) and host.get(path) == base.get(path):
                object_id = (base.get(path) or sandbox[path])[0].split()[1]
                updates += [b"0 %s\t%s" % (b"0" * len(object_id), path), *sandbox.get(path, ())]
        if not updates:
            return host_data
        run_on_index(host_data, "update-index", "-z", "--index-info", stdin=b"\0".join(updates) + b"\0")
        return index_path.read_bytes()
