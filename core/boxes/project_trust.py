"""The owner's decisions about the files that a project brings, stored where no sandbox can write."""

import os
from contextlib import suppress
from hashlib import sha256

import msgspec

from ..paths import write_private_file
from .box import Box


class ProjectTrust(msgspec.Struct, frozen=True):
    mcp_digest: str = ""  # of the last `.mcp.json` that the owner answered for
    is_mcp_accepted: bool = False
    # The project's part of the prompt from before a marked session could change it, by section.
    pinned_sections: dict[str, str] | None = None
    pinned_at_ns: int = 0
    rejected_sections_digest: str = ""


def _get_file_name(project: str) -> str:
    return f"project-trust/{sha256(os.fsencode(project)).hexdigest()[:24]}.json"


def load_project_trust(box: Box, project: str) -> ProjectTrust:
    with suppress(OSError, msgspec.DecodeError):
        data = (box.state_directory / _get_file_name(project)).read_bytes()
        return msgspec.json.decode(data, type=ProjectTrust)
    return ProjectTrust()


def update_project_trust(box: Box, project: str, **fields: object) -> None:
    trust = msgspec.structs.replace(load_project_trust(box, project), **fields)
    write_private_file(box.state_directory / _get_file_name(project), msgspec.json.encode(trust).decode())
