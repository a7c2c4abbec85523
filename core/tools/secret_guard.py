"""Secrets in the calls that the file tools and the command buffers do not cover.

No result shows a session's secret, and no call stores a mask in place of the value.
"""

import re
from dataclasses import replace

from ..boxes.box import Box
from ..errors import MuntinError
from ..execution.secret_masks import SecretMasker
from ..execution.secrets import load_session_secrets
from ..policy.action import ToolAction
from ..policy.command_analysis import classify_action
from ..sessions.session import Session
from .base import ToolOutput

# A mask as the value of its own variable, or directly after `=` or `:`. JSON escapes the quote.
_ASSIGNED_MASK_PATTERN = re.compile(
    r"""[=:]\\?["'`]?\[(?P<name>[\w.-]+)(?:\#\d+)?\]
    |(?<![\w.-])(?P<own_name>[\w.-]++)["']?[ \t]*[=:][ \t]*\\?["'`]?\[(?P=own_name)(?:\#\d+)?\]""",
    re.VERBOSE,
)


class SecretGuard:
    """Checks the calls of the sessions in `box`."""

    def __init__(self, box: Box) -> None:
        self._box = box

    async def reject_assigned_masks(self, session: Session, action: ToolAction) -> None:
        """Raise `MuntinError` if the command or MCP call `action` has an assignment such as `KEY=[KEY]`."""
        text = action.details.replace("\\n", "\n") if action.is_mcp_call else action.command or ""
        names = [match["name"] or match["own_name"] for match in _ASSIGNED_MASK_PATTERN.finditer(text)]
        if not names or (action.command and classify_action(action).is_read_only):
            return
        secrets = await load_session_secrets(self._box, session.spec)
        if name := next((name for name in names if name in secrets), None):
            raise MuntinError(
                f"Not run: [{name}] is the mask of a secret, and would be used instead of the value. "
                "Use edit or write, which keep a file's values, or let a command read the value from its "
                f"file. For the literal text in a command, write \\[{name}\\]."
            )

    async def mask_result(self, session: Session, action: ToolAction, result: ToolOutput) -> ToolOutput:
        """Return `result`, masked if it comes from a server, which may have read the session's files."""
        if not result.untrusted or result.file_view or action.command is not None:
            return result
        masker = SecretMasker(await load_session_secrets(self._box, session.spec))
        return replace(result, output=masker.mask_text(result.output))
