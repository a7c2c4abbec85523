"""Find the mounts and variables with which the programs on the owner's PATH run in a container."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from .installations import PROGRAM_DIRECTORY_NAMES, Layout
from .private_entries import is_executable_file
from .toolchain_finder import MAX_LOOSE_PROGRAMS, ToolchainFinder

_FORWARDED_VARIABLE_PATTERN = re.compile(r"(PY|RB|NOD|GO)ENV_VERSION|RUSTUP_TOOLCHAIN")
_LINUX_DIRECTORY_PATTERN = re.compile(r"/(?!mnt/[a-z]/)")  # WSL appends Windows' slow directories to PATH
_PREFIX_VARIABLES = ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX")


@dataclass(slots=True)
class Toolchains:
    """What a container needs to run the owner's programs."""

    sources_by_target: dict[Path, Path] = field(default_factory=dict)  # read-only mounts
    masked_paths: dict[Path, Path] = field(default_factory=dict)  # inside those mounts: the source by target
    path_directories: list[Path] = field(default_factory=list)  # in the owner's order
    fallback_directories: list[Path] = field(default_factory=list)  # for the end of PATH
    env: dict[str, str] = field(default_factory=dict)
    empty_directories: list[Path] = field(default_factory=list)  # which a tool would try to create


def discover_toolchains(
    shell_env: Mapping[str, str],
    user_home: Path,
    project: Path | None,
    *,
    mounted_paths: Iterable[Path],
    untrusted_paths: Iterable[Path],
    is_mountable: Callable[[Path], bool],
) -> Toolchains:
    """Find what the PATH in `shell_env` and the virtual environments in `project` lead to.

    The container already has `mounted_paths`. Some sandbox can write to each of `untrusted_paths`.
    """
    finder = ToolchainFinder(user_home, mounted_paths, untrusted_paths)
    toolchains = Toolchains()
    for directory in dict.fromkeys(shell_env.get("PATH", "").split(os.pathsep)):
        if _LINUX_DIRECTORY_PATTERN.match(directory) and (
            visible_path := finder.add_path_directory(directory)
        ):
            toolchains.path_directories.append(Path(visible_path))
    for name in _PREFIX_VARIABLES:
        prefix = shell_env.get(name, "")
        if prefix.startswith("/") and (visible_path := finder.add_path_directory(f"{prefix}/bin")):
            toolchains.env[name] = str(Path(visible_path).parent)
    for pattern in ("*/pyvenv.cfg", "*/.venv/pyvenv.cfg") if project else ():
        for config_path in project.glob(pattern) if project else ():
            finder.add_virtual_environment(config_path.parent, is_trusted=False)
    if any(
        (directory / "rustup").exists() or (directory / "cargo").exists()
        for directory in toolchains.path_directories
    ):
        rustup_layout = Layout((), ("toolchains", "settings.toml"), "RUSTUP_HOME")
        finder.add_layout(Path(shell_env.get("RUSTUP_HOME") or user_home / ".rustup"), rustup_layout)
        if rustup_home := finder.env.get("RUSTUP_HOME"):
            toolchains.empty_directories = [
                Path(rustup_home, name) for name in ("update-hashes", "downloads", "tmp")
            ]
    if any((directory / "uv").exists() for directory in toolchains.path_directories):
        # uv finds these on PATH, and can still download other versions into the container's home.
        data_directory = Path(shell_env.get("XDG_DATA_HOME") or user_home / ".local/share")
        pythons = Path(shell_env.get("UV_PYTHON_INSTALL_DIR") or data_directory / "uv/python")
        visible_paths = [
            finder.add_path_directory(str(path)) for path in sorted(pythons.glob("*-*/bin"), reverse=True)
        ]
        toolchains.fallback_directories = [Path(path) for path in dict.fromkeys(visible_paths) if path]
    toolchains.sources_by_target = finder.build_mounts(is_mountable)
    for target, source in list(toolchains.sources_by_target.items()):
        masked_paths = finder.list_masked_paths(source)
        if len(masked_paths) > MAX_LOOSE_PROGRAMS and source.name in PROGRAM_DIRECTORY_NAMES:
            del toolchains.sources_by_target[target]  # each mask is a mount, so mount the programs instead
            programs = (path for path in sorted(source.iterdir()) if not path.is_symlink())
            for program in islice(filter(is_executable_file, programs), MAX_LOOSE_PROGRAMS):
                toolchains.sources_by_target[target / program.name] = program
        else:
            toolchains.masked_paths |= {target / path.relative_to(source): path for path in masked_paths}
    toolchains.env |= finder.env | {
        name: value for name, value in shell_env.items() if _FORWARDED_VARIABLE_PATTERN.fullmatch(name)
    }
    return toolchains
