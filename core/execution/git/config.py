"""Git's config files: parsing and editing by git itself, and the settings that can run no program."""

import errno
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from .host_git import run_git

MAX_CHANGED_KEYS = 2000

type GitSettings = dict[str, tuple[str, ...]]  # the values of each key; an update with no value unsets it

# An allowlist, because git adds settings that name programs in most releases.
_INERT_KEY_PATTERN = re.compile(
    r"""
    core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks
        |autocrlf|eol|safecrlf|quotepath|abbrev|whitespace|longpaths|commentchar|compression|untrackedcache
        |sparsecheckout|sparsecheckoutcone|splitindex|commitgraph|preloadindex)
    |extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)
    |(user|author|committer)\.(name|email) |user\.useconfigonly
    |branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base)
    |branch\.(autosetupmerge|autosetuprebase|sort)
    |remote\..+\.(fetch|tagopt|prune|prunetags|promisor|partialclonefilter|gh-resolved|followremotehead)
    |submodule\.(.+\.)?(active|branch|ignore|shallow|recurse|fetchrecursesubmodules)
    |pull\.(rebase|ff) |push\.(default|autosetupremote|followtags) |fetch\.(prune|prunetags)
    |merge\.(ff|conflictstyle|renamelimit) |rebase\.(autostash|autosquash|updaterefs) |rerere\.\w+
    |diff\.(algorithm|renames|renamelimit|colormoved|mnemonicprefix|noprefix) |init\.defaultbranch
    |(color|advice|status|index|feature)\.[\w.]+ |gc\.auto |maintenance\.auto |tag\.sort |commit\.verbose
    |lfs\.(repositoryformatversion|.+\.(access|locksverify))
    """,
    re.VERBOSE,
)
_URL_KEY_PATTERN = re.compile(r"(remote|submodule)\..+\.(url|pushurl)")
_REMOTE_KEY_PATTERN = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
_NETWORK_URL_PATTERN = re.compile(r"(https?|ssh|git)://[\w\[][^\s]*|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[^\n]+")


def is_inert_key(key: str) -> bool:
    """Return whether no value of `key` can make git run a program or write outside its repository."""
    return _INERT_KEY_PATTERN.fullmatch(key) is not None


def is_url_key(key: str) -> bool:
    return _URL_KEY_PATTERN.fullmatch(key) is not None


def parse_settings(listing: bytes) -> GitSettings:
    """Parse `listing`, the output of `git config --list -z`."""
    settings: GitSettings = {}
    for entry in filter(None, os.fsdecode(listing).split("\0")):
        key, separator, value = entry.partition("\n")
        settings[key] = (*settings.get(key, ()), value if separator else "true")
    return settings


@lru_cache(maxsize=1024)
def parse_config(data: bytes) -> GitSettings:
    """Parse the config file `data` without its includes. Do not modify the result, which is cached."""
    if not data:
        return {}
    return parse_settings(run_git("config", "--file", "-", "--no-includes", "--list", "-z", stdin=data))


def diff_settings(old: GitSettings, new: GitSettings) -> GitSettings:
    """Return the updates that turn `old` into `new`."""
    return {key: new.get(key, ()) for key in {**old, **new} if old.get(key) != new.get(key)}


def update_config(data: bytes, updates: GitSettings) -> bytes:
    """Return the config file `data` with `updates` applied, and all else unchanged."""
    if len(updates) > MAX_CHANGED_KEYS:
        raise OSError(errno.E2BIG, f"More than {MAX_CHANGED_KEYS:,} settings changed")
    current_settings = parse_config(data)
    with TemporaryDirectory() as directory:
        (path := Path(directory, "config")).write_bytes(data)
        for key, values in updates.items():
            if values == current_settings.get(key, ()):
                continue
            if not values:
                run_git("config", "--file", path, "--unset-all", "--", key)
            for index, value in enumerate(values):
                run_git("config", "--file", path, "--add" if index else "--replace-all", "--", key, value)
        return path.read_bytes()


def format_settings(updates: GitSettings) -> str:
    return "\n".join(
        "\n".join(f"{key} = {value}" for value in values) or f"unset {key}" for key, values in updates.items()
    )


@dataclass(frozen=True, slots=True)
class SettingsPolicy:
    """Decides which settings a command may change in a repository without a confirm."""

    roots: Collection[Path]  # the writable directories in which repositories are audited
    data_directory: Path  # contains the writable directories in which they are not

    def is_inside_roots(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots)

    def is_harmless(self, git_directory: Path, key: str, values: tuple[str, ...]) -> bool:
        """Return whether setting `key` to `values` in `git_directory` can run no program on the host."""
        if is_inert_key(key):
            return True
        if is_url_key(key) or _REMOTE_KEY_PATTERN.fullmatch(key):
            return all(self._is_harmless_url(git_directory, value) for value in values)
        if re.fullmatch(r"submodule\..+\.update", key):
            return set(values) <= {"checkout", "rebase", "merge", "none"}
        if key == "core.worktree" and "modules" in git_directory.parts:
            # A checkout writes there, so it must be neither a git directory nor outside the project.
            work_trees = [Path(os.path.realpath(git_directory / value)) for value in values]
            return all(self.is_inside_roots(path) and ".git" not in path.parts for path in work_trees)
        return False

    def _is_harmless_url(self, git_directory: Path, url: str) -> bool:
        if _NETWORK_URL_PATTERN.fullmatch(url):
            return True
        path = url.removeprefix("file://")
        if ":" in path or path.startswith(("-", "~", "/proc/")):  # a remote helper, or an option
            return False
        # A push to a local repository runs its hooks.
        target = Path(os.path.realpath(git_directory.parent / path))
        return self.is_inside_roots(target) or not target.is_relative_to(self.data_directory)
