"""Requests that explain a session's permissions and visibility, and audit the config."""

from typing import Literal

from msgspec import field

from .events import FrozenStruct
from .wire import GatewayRequest


class ToolPermission(FrozenStruct, frozen=True):
    """Whether a session may use a tool, and why."""

    name: str
    allowed: bool
    execution_location: str = field(name="place")  # "" if it is not allowed
    reason: str  # the deciding rule


class SessionExplanation(FrozenStruct, frozen=True):
    """A session's permissions, with the setting behind each one."""

    session: str
    agent: str
    guest: bool
    untrusted: bool
    sandboxed: bool
    facts: dict[str, str]  # for each topic, a sentence that names the relevant setting
    tools: tuple[ToolPermission, ...]
    grants: tuple[str, ...]
    storage_areas: dict[str, str] = field(name="drawers")  # the path of each of the box's three storage areas

    def __str__(self) -> str:
        lines = [self.session, *(f"  {topic:10} {fact}" for topic, fact in self.facts.items())]
        width = max(len(tool.name) for tool in self.tools)
        allowed_rows = [
            f"{tool.name:{width}}  {tool.execution_location:7}  {tool.reason}"
            for tool in self.tools
            if tool.allowed
        ]
        sections = {
            "Tools": allowed_rows or ["None."],
            "Refused": [f"{tool.name:{width}}  {tool.reason}" for tool in self.tools if not tool.allowed],
            "Grants": list(self.grants),
            f"The box of {self.agent}": [
                f"{storage_area:14} {path}" for storage_area, path in self.storage_areas.items()
            ],
        }
        for heading, rows in sections.items():
            if rows:
                lines += ["", heading, *(f"  {row}" for row in rows)]
        return "\n".join(lines)


class ExplainSession(GatewayRequest[SessionExplanation], frozen=True):
    """Explain `subject`: a session, an agent, a sender such as telegram:2002, or a new "subagent" or "cron"
    run.
    """

    subject: str | None = None
    agent: str | None = None


class VisibilityResult(FrozenStruct, frozen=True):
    """Whether a session can read a resource, and why."""

    answer: Literal["yes", "no", "it could"]
    session: str
    storage_area: str | None = field(name="drawer")  # where the resource is stored; None if it is in no box
    box: str | None
    reason: str

    def __str__(self) -> str:
        location_text = (
            f"That is in the {self.storage_area} of the box of {self.box}."
            if self.box
            else "That is in no box."
        )
        return f"{self.answer.capitalize()}. {location_text} {self.reason}"


class CheckVisibility(GatewayRequest[VisibilityResult], frozen=True):
    """Check whether `subject` can read `resource`: an absolute path, a session, or a phrase such as "work's
    keys".
    """

    subject: str
    resource: str
    agent: str | None = None


class AuditFinding(FrozenStruct, frozen=True):
    agent: str
    step: str
    level: Literal["ok", "advice", "warning"]
    text: str
    fix: str = ""


class RunAudit(GatewayRequest[list[AuditFinding]], frozen=True):
    """Audit the config. The result has at least one finding for each step of each agent."""

    agent: str | None = None


def parse_visibility_question(text: str) -> tuple[str, str] | None:
    """Return X and Y from a `text` of the form "will X see Y?", or None if it has another form."""
    tokens = text.strip().removesuffix("?").split()
    lowercase_tokens = [token.lower() for token in tokens]
    if lowercase_tokens[:1] not in (["will"], ["can"], ["does"]) or "see" not in lowercase_tokens[2:-1]:
        return None
    verb_index = lowercase_tokens.index("see", 2)
    return " ".join(tokens[1:verb_index]), " ".join(tokens[verb_index + 1 :])
