"""The layouts of toolchain installations: how to recognise each, and which of its entries hold programs."""

import os
from pathlib import Path
from typing import NamedTuple

PROGRAM_DIRECTORY_NAMES = ("bin", "sbin", "shims", "condabin")
# The entries of any prefix whose `bin` the owner has put on PATH.
GENERIC_ENTRIES = ("bin", "lib", "lib64", "libexec", "boot")
_PREFIX_ENTRIES = (*GENERIC_ENTRIES, "include", "share")


class Layout(NamedTuple):
    """A kind of installation. No pattern in `entries` matches a file in which a tool keeps credentials."""

    markers: tuple[str, ...]  # glob patterns, each of which must match under the prefix
    entries: tuple[str, ...]  # glob patterns of what is mounted
    root_variable: str | None = None  # set to the prefix, since HOME differs in a container


# The first match applies.
LAYOUTS = (
    Layout(("conda-meta", "bin"), (*_PREFIX_ENTRIES, "sbin", "ssl", "go", "*-conda-linux-gnu", "etc/fonts")),
    Layout(
        ("Cellar", "bin"),
        (
            *_PREFIX_ENTRIES,
            "sbin",
            "opt",
            "Cellar",
            "etc/ca-certificates",
            "etc/openssl*/cert.pem",
            "etc/ld.so.*",
        ),
    ),
    Layout(("lib", "bin", "lib/py*/os.py"), (*_PREFIX_ENTRIES, "ssl/cert.pem")),
    Layout(("bin/node", "lib/node_modules"), _PREFIX_ENTRIES),
    Layout(("bin/ruby", "lib/ruby"), _PREFIX_ENTRIES),
    Layout(("lib/rustlib",), _PREFIX_ENTRIES),
    Layout(("pkg/tool", "src/runtime"), ("bin", "pkg", "src", "lib", "api", "misc", "go.env", "VERSION")),
    Layout(("release", "bin/java"), ("bin", "lib", "conf", "include", "jmods", "jre", "release")),
    Layout(("bin/m2.conf",), (*GENERIC_ENTRIES, "conf/logging", "conf/toolchains.xml")),
)
VIRTUAL_ENVIRONMENT_ENTRIES = (*_PREFIX_ENTRIES, "pyvenv.cfg")
_VERSION_MANAGER_ENTRIES = ("shims", "bin", "libexec", "plugins", "completions")
_RBENV_ENTRIES = (*_VERSION_MANAGER_ENTRIES, "versions", "version", "*env.d")
# Where a version manager keeps each version, which may be a symlink to an installation elsewhere.
VERSION_PATTERNS = ("versions/*", "toolchains/*", "installs/*/*")
# The version managers, by the name of the directory above `shims`, without a leading dot.
VERSION_MANAGERS = {
    "pyenv": Layout((), _RBENV_ENTRIES, "PYENV_ROOT"),
    "rbenv": Layout((), _RBENV_ENTRIES, "RBENV_ROOT"),
    "nodenv": Layout((), _RBENV_ENTRIES, "NODENV_ROOT"),
    "goenv": Layout((), _RBENV_ENTRIES, "GOENV_ROOT"),
    "asdf": Layout((), (*_VERSION_MANAGER_ENTRIES, "installs", "lib", "version.txt"), "ASDF_DATA_DIR"),
    "mise": Layout((), (*_VERSION_MANAGER_ENTRIES, "installs", "migrations"), "MISE_DATA_DIR"),
    "volta": Layout((), ("bin", "tools/image", "tools/user", "tools/shared", "layout.*"), "VOLTA_HOME"),
}


def find_layout(prefix: Path) -> Layout | None:
    """Return the layout of the language installation at `prefix`, or None if it is not one."""
    return next(
        (layout for layout in LAYOUTS if all(list_entries(prefix, marker) for marker in layout.markers)), None
    )


def list_entries(prefix: Path, pattern: str) -> list[Path]:
    """List the existing paths under `prefix` that match the glob `pattern`."""
    if "*" in pattern:
        return sorted(prefix.glob(pattern))
    return [prefix / pattern] if os.path.exists(f"{prefix}/{pattern}") else []  # noqa: PTH110 - faster
