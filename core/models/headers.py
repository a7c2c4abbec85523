"""The extra HTTP headers of a provider, whose values may refer to the agent's secrets as ${NAME}."""

import re
from collections.abc import Iterable

from ..boxes.credentials import CredentialStore
from ..errors import MuntinError

_SECRET_REFERENCE_PATTERN = re.compile(r"\$\{(\w+)\}")
_CREDENTIAL_HEADER_PATTERN = re.compile(r"authorization|api-?key|token$|secret|-auth$", re.IGNORECASE)
_HEADER_VALUE_PATTERN = re.compile(r"[ -~]+")
_MIN_SECRET_CHARS = 7  # longer than "Bearer"


def list_header_secrets(values: Iterable[str | None]) -> list[str]:
    """Return each part of the resolved header `values` that may be a secret, as in `session=SECRET; v=1`."""
    words = [word for value in values for word in (value or "").split()]
    words += [part for word in words for part in re.split(r"[=;:,]", word)]
    return [word for word in words if len(word) >= _MIN_SECRET_CHARS]


def validate_headers(headers: dict[str, str]) -> dict[str, str]:
    """Return `headers`, or raise `ValueError` if one is malformed or holds a literal credential."""
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ValueError("a header name has only letters, digits, - and _. Write NAME: VALUE.")
        if not _HEADER_VALUE_PATTERN.fullmatch(value):
            raise ValueError(f"the header {name} needs a value of one line of ASCII.")
        if _CREDENTIAL_HEADER_PATTERN.search(name) and not _SECRET_REFERENCE_PATTERN.search(value):
            raise ValueError(
                f"the header {name} holds a credential. Write ${{NAME}} in its value, "
                "and run: muntin auth add NAME --secret"
            )
    return headers


async def resolve_headers(
    headers: dict[str, str], agent_id: str, credential_store: CredentialStore
) -> dict[str, str]:
    """Return `headers` with each reference replaced by its secret."""
    secrets = {}
    for name in _SECRET_REFERENCE_PATTERN.findall(" ".join(headers.values())):
        secrets[name] = await credential_store.read_secret(name) or ""
        if not _HEADER_VALUE_PATTERN.fullmatch(secrets[name]):
            raise MuntinError(
                f"{agent_id} has no one-line secret {name}. "
                f"Run: muntin auth add {name} --secret --agent {agent_id}"
            )
    return {
        name: _SECRET_REFERENCE_PATTERN.sub(lambda match: secrets[match[1]], value)
        for name, value in headers.items()
    }
