"""The description of a tool call that the gate evaluates and a confirm displays."""

from dataclasses import dataclass, field
from typing import Literal

RiskCategory = Literal["deleting", "permissions", "deploying", "exporting", "posting", "discarding"]

WriteScope = Literal[
    "nothing",  # it only reads, or updates the session's own state
    "scratch",  # a directory that is private to the session
    "workspace",  # the agent's workspace
    "prompt",  # the workspace's prompt files and skills, which affect later sessions
    "memory",  # MEMORY.md
    "notes",  # the workspace's memory directory
    "project",
    "schedule",  # a job that runs later, unattended
    "elsewhere",  # any other directory or program
]
CONTEXT_WRITE_SCOPES: tuple[WriteScope, ...] = ("prompt", "memory", "notes")  # what later sessions read


@dataclass(frozen=True, slots=True)
class ToolAction:
    """The effect of one tool call.

    A grant matches on the tool, `subject` and `execution_location`, so together they must identify the
    effect.
    """

    subject: str  # such as the whole command, "write src/app.py" or "add cron job briefing"
    write_scope: WriteScope = "nothing"  # the widest possible scope; for a command, regardless of its text
    execution_location: str = "gateway"  # shown in the confirm, such as "podman · network off"
    command: str | None = None  # shell text, which the gate analyzes
    diff: str = ""  # a unified diff, shown in the confirm
    details: str = ""  # shown under the subject if there is no diff, and matched by a grant
    description: str = ""  # shown instead of `details`, whose wording stored grants depend on
    risk: RiskCategory | None = None
    elevated: bool = False  # it requests to run outside the sandbox
    secret_names: tuple[str, ...] = ()  # the names from `sandbox.secrets` that it requests
    host: str | None = None  # the destination host, as `normalize_host` returns it
    is_sandboxed: bool = False  # it runs a command or writes a file in a container
    target_path: str = ""  # the file that `diff` changes
    private_address: str = ""  # set if `host` has resolved only to private addresses
    is_mcp_call: bool = False
    revision_names: frozenset[str] = frozenset()  # the operands of `git checkout` that name a revision

    @property
    def is_command(self) -> bool:
        """True if the action runs a command, as opposed to writing to a running command's stdin."""
        return self.command == self.subject


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A tool call that is submitted to the gate."""

    tool_name: str
    action: ToolAction
    arguments: dict[str, object] = field(default_factory=dict)
