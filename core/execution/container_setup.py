"""What makes a container work like the owner's shell: toolchains, registry settings, a home and variables."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from ...sandbox.container import PROXY_PORT, BindMount
from ...sandbox.rootfs import CONTAINER_PATH
from ...sandbox.worker.subreaper import HOME_SKELETON_PATH, TEMPORARY_HOME_PREFIX
from ..paths import HomePaths
from ..policy.session_spec import SessionSpec
from .installations import PROGRAM_DIRECTORY_NAMES
from .java_proxy import JAVA_PROXY_OPTIONS, build_java_proxy_files
from .mount_plan import TMP_DIRECTORY, MountPlan
from .mount_validation import build_toolchain_filter
from .pnpm_store import find_pnpm_store
from .project_state import ProjectState, list_known_projects
from .registry_settings import NPMRC_PATH, RegistrySettings
from .symlinks import read_file_head
from .toolchains import Toolchains, discover_toolchains

_HOME_PROGRAM_DIRECTORIES = (".local/bin", ".cargo/bin", "go/bin")
_MAX_COPIED_FILE_BYTES = 1 << 20
_TOOL_ENV = {
    "UV_LINK_MODE": "copy",  # the cache and the project are different mounts, so hard links fail
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
}


@dataclass(slots=True)
class ContainerSetup:
    """The additions to one container. A guest's container gets only the system's settings."""

    home_directory: Path = TMP_DIRECTORY
    mounts: list[BindMount] = field(default_factory=list)
    path_directories: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str | None] = field(default_factory=dict)  # as in `ContainerSpec`
    home_settings: dict[str, str] = field(default_factory=dict)  # lines to set, by path in the home directory
    toolchains: Toolchains = field(default_factory=Toolchains)
    shell_env: dict[str, str] = field(default_factory=dict)  # the owner's variables that it was built from
    writable_paths: list[Path] = field(default_factory=list)
    watched_directories: list[Path] = field(default_factory=list)  # where the owner installs programs

    def compute_toolchain_fingerprint(self) -> list[int | None]:
        """Return a value that changes when the owner adds, removes or reinstalls a program."""
        return [path.stat().st_ctime_ns if path.exists() else None for path in self.watched_directories]

    def find_mount_source(self, path: Path) -> Path | None:
        """Return the toolchain or home directory through which a container can read the host's `path`."""
        if any(map(path.is_relative_to, self.toolchains.masked_paths.values())):
            return None
        sources = [*(mount.source for mount in self.mounts), *self.toolchains.sources_by_target.values()]
        return next(filter(path.is_relative_to, sources), None)

    def build_home_env(self, home_directory: Path) -> dict[str, str]:
        """Return the variables that make tools keep their state in `home_directory`."""
        env = {"HOME": str(home_directory)}
        if self.shell_env:  # the owner's Node.js installation is read-only
            env["NPM_CONFIG_PREFIX"] = str(home_directory / ".local")
        return env

    def build_clean_env(self) -> dict[str, str]:
        """Return the variables of a command that holds a secret.

        It gets a temporary home, so it reads no settings that another command wrote, and stores no token for
        a later one. For the same reason, writable directories come last on its PATH.
        """
        home_directory = Path(TEMPORARY_HOME_PREFIX + token_hex(8))
        env = self.build_home_env(home_directory)
        env["NPM_CONFIG_USERCONFIG"] = str(home_directory / ".npmrc")  # writable, for `npm config set`
        java_options = self.env.get("JAVA_TOOL_OPTIONS", "")  # Java ignores HOME
        env["JAVA_TOOL_OPTIONS"] = f"{java_options} -Duser.home={home_directory}".strip()
        if self.shell_env:
            writable_paths = [*self.writable_paths, self.home_directory]
            directories = sorted(
                self.path_directories, key=lambda path: any(map(path.is_relative_to, writable_paths))
            )
            env["PATH"] = os.pathsep.join(map(str, directories))
        return env


def build_container_setup(
    home: HomePaths,
    agent_id: str,
    spec: SessionSpec,
    mount_plan: MountPlan,
    *,
    is_owner_session: bool,
) -> ContainerSetup:
    """Plan the additions to a container under `spec` that has the mounts of `mount_plan`.

    `is_owner_session` is false for a guest and for an MCP server.
    """
    config, state, user_home = spec.sandbox, ProjectState(home, agent_id, spec.project), Path.home()
    project, writable_by_path = mount_plan.project, mount_plan.writable_by_path
    bin_directories = [
        path if path.name in PROGRAM_DIRECTORY_NAMES else path / "bin" for path in mount_plan.extra_mounts
    ]
    setup = ContainerSetup(
        path_directories=[path for path in bin_directories if path.is_dir()],
        writable_paths=[path for path, is_writable in writable_by_path.items() if is_writable],
    )
    has_proxy = config.network not in ("none", ())
    if has_proxy:
        java_variables = ["JAVA_TOOL_OPTIONS"] if config.image else ["JAVA_OPTS", "GRADLE_OPTS"]
        setup.env |= dict.fromkeys(java_variables, JAVA_PROXY_OPTIONS)
    # Without write access commands run unconfirmed, so they must leave nothing for another session to load.
    if is_owner_session and project and config.workspace_access == "rw":
        _add_project_home(setup, state, project)
    if not config.image:
        untrusted_paths = [home.agents_directory.resolve(), *setup.writable_paths, *list_known_projects(home)]
        untrusted_paths += [project] if project else []
        if not spec.guest and config.toolchains == "auto":
            setup.shell_env = state.load_shell_env()
            toolchains = discover_toolchains(
                setup.shell_env,
                user_home,
                project,
                mounted_paths=[*writable_by_path, *(mount.target for mount in setup.mounts)],
                untrusted_paths=untrusted_paths,
                is_mountable=build_toolchain_filter(home),
            )
            _add_toolchains(setup, toolchains)
            setup.env |= toolchains.env | ({"MISE_TRUSTED_CONFIG_PATHS": str(project)} if project else {})
        settings = RegistrySettings(untrusted_paths)
        settings.load_settings(
            setup.shell_env, user_home if setup.shell_env else None, PROXY_PORT if has_proxy else None
        )
        setup.files |= settings.files
        setup.env |= settings.env
        setup.home_settings |= settings.home_settings
        skeleton = setup.home_settings | {".npmrc": settings.files.get(NPMRC_PATH, "")}
        setup.files |= {HOME_SKELETON_PATH / name: text for name, text in skeleton.items() if text}
        if has_proxy:
            setup.files |= build_java_proxy_files(setup.shell_env, setup.toolchains.sources_by_target)
    setup.env |= (
        _TOOL_ENV | setup.build_home_env(setup.home_directory) | (config.env if is_owner_session else {})
    )
    return setup


def _add_project_home(setup: ContainerSetup, state: ProjectState, project: Path) -> None:
    """Mount the project's persistent home directory, and a private pnpm store at the path of the owner's."""
    setup.home_directory = state.ensure_subdirectory("home")
    setup.mounts.append(BindMount(setup.home_directory, setup.home_directory, writable=True))
    shell_env = state.load_shell_env()
    store_path = find_pnpm_store(shell_env, Path.home(), project)
    setup.env["pnpm_config_store_dir"] = str(store_path)
    # pnpm 10 and older ignore that variable, and npm warns about the one that they do read.
    if (project / "package.json").exists() or shutil.which("pnpm", path=shell_env.get("PATH", "")):
        setup.home_settings[".config/pnpm/rc"] = f"store-dir={store_path}\n"
    if not store_path.is_relative_to(project):
        setup.mounts.append(BindMount(state.ensure_subdirectory("pnpm-store"), store_path, writable=True))


def _add_toolchains(setup: ContainerSetup, toolchains: Toolchains) -> None:
    """Add the mounts and PATH of `toolchains`. Small data files are copied, which is faster than a mount."""
    setup.toolchains = toolchains
    for target, source in toolchains.sources_by_target.items():
        if source.is_file() and not os.access(source, os.X_OK):
            data = read_file_head(source, _MAX_COPIED_FILE_BYTES)
            if len(data) < _MAX_COPIED_FILE_BYTES:
                setup.files[target] = data.decode(errors="surrogateescape")
                continue
        setup.mounts.append(BindMount(source, target))
    setup.files |= dict.fromkeys(toolchains.empty_directories)
    setup.files |= {
        target: None if source.is_dir() else "" for target, source in toolchains.masked_paths.items()
    }
    setup.watched_directories = [
        path for path in toolchains.path_directories if path in toolchains.sources_by_target
    ]
    setup.path_directories += [
        *toolchains.path_directories,
        *map(Path, CONTAINER_PATH.split(os.pathsep)),
        *toolchains.fallback_directories,
        *(setup.home_directory / name for name in _HOME_PROGRAM_DIRECTORIES),
    ]
