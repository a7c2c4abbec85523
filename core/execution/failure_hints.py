"""Explain the failures that follow from how a container's project is mounted."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...sandbox.container import requires_supplementary_group
from .git.repository import find_enclosing_repository
from .mount_plan import MountPlan


def list_mount_hints(output: str, mount_plan: MountPlan, has_write_access: bool) -> Iterator[str]:
    """Yield the causes of the errors in `output`. `has_write_access` is what the config grants."""
    if not (project := mount_plan.project):
        return
    if "Permission denied" in output and (hint := describe_group_access(mount_plan.working_directory)):
        yield hint
    if has_write_access and not mount_plan.writable_by_path[project] and "Read-only file system" in output:
        yield "the project is read-only, since muntin itself loads code from there; see PYTHONPATH"
    if re.search(r"not a git repository|\.git/.*Read-only file system", output) and (
        repository_root := find_enclosing_repository(project)
    ):
        yield f"this is only a part of the repository; to commit, the owner can open {repository_root}"


def describe_group_access(directory: Path) -> str | None:
    """Return a hint if the owner's access to `directory` comes from a group, which runc drops."""
    with suppress(OSError):
        if requires_supplementary_group(directory):
            acl_entry = f"u:{os.geteuid()}:rwX"
            return (
                f"the owner can write to {directory} only through a supplementary group, which a container "
                "keeps only under crun; install crun, or run: "
                f"sudo setfacl -R -m {acl_entry},d:{acl_entry} {shlex.quote(str(directory))}"
            )
    return None
