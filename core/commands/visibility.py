"""Decide whether a session can read a resource, from the resource's box and storage area."""

from pathlib import Path
from typing import NamedTuple

from ..execution.mount_plan import MountPlan
from ..paths import HomePaths
from ..protocol.explain import VisibilityResult
from ..protocol.session_key import SessionKey
from ..sessions.prompt import list_prompt_files
from .explain import ExplainSubject
lazy from ..execution.container_setup import build_container_setup

_KEYWORDS_BY_BOX_PATH = {  # each path within a box, and the keywords that denote it
    "workspace": "workspace files notes personality",
    "workspace/MEMORY.md": "memory memories",
    "workspace/skills": "skills",
    "state": "state key keys credentials auth profiles secrets token tokens models registry",
    "box.db": "history sessions chats conversations messages transcripts jobs grants",
}
BOX_PATH_BY_KEYWORD = {
    keyword: box_path for box_path, keywords in _KEYWORDS_BY_BOX_PATH.items() for keyword in keywords.split()
}
_STORAGE_AREA_NAMES = {"workspace": "workspace", "state": "state", "box.db": "session store"}


class ResourceRef(NamedTuple):
    """A file, a directory, or the conversation of one session."""

    path: Path
    session_key: str | None = None  # set only for a conversation
    parent_key: str | None = None


def check_visibility(
    home: HomePaths, subject: ExplainSubject, mount_plan: MountPlan, resource: ResourceRef
) -> VisibilityResult:
    """Return whether `subject` can read `resource`, and why. Only a command on the host crosses boxes."""
    box_id, storage_area, relative_path = _locate_in_box(home, resource.path)
    if box_id is None:
        is_visible, reason = _check_file_visibility(subject, mount_plan, resource.path)
        if not is_visible and (directory := _find_setup_mount(home, subject, mount_plan, resource.path)):
            is_visible = True
            reason = f"A container has {directory}, as a toolchain or as the project's home directory."
    elif box_id != subject.agent_id:
        is_visible = False
        reason = f"{subject.session_key} is in the box of {subject.agent_id}, and boxes share nothing."
        if box_id in subject.spec.allow_agents:
            reason += f" It may spawn {box_id}, and then gets only that run's summary."
    elif storage_area == "state":
        is_visible, reason = False, "The gateway uses it for this agent, but no session can read it."
    elif storage_area == "session store":
        is_visible, reason = _check_history_visibility(subject, resource)
    else:
        is_visible, reason = _check_workspace_visibility(subject, mount_plan, resource.path, relative_path)
    if not is_visible and not subject.spec.sandboxed and subject.has_any_tool("exec"):
        reason += " But its commands run on the host, where they can read every box and all that you can."
        return VisibilityResult("it could", subject.session_key, storage_area, box_id, reason)
    return VisibilityResult("yes" if is_visible else "no", subject.session_key, storage_area, box_id, reason)


def _find_setup_mount(
    home: HomePaths, subject: ExplainSubject, mount_plan: MountPlan, path: Path
) -> Path | None:
    spec = subject.spec
    if spec.guest or not spec.sandboxed or not subject.has_any_tool("read", "exec"):
        return None
    setup = build_container_setup(home, subject.agent_id, spec, mount_plan, is_owner_session=True)
    return setup.find_mount_source(path)


def _locate_in_box(home: HomePaths, path: Path) -> tuple[str | None, str | None, str]:
    """Return the agent id and storage area that contain `path`, and its relative path within that area."""
    match path.relative_to(home.agents_directory).parts if path.is_relative_to(home.agents_directory) else ():
        case [box_id, storage_area, *relative_path] if storage_area in _STORAGE_AREA_NAMES:
            return box_id, _STORAGE_AREA_NAMES[storage_area], "/".join(relative_path)
    return None, None, ""


def _check_history_visibility(subject: ExplainSubject, resource: ResourceRef) -> tuple[bool, str]:
    target_session_key = resource.session_key or str(SessionKey.from_main(subject.agent_id))
    if target_session_key == subject.session_key:
        return True, f"{subject.session_key} sees its own conversation, and no other session's."
    if resource.parent_key == subject.session_key:
        return False, f"{subject.session_key} gets only the final summary of its sub-agent."
    return (
        False,
        f"The box is the same, but {subject.session_key} and {target_session_key} "
        "each have their own conversation.",
    )


def _check_workspace_visibility(
    subject: ExplainSubject, mount_plan: MountPlan, path: Path, relative_path: str
) -> tuple[bool, str]:
    if relative_path in list_prompt_files(subject.kind, subject.spec):
        return True, f"It is in the system prompt of {subject.session_key}."
    if subject.spec.guest:
        return False, f"{subject.session_key} is a guest's, with a memory and a scratch folder of its own."
    if relative_path.partition("/")[0] in ("MEMORY.md", "memory") and subject.has_any_tool("memory_search"):
        return True, f"{subject.session_key} finds it with memory_search."
    return _check_file_visibility(subject, mount_plan, path)


def _check_file_visibility(subject: ExplainSubject, mount_plan: MountPlan, path: Path) -> tuple[bool, str]:
    if not subject.has_any_tool("read", "exec"):
        return False, f"{subject.session_key} has no tool that reads files."
    if directory := next(
        (directory for directory in mount_plan.writable_by_path if path.is_relative_to(directory)), None
    ):
        return True, f"{subject.session_key} can read {directory}."
    if subject.spec.sandboxed and not subject.spec.sandbox.image and path.is_relative_to("/usr"):
        return True, "A container has the host's programs, read-only."
    return False, f"It is in none of the folders that {subject.session_key} is given."
