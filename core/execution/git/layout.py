"""The files of a git directory, classified by how a command's change to each may reach the host."""

import re
from collections.abc import Collection
from typing import Literal

from .file_tree import FileTree, Signature

type FileKind = Literal["object", "ref", "reftable", "log", "index", "state", "config", "pointer", "guarded"]

# They hold content that is named by its hash, so the container uses the host's directories.
SHAREABLE_DIRECTORIES = ("objects", "lfs", "annex/objects")
OPERATION_DIRECTORIES = ("rebase-merge", "rebase-apply", "sequencer")  # exist while an operation is stopped
_SCANNED_DIRECTORIES = (
    *OPERATION_DIRECTORIES,
    *("objects", "lfs", "refs", "reftable", "logs", "info", "rr-cache", "hooks", "remotes", "branches"),
)
# In the order of export, so that no file names an object or a table that the host does not have yet. A file
# that matches none stays in the directory where it was written.
PATTERN_BY_KIND: dict[FileKind, re.Pattern[str]] = {
    "object": re.compile(
        r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.\w+)|lfs/objects/[0-9a-f/]+"
        r"|sharedindex\.[0-9a-f]+"
    ),
    "ref": re.compile(r"packed-refs|refs/.+"),
    "reftable": re.compile(r"reftable/(tables\.list|[\w-]+\.(ref|log))"),
    "log": re.compile(r"logs/.+"),
    "index": re.compile(r"index"),
    "state": re.compile(
        r"[A-Z_]+|shallow|description|locked|info/(exclude|attributes|sparse-checkout)"
        r"|rr-cache/[0-9a-f]+/\w+image(\.\d+)?"
        r"|(rebase-merge|rebase-apply|sequencer)/(?!config$|commondir$)[\w.-]+"
    ),
    "config": re.compile(r"config(\.worktree)?"),
    "pointer": re.compile(r"commondir|gitdir"),
    "guarded": re.compile(
        r"(?s)(hooks|remotes|branches)(?!.*\.sample$)(/.+)?|objects|refs|logs|info|objects/info/alternates"
    ),
}
_BUILT_IN_STRATEGIES = rb"(ort|recursive|resolve|octopus|ours|subtree)"
# A stopped rebase, cherry-pick or am names the programs and options with which `--continue` proceeds.
_UNSAFE_STATE_PATTERNS = {
    "git-rebase-todo": rb"(?m)^\s*(x|exec)\b",
    "todo": rb"(?m)^\s*(x|exec)\b",
    "strategy": rb"\A(?!%s\n?\Z)" % _BUILT_IN_STRATEGIES,
    "opts": rb"(?i)strategy(?!-option| = %s\n)" % _BUILT_IN_STRATEGIES,
    "apply-opt": rb"\A(?!(\s|'(-q|-[Cp]\d+|--whitespace=[\w-]+|--ignore-whitespace|--reject)')*\Z)",
}


def classify_file(name: str) -> FileKind | None:
    """Return the kind of the file `name`, relative to its git directory, or None if it is not copied."""
    if name.endswith(".lock"):
        return None
    return next((kind for kind, pattern in PATTERN_BY_KIND.items() if pattern.fullmatch(name)), None)


def is_safe_content(name: str, data: bytes) -> bool:
    """Return whether git runs no program because of `data` in the state file or reflog `name`."""
    if name.startswith("logs/"):  # otherwise it could be the config of a forged git directory
        return not data or re.match(rb"[0-9a-f]{40,64} [0-9a-f]{40,64} ", data) is not None
    pattern = _UNSAFE_STATE_PATTERNS.get(name.rpartition("/")[2])
    return pattern is None or re.search(pattern, data) is None


def is_worktree_prefix(prefix: str) -> bool:
    return prefix.split("/")[-3:-2] == ["worktrees"]


def list_git_prefixes(tree: FileTree) -> set[str]:
    """List the git directories in `tree`: "" itself, and such as "modules/lib/" or "worktrees/fix/"."""
    prefixes = [""]
    for prefix in prefixes:
        prefixes += [f"{prefix}worktrees/{name}/" for name in tree.list_directory(f"{prefix}worktrees")[1]]
        directories = [f"{prefix}modules"]
        for directory in directories:  # a submodule's name may contain slashes
            files, subdirectories = tree.list_directory(directory)
            if directory != directories[0] and "config" in files and "objects" in subdirectories:
                prefixes.append(f"{directory}/")
            else:
                directories += [f"{directory}/{name}" for name in subdirectories]
    return set(prefixes)


def overlaps_git_directory(prefix: str, other_prefixes: Collection[str]) -> bool:
    """Return whether a file of the git directory `prefix` could also be one of another git directory."""
    return any(
        inner != outer
        and inner.startswith(outer)
        and not inner.removeprefix(outer).startswith(("modules/", "worktrees/"))
        for other_prefix in other_prefixes
        for inner, outer in ((prefix, other_prefix), (other_prefix, prefix))
    )


def scan_git_directory(
    tree: FileTree, prefix: str, shared_directories: Collection[str]
) -> dict[str, Signature]:
    """Return the files of the git directory `prefix`, by their path in `tree`, but no shared ones."""
    files, subdirectories = tree.list_directory(prefix)
    signatures = {prefix + name: signature for name, signature in files.items()}
    for name in subdirectories:
        if prefix + name in shared_directories:
            if name == "objects":
                signatures |= tree.list_files(f"{prefix}objects/info")
        elif name in _SCANNED_DIRECTORIES:
            signatures |= tree.list_files(prefix + name)
    return signatures


def is_operation_file(name: str) -> bool:
    """Return whether the file `name` belongs to a stopped merge, rebase, cherry-pick or revert."""
    return name.partition("/")[0] in OPERATION_DIRECTORIES or name.startswith(
        ("MERGE_", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
    )
