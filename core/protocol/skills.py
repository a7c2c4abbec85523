"""Requests about skills."""

from .events import FrozenStruct
from .wire import GatewayRequest


class SkillInfo(FrozenStruct, frozen=True):
    name: str
    path: str
    description: str
    model_invocable: bool
    user_invocable: bool


class SkillReport(FrozenStruct, frozen=True):
    skills: list[SkillInfo]
    problems: list[str]  # each names a skill that is not loaded, or not in full, and the cause


class ReportSkills(GatewayRequest[SkillReport], frozen=True):
    """Describe the skills of `agent`, together with those of the directory `project`."""

    agent: str | None = None
    project: str | None = None
