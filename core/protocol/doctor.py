"""The request behind `muntin doctor`."""

from typing import Literal

from .events import FrozenStruct
from .wire import GatewayRequest


class DiagnosticCheck(FrozenStruct, frozen=True):
    """The result of one check, and its fix."""

    name: str
    status: Literal["ok", "warn", "fail"]  # with "fail", tools cannot run
    detail: str
    fix: str = ""


class RunDiagnostics(GatewayRequest[list[DiagnosticCheck]], frozen=True):
    """Start a real container, and check the host's prerequisites for containers."""

    project: str | None = None  # a directory whose programs are tried in a container
    agent: str | None = None  # the agent whose settings apply to `project`
    shell_env: dict[str, str] | None = None  # as in `OpenSession`
