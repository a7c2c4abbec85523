"""Point Java, which ignores the proxy variables, at a container's proxy.

JAVA_TOOL_OPTIONS reaches every JVM, but each then prints a notice. `net.properties` is read silently.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ...sandbox.container import PROXY_PORT
from ...sandbox.rootfs import CONTAINER_PATH

_PROXY_PROPERTIES = [
    f"{scheme}.{assignment}"
    for scheme in ("http", "https")
    for assignment in ("proxyHost=127.0.0.1", f"proxyPort={PROXY_PORT}")
]
JAVA_PROXY_OPTIONS = " ".join(f"-D{assignment}" for assignment in _PROXY_PROPERTIES)


def build_java_proxy_files(
    shell_env: Mapping[str, str], sources_by_target: Mapping[Path, Path]
) -> dict[Path, str]:
    """Return a `net.properties` for the JDK in JAVA_HOME and for the one on PATH.

    `sources_by_target` has the container's read-only toolchain mounts.
    """
    prefixes = [Path(java_home)] if (java_home := shell_env.get("JAVA_HOME")) else []
    if program := shutil.which("java", path=os.pathsep.join([shell_env.get("PATH", ""), CONTAINER_PATH])):
        prefixes.append(Path(program).resolve().parent.parent)
    paths = [
        path.resolve()
        for prefix in prefixes
        for directory in ("conf", "jre/lib", "lib")
        if (path := prefix / directory / "net.properties").is_file()
    ]
    mounts = {path: path for path in paths if str(path).startswith(("/usr/", "/etc/java"))}
    mounts |= sources_by_target
    return {
        target / path.relative_to(source): "\n".join([*_PROXY_PROPERTIES, ""])
        for path in paths
        for target, source in mounts.items()
        if path.is_relative_to(source)
    }
