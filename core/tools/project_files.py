"""When the files that a project brings take effect in a session, and what the owner is asked first."""

import asyncio
import difflib
import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

from ..approvals.confirm_service import ConfirmService
from ..boxes.box import Box
from ..boxes.project_rules import format_rule_files, load_project_rules
from ..boxes.project_trust import load_project_trust, update_project_trust
from ..errors import MuntinError
from ..policy.action import ToolAction
from ..policy.gate import Permissions, check_tool_access
from ..protocol.events import DeliveryEvent, NoticeEvent
from ..sessions.project_prompt import has_own_rules, load_project_sections
from ..sessions.session import Session
from .mcp.project_servers import MCP_FILE_NAME, describe_servers, load_mcp_file

CONFIRM_TOOL_NAME = "project"
_MAX_REPORTED_PROBLEMS = 10
_CLOCK_TICK_NS = 10_000_000  # a file's ctime can lag the clock by this much


class ProjectFiles:
    """Keeps a repository's files from gaining anything that the owner has not seen.

    Its MCP servers start only after a confirm of their exact entries. Once a marked session may have written
    to it, its instructions stay as they were in every prompt until the owner confirms the difference.
    """

    def __init__(self, box: Box, confirms: ConfirmService) -> None:
        self._box = box
        self._confirms = confirms
        self._reported_problems: WeakKeyDictionary[Session, list[str]] = WeakKeyDictionary()

    async def prepare_turn(self, session: Session) -> None:
        """In the owner's project chat, report what cannot be loaded, and ask about what has changed."""
        project = session.spec.project
        if not project or session.is_run:
            return
        mcp_file = load_mcp_file(project)
        problems: list[str] = []
        if has_own_rules(self._box, project):
            sections, problems = load_project_sections(project, session.metadata.subdirectory)
            await self._review_sections(session, project, sections)
        if (problems := problems + mcp_file.problems) != self._reported_problems.get(session, []):
            self._reported_problems[session] = problems
            if problems:
                await session.append_event(NoticeEvent(_format_problems(problems), "warning"))
        permissions = Permissions.from_spec(session.spec, session.info)
        is_usable = any(
            check_tool_access(permissions, f"{name}__tool").verdict == "run" for name in mcp_file.servers
        )
        if is_usable and load_project_trust(self._box, project).mcp_digest != mcp_file.digest:
            reason = f"Asked because the project's {MCP_FILE_NAME} is new or changed. The answer is kept."
            is_accepted = await self._confirms.request_confirm(
                session,
                CONFIRM_TOOL_NAME,
                "use the project's MCP servers",
                reason,
                details=describe_servers(mcp_file.servers),
            )
            self._save_trust(project, mcp_digest=mcp_file.digest, is_mcp_accepted=is_accepted)

    def pin_sections(self, session: Session, action: ToolAction) -> None:
        """Store the project's instructions before `action`, if it could put untrusted text into them."""
        project = session.spec.project
        may_write = session.info.untrusted and action.write_scope in ("project", "elsewhere")
        if not (project and may_write and has_own_rules(self._box, project)):
            return
        if load_project_trust(self._box, project).pinned_sections is None:
            sections = load_project_sections(project, session.metadata.subdirectory).text_by_name
            self._save_trust(project, pinned_sections=sections, pinned_at_ns=time.time_ns() - _CLOCK_TICK_NS)

    async def deliver_nested_rules(self, session: Session, file_path: str) -> None:
        """Give the model the instruction files between the project and `file_path` that it does not have."""
        project = session.spec.project
        if not (project and has_own_rules(self._box, project)):
            return
        directories = [path for path in reversed(Path(file_path).parents) if Path(project) in path.parents]
        rules = await asyncio.to_thread(load_project_rules, Path(project), directories)
        if not (rules.text_by_path or rules.problems):
            return
        events = [entry.event for entry in await session.event_log.load_context()]
        events += [item.event for item in session.inbox.items]
        delivered_texts = [
            event.text for event in events if isinstance(event, DeliveryEvent) and event.is_project_rules
        ]
        is_pinned = load_project_trust(self._box, project).pinned_sections is not None
        for path, text in rules.text_by_path.items():
            block = os.fsencode(format_rule_files({path: text})).decode(errors="backslashreplace")
            is_new = (
                f'<file name="{path}">' not in session.spec.system_prompt and block not in delivered_texts
            )
            if block and is_new and path != file_path:
                source = ascii(os.path.relpath(path, project))[1:-1]
                is_untrusted = is_pinned and self._may_be_planted(project, Path(path))
                await session.enqueue_message(
                    DeliveryEvent(source, block, untrusted=is_untrusted, is_project_rules=True)
                )
        if rules.problems and not any(
            isinstance(event, NoticeEvent) and event.text == _format_problems(rules.problems)
            for event in events
        ):
            await session.append_event(NoticeEvent(_format_problems(rules.problems), "warning"))

    def _may_be_planted(self, project: str, path: Path) -> bool:
        """Return whether `path` has changed since a marked session could first write to `project`."""
        with suppress(OSError):
            return path.stat().st_ctime_ns >= load_project_trust(self._box, project).pinned_at_ns
        return True

    async def _review_sections(self, session: Session, project: str, sections: dict[str, str]) -> None:
        trust = load_project_trust(self._box, project)
        digest = sha256(ascii(sections).encode()).hexdigest()
        if trust.pinned_sections in (None, sections) or digest == trust.rejected_sections_digest:
            return
        old_lines, new_lines = (
            "\n".join(texts.values()).split("\n") for texts in (trust.pinned_sections or {}, sections)
        )
        diff = "\n".join(list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:])
        reason = "Asked because a session that had read untrusted text could have changed them."
        if await self._confirms.request_confirm(
            session, CONFIRM_TOOL_NAME, "use the project's changed instructions", reason, details=diff
        ):
            self._save_trust(project, pinned_sections=None, rejected_sections_digest="")
            await session.refresh_spec(preserve_permissions=True)
        else:
            self._save_trust(project, rejected_sections_digest=digest)

    def _save_trust(self, project: str, **fields: object) -> None:
        try:
            update_project_trust(self._box, project, **fields)
        except OSError as error:
            raise MuntinError(f"Cannot write {error.filename}: {error.strerror}.") from None


def _format_problems(problems: list[str]) -> str:
    omitted_count = len(problems) - _MAX_REPORTED_PROBLEMS
    lines = [
        *problems[:_MAX_REPORTED_PROBLEMS],
        *([f"And {omitted_count:,} more."] if omitted_count > 0 else []),
    ]
    return "\n".join(lines).encode(errors="backslashreplace").decode()
