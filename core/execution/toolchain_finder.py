"""Follow programs through their symlinks and shebangs to the directories that they need.

Only program and library directories are mounted, never a tool's whole home directory. A symlink, shebang or
`pyvenv.cfg` that a sandbox can write is followed only into a recognised installation that none can write.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .installations import (
    GENERIC_ENTRIES,
    PROGRAM_DIRECTORY_NAMES,
    VERSION_MANAGERS,
    VERSION_PATTERNS,
    VIRTUAL_ENVIRONMENT_ENTRIES,
    Layout,
    find_layout,
    list_entries,
)
from .private_entries import (
    PERSONAL_PROGRAM_DIRECTORIES,
    is_executable_file,
    list_installation_settings,
    list_private_entries,
)
from .symlinks import ResolvedPath, SymlinkResolver, is_inside, read_file_head

MAX_LOOSE_PROGRAMS = 64  # mounted one by one, from a PATH directory that may hold other files too
_MAX_SCANNED_ENTRIES = 5000
# A container has these, or has its own.
_SYSTEM_DIRECTORIES = frozenset(
    ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/dev")
)
_NIX_STORE = "/nix/store"
_SHEBANG_PATTERN = re.compile(
    rb"#!\s*(?:/bin/sh\n'''exec' ['\"]?)?(/[^\s'\"]+)"
)  # pip's form for long paths too


class ToolchainFinder:
    """Collects mounts. In each method, `is_trusted` is false if a sandbox could have chosen the path."""

    def __init__(
        self, user_home: Path, mounted_paths: Iterable[Path], untrusted_paths: Iterable[Path]
    ) -> None:
        self.env: dict[str, str] = {}
        self._resolver = SymlinkResolver()
        self._user_home = user_home.resolve()
        self._visible_paths = _SYSTEM_DIRECTORIES | set(map(str, mounted_paths))
        self._untrusted_paths = set(map(str, untrusted_paths))
        self._sources: set[str] = set()
        self._links: set[str] = set()
        self._visited: set[tuple[str, object]] = set()
        self._layouts: dict[Path, Layout | None] = {}
        self._program_paths: set[str] = set()  # the PATH entries, and the programs that were followed
        self._user_prefix = (user_home / ".local").resolve()
        self._personal_directories = {(user_home / name).resolve() for name in PERSONAL_PROGRAM_DIRECTORIES}

    def add_path_directory(self, directory: str) -> str | None:
        """Add the PATH entry `directory`. Return its path in the container, or None if it is left out."""
        if not (resolved := self._resolver.resolve_path(directory)):
            return None
        path = Path(resolved.path)
        if self._has_untrusted_link(resolved) and not is_inside(resolved.path, self._visible_paths):
            return resolved.path if self._add_installation(resolved) else None
        self._links.update(resolved.links)
        self._program_paths.add(resolved.path)
        if is_inside(resolved.path, self._visible_paths):
            self._scan_programs(
                resolved.path, follow_shebangs=not is_inside(resolved.path, _SYSTEM_DIRECTORIES)
            )
        elif is_inside(resolved.path, {_NIX_STORE}):
            self._sources.add(_NIX_STORE)
        elif path.name in PROGRAM_DIRECTORY_NAMES:
            self._sources.add(resolved.path)
            is_recognised = self._add_prefix(path.parent)
            self._scan_programs(resolved.path, follow_shebangs=not is_recognised)
        else:
            with suppress(OSError):
                programs = (entry for entry in sorted(path.iterdir()) if is_executable_file(entry))
                for program in islice(programs, MAX_LOOSE_PROGRAMS):
                    self._add_program(str(program), is_trusted=True)
        if (path / "pnpm").exists():  # PNPM_HOME, or its bin, whose programs are wrapper scripts
            pnpm_home = path.parent if path.name == "bin" else path
            if pnpm_home.name == "pnpm":
                self._add_entries(pnpm_home, (".tools", "global", "nodejs", "store/*/links"))
        return resolved.path

    def add_virtual_environment(self, prefix: Path, *, is_trusted: bool) -> None:
        """Add the Python installation that the virtual environment at `prefix` is based on."""
        config_path = str(prefix / "pyvenv.cfg")
        is_trusted = is_trusted and not is_inside(config_path, self._untrusted_paths)
        home_match = re.search(rb"(?m)^home\s*=\s*(/.*?)\s*$", read_file_head(config_path, 4096))
        if home_match and (resolved := self._resolver.resolve_path(os.fsdecode(home_match[1]))):
            self._add_installation(resolved)
        self._add_program(str(prefix / "bin/python"), is_trusted=is_trusted)

    def add_layout(self, prefix: Path, layout: Layout) -> None:
        if not prefix.is_absolute() or not self._mark_visited("layout", (prefix, layout)):
            return
        if self._add_entries(prefix, layout.entries) and layout.root_variable:
            self.env[layout.root_variable] = str(prefix)
            for pattern in VERSION_PATTERNS:
                for version_path in filter(Path.is_symlink, list_entries(prefix, pattern)):
                    if resolved := self._resolver.resolve_path(f"{version_path}/bin"):
                        self._add_installation(resolved)

    def build_mounts(self, is_mountable: Callable[[Path], bool]) -> dict[Path, Path]:
        """Map each target to its source. A path behind a symlink is also mounted at the link's location."""
        sources = {source for source in self._sources if is_mountable(Path(source))}
        mounts = {source: source for source in sources}
        for link in sorted(self._links):
            if is_inside(link, sources) or not (resolved := self._resolver.resolve_path(link)):
                continue
            if is_inside(resolved.path, sources) or is_inside(resolved.path, {"/usr"}):
                mounts[link] = resolved.path
            else:
                link_prefix = f"{resolved.path}/"
                mounts |= {
                    f"{link}/{source.removeprefix(link_prefix)}": source
                    for source in sources
                    if source.startswith(link_prefix)
                }
        return {
            Path(target): Path(source)
            for target, source in sorted(mounts.items())
            if not is_inside(target, self._visible_paths) and not is_inside(target.rpartition("/")[0], mounts)
        }

    def list_masked_paths(self, source: Path) -> list[Path]:
        """List the paths in the mounted directory `source` that a container must not read."""
        is_personal = source in self._personal_directories
        if is_personal or (source.name in PROGRAM_DIRECTORY_NAMES and not self._find_layout(source.parent)):
            return list_private_entries(source, self._program_paths, is_personal=is_personal)
        return list_installation_settings(source)

    def _scan_programs(self, directory: str, *, follow_shebangs: bool) -> None:
        """Add what the symlinks in `directory`, and with `follow_shebangs` its scripts, lead to."""
        if not self._mark_visited("scan", directory):
            return
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in islice(entries, _MAX_SCANNED_ENTRIES):
                # A link to a sibling needs nothing that the sibling does not.
                if "/" in os.readlink(entry.path) if entry.is_symlink() else follow_shebangs:  # noqa: PTH115
                    self._add_program(entry.path, is_trusted=True)

    def _add_program(self, program: str, *, is_trusted: bool) -> None:
        if not (resolved := self._resolver.resolve_path(program)):
            return
        if is_inside(resolved.path, _SYSTEM_DIRECTORIES):
            if is_trusted and not self._has_untrusted_link(resolved):
                self._links.update(resolved.links)
            return
        is_trusted = is_trusted and not self._has_untrusted_link(resolved)
        if not self._mark_visited("program", (resolved, is_trusted)):
            return
        if not is_inside(resolved.path, self._visible_paths):
            if not is_trusted:
                self._add_installation(resolved)
                return
            if not is_executable_file(path := Path(resolved.path)):
                return
            self._links.update(resolved.links)
            self._program_paths.add(resolved.path)
            if is_inside(resolved.path, {_NIX_STORE}):
                self._sources.add(_NIX_STORE)
            elif not is_inside(resolved.path, self._sources):
                package_root, separator, _ = resolved.path.partition("/node_modules/")
                self._sources.add(package_root + separator.rstrip("/"))
                if path.parent.name in PROGRAM_DIRECTORY_NAMES and not separator:
                    self._add_prefix(path.parent.parent)
        if shebang_match := _SHEBANG_PATTERN.match(read_file_head(resolved.path, 512)):
            interpreter = Path(os.fsdecode(shebang_match[1]))
            is_trusted = is_trusted and not is_inside(resolved.path, self._untrusted_paths)
            if self._mark_visited("interpreter", (interpreter, is_trusted)):
                if is_trusted and (interpreter.parent.parent / "pyvenv.cfg").exists():
                    self._add_prefix(interpreter.parent.parent)
                self._add_program(str(interpreter), is_trusted=is_trusted)

    def _add_prefix(self, prefix: Path) -> bool:
        """Add the libraries of the trusted `prefix`. Return True if its layout is known to be complete."""
        if not self._mark_visited("prefix", prefix) or prefix in (self._user_home, Path("/")):
            return False
        if prefix == self._user_prefix:  # its `share` and `state` hold other programs' data
            self._add_entries(prefix, ("lib", "lib64", "libexec", "include"))
            if list_entries(prefix, "lib/python*/site-packages"):
                self.env["PYTHONUSERBASE"] = str(prefix)
            return False
        if manager_layout := VERSION_MANAGERS.get(prefix.name.lstrip(".")):
            self.add_layout(prefix, manager_layout)
            return False
        if layout := self._find_layout(prefix):
            self.add_layout(prefix, layout)
        elif (prefix / "pyvenv.cfg").exists():
            self._add_entries(prefix, VIRTUAL_ENVIRONMENT_ENTRIES)
            self.add_virtual_environment(prefix, is_trusted=True)
        else:
            self._add_entries(prefix, GENERIC_ENTRIES)
        return layout is not None

    def _add_installation(self, resolved: ResolvedPath) -> bool:
        """Add the recognised installation whose `bin` is or holds `resolved`, or return False."""
        if is_inside(resolved.path, self._untrusted_paths) or is_inside(resolved.path, self._visible_paths):
            return False
        path = Path(resolved.path)
        bin_directory = path if path.name == "bin" else path.parent
        if is_inside(resolved.path, {_NIX_STORE}):
            self._sources.add(_NIX_STORE)
        elif bin_directory.name == "bin" and self._find_layout(bin_directory.parent):
            self._sources.add(str(bin_directory))
            self._add_prefix(bin_directory.parent)
        else:
            return False
        self._links.update(resolved.links)
        return True

    def _add_entries(self, prefix: Path, patterns: Iterable[str]) -> bool:
        """Add the entries of `prefix` that match `patterns`. Return True if there is one."""
        resolved_entries = [
            resolved
            for pattern in patterns
            for entry in list_entries(prefix, pattern)
            if (resolved := self._resolver.resolve_path(str(entry)))
            and not self._has_untrusted_link(resolved)
        ]
        for resolved in resolved_entries:
            self._sources.add(resolved.path)
            self._links.update(resolved.links)
        return bool(resolved_entries)

    def _find_layout(self, prefix: Path) -> Layout | None:
        if prefix not in self._layouts:
            self._layouts[prefix] = find_layout(prefix)
        return self._layouts[prefix]

    def _has_untrusted_link(self, resolved: ResolvedPath) -> bool:
        return any(is_inside(link, self._untrusted_paths) for link in resolved.links)

    def _mark_visited(self, operation: str, argument: object) -> bool:
        """Return True the first time that `operation` is applied to `argument`."""
        is_new = (operation, argument) not in self._visited
        self._visited.add((operation, argument))
        return is_new
