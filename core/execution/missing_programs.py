"""Explain why a container cannot run a program, and name the fix."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from .installations import PROGRAM_DIRECTORY_NAMES, find_layout
from .project_state import ProjectState
from .symlinks import read_file_head

SYSTEM_PROGRAM_DIRECTORIES = (Path("/usr"), Path("/bin"), Path("/sbin"))
_MAX_HINTS = 3
_MAX_SCANNED_CHARS = 20_000
# The messages of bash, dash and env.
_MISSING_PROGRAM_PATTERN = re.compile(
    r"(?m)(?:^\S*(?:sh|env): (?:line \d+: |\d+: )?)['\u2018]?([^\s:'\u2019]+)['\u2019]?: "
    r"(?:command not found|not found|No such file or directory|cannot execute|\S+: bad interpreter)"
)
# Where installers put programs without adding them to PATH, relative to the owner's home.
_USUAL_DIRECTORIES = (
    ".local/bin",
    ".cargo/bin",
    "go/bin",
    ".bun/bin",
    ".deno/bin",
    ".nvm/versions/node/*/bin",
)


def list_missing_program_hints(
    output: str, working_directory: Path, project_state: ProjectState, is_visible: Callable[[Path], bool]
) -> Iterator[str]:
    """Yield a hint for each program that `output` reports as missing and that the host has.

    `project_state` has the owner's PATH, and `is_visible` tells whether the container has a path.
    """
    names = dict.fromkeys(_MISSING_PROGRAM_PATTERN.findall(output[-_MAX_SCANNED_CHARS:]))
    for name in [name for name in names if name.isprintable()][:_MAX_HINTS]:
        host_path = project_state.load_shell_env().get("PATH", "")
        if hint := describe_missing_program(name, working_directory, host_path, is_visible):
            yield hint


def describe_missing_program(
    name: str, working_directory: Path, host_path: str, is_visible: Callable[[Path], bool]
) -> str | None:
    usual_directories = [str(path) for pattern in _USUAL_DIRECTORIES for path in Path.home().glob(pattern)]
    project_directories = [str(working_directory / name) for name in (".venv/bin", "node_modules/.bin")]
    search_path = os.pathsep.join([host_path, *project_directories, *usual_directories])
    if not (
        resolved_path := shutil.which(working_directory / name if "/" in name else name, path=search_path)
    ):
        return None
    program = Path(resolved_path)
    required_paths = [program, program.resolve()]
    if shebang_match := re.match(rb"#!\s*(/[^\s\0]+)", read_file_head(program.resolve(), 512)):
        required_paths.append(Path(os.fsdecode(shebang_match[1])).resolve())
    hidden_paths = [path for path in required_paths if not is_visible(path) and shutil.which(path)]
    if not hidden_paths:
        return None if "/" in name else f"{name} is not on PATH; it is at {program}"
    mounts = list(dict.fromkeys(str(_select_mount(path)) for path in hidden_paths))
    mount_list = json.dumps(mounts, ensure_ascii=False)
    return f"{name} is not in the sandbox; the owner can add {mount_list} to sandbox.mounts"


def _select_mount(program: Path) -> Path:
    """Return what to mount for `program`: never a directory such as ~/.cargo, which holds credentials."""
    prefix = program.parent.parent
    if program.parent.name not in PROGRAM_DIRECTORY_NAMES:
        return program if program.parent == Path.home() else program.parent
    is_installation = find_layout(prefix) or (prefix / "pyvenv.cfg").exists()
    return (
        prefix if is_installation and prefix not in (Path.home(), Path.home() / ".local") else program.parent
    )
