"""Lookup of the secrets that commands and MCP servers receive, and of those that a session must not see."""

import asyncio
from contextlib import suppress

from ...sandbox.worker.env_files import read_env_files
from ..boxes.box import Box
from ..errors import MuntinError
from ..policy.session_spec import SessionSpec
from .env_secrets import register_env_secrets
from .secret_masks import Secret


async def read_required_secret(box: Box, name: str) -> str:
    """Return the secret `name` of `box`. Raise `MuntinError` if it is missing or empty."""
    if not (value := await box.credentials.read_secret(name)):
        raise MuntinError(
            f"{box.id} has no secret {name}. Run: muntin auth add {name} --secret --agent {box.id}"
        )
    return value


async def load_session_secrets(box: Box, spec: SessionSpec) -> dict[str, Secret]:
    """Return the values to mask in text that reaches a session with `spec` from outside its environment."""
    secrets: dict[str, Secret] = {}
    for name in spec.sandbox.secrets:
        with suppress(MuntinError):
            secrets[name] = await read_required_secret(box, name)
    for root in filter(None, (spec.project, str(box.workspace))):
        contents, _ = await asyncio.to_thread(read_env_files, root)
        for content in contents:
            register_env_secrets(content.encode("latin-1"), secrets)
    return secrets
