"""The part of the owner's git settings that a container gets."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .config import GitSettings, SettingsPolicy, is_inert_key
from .file_tree import FileTree
from .user_settings import get_user_config_directory

CONTAINER_DIRECTORY = Path("/run/muntin/git")
_MAX_PATTERN_FILE_BYTES = 1 << 20
_MAX_SYMLINKS = 40
_TOKEN_HOSTS = {"GH_TOKEN": "github.com", "GITHUB_TOKEN": "github.com", "GITLAB_TOKEN": "gitlab.com"}
_CREDENTIAL_HELPER_TEMPLATE = '!f() {{ echo username=oauth2; echo "password=${}"; }}; f'
_FORCED_SETTINGS = {
    # `git status` needs no confirm, so it must not run a program that a repository's config names.
    "core.fsmonitor": "false",
    "safe.bareRepository": "explicit",
    "gc.auto": "0",  # only the host may repack the shared object store
    "maintenance.auto": "false",
    "gc.worktreePruneExpire": "never",  # the owner's other work trees are not mounted
}
_PATTERN_FILE_BY_KEY = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
# Git LFS is configured globally. Without its filter, `git add` would commit the large files themselves.
_LFS_KEY_PATTERN = re.compile(r"filter\.lfs\.\w+")


def build_container_files(
    user_settings: GitSettings, settings: GitSettings, policy: SettingsPolicy
) -> dict[str, bytes]:
    """Return the files of `CONTAINER_DIRECTORY`: a config with no program or token, and the owner's patterns.

    `settings` is `user_settings` with the project's own.
    """
    lines = ["[include]", "path = /etc/gitconfig"]
    for key, values in user_settings.items():
        if is_inert_key(key) or _LFS_KEY_PATTERN.fullmatch(key):
            section, _, name = key.rpartition(".")
            section, _, subsection = section.partition(".")
            lines.append(f"[{section} {_quote_text(subsection)}]" if subsection else f"[{section}]")
            lines += [f"{name} = {_quote_text(value)}" for value in values]
    files = {"config": os.fsencode("\n".join(lines) + "\n")}
    for key, name in _PATTERN_FILE_BY_KEY.items():
        path = os.path.expanduser(settings.get(key, (get_user_config_directory() / name,))[-1])  # noqa: PTH111
        files[name] = b""
        with suppress(OSError):
            if Path(path).is_absolute() and os.path.lexists(path):
                with FileTree(Path("/")).open_file(str(_resolve_trusted_links(Path(path), policy))) as file:
                    files[name] = file.read(_MAX_PATTERN_FILE_BYTES)
    return files


def _resolve_trusted_links(path: Path, policy: SettingsPolicy) -> Path:
    """Resolve the symlinks in `path`, except any that a command could aim at one of the owner's secrets."""
    for _ in range(_MAX_SYMLINKS):
        link = next((entry for entry in (*reversed(path.parents), path) if entry.is_symlink()), None)
        if link is None or policy.is_inside_roots(link):
            break
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
    return path


def build_pattern_settings(settings: GitSettings) -> dict[str, str]:
    """Return the settings that select the copied pattern files. A relative path works as it is."""
    return {
        key: str(CONTAINER_DIRECTORY / name)
        for key, name in _PATTERN_FILE_BY_KEY.items()
        if settings.get(key, ("/",))[-1].startswith(("/", "~"))
    }


def _quote_text(text: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n"))


def build_git_env(settings: dict[str, str], secret_names: Iterable[str]) -> dict[str, str]:
    """Return variables that give git `settings`, and a credential helper per token in `secret_names`."""
    credential_helpers = {
        f"credential.https://{_TOKEN_HOSTS[name]}.helper": _CREDENTIAL_HELPER_TEMPLATE.format(name)
        for name in secret_names
        if name in _TOKEN_HOSTS
    }
    config_items = (_FORCED_SETTINGS | settings | credential_helpers).items()
    env = {"GIT_CONFIG_COUNT": str(len(config_items)), "GIT_TERMINAL_PROMPT": "0"}
    for index, (key, value) in enumerate(config_items):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env
