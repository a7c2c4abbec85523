"""The session key: the identifier of a session, which also names its agent."""

from dataclasses import dataclass
from typing import Self

_SCHEME = "agent"
_MAIN_SUFFIX = "main"


@dataclass(frozen=True, slots=True)
class SessionKey:
    """A key of the form `agent:<agent_id>:<suffix>`. SQL and the wire carry its string."""

    agent_id: str
    suffix: str

    def __str__(self) -> str:
        return f"{_SCHEME}:{self.agent_id}:{self.suffix}"

    @classmethod
    def try_parse(cls, text: str) -> Self | None:
        """Return the key that `text` spells, or None if `text` is not a full key."""
        match text.split(":", 2):
            case [scheme, agent_id, suffix] if scheme == _SCHEME:
                return cls(agent_id, suffix)
        return None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the key that `text` spells. Raise `ValueError` if `text` is not a full key."""
        if (session_key := cls.try_parse(text)) is None:
            raise ValueError(f"{text!r} is not a session key of the form agent:ID:SUFFIX.")
        return session_key

    @classmethod
    def from_main(cls, agent_id: str) -> Self:
        return cls(agent_id, _MAIN_SUFFIX)

    @classmethod
    def from_project(cls, agent_id: str, project_name: str) -> Self:
        return cls(agent_id, f"project:{project_name}")

    @classmethod
    def from_subagent(cls, agent_id: str, subagent_id: str) -> Self:
        return cls(agent_id, f"subagent:{subagent_id}")

    @classmethod
    def from_cron_run(cls, agent_id: str, job_name: str, run_id: int) -> Self:
        return cls(agent_id, f"cron:{job_name}:run:{run_id}")

    @property
    def is_main(self) -> bool:
        return self.suffix == _MAIN_SUFFIX

    @property
    def is_cron_run(self) -> bool:
        return self.suffix.startswith("cron:")

    @property
    def short_id(self) -> str:
        """The last segment, which identifies a sub-agent among its siblings."""
        return self.suffix.rpartition(":")[2]
