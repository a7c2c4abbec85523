"""Masking of the credentials that one MCP server has received."""

import json
import logging
from collections.abc import Mapping
from urllib.parse import quote

from ...execution.secret_masks import SecretMasker

MIN_SECRET_CHARS = 6  # A shorter value, such as "true", would mask ordinary text.

# The SDK logs URLs and response bodies unmasked. Each failure also reaches `McpConnection`, which reports it.
for _logger_name in ("mcp", "client"):
    logging.getLogger(_logger_name).setLevel(logging.CRITICAL + 1)


class ServerMasker:
    """Masks every credential that was ever added, since a server may repeat one that has been replaced."""

    def __init__(self) -> None:
        self._name_by_value: dict[str, str] = {}

    def add_secrets(self, secrets: Mapping[str, str]) -> None:
        """Add the values of `secrets`, also as they are written in JSON and in a URL."""
        for name, value in secrets.items():
            if len(value) >= MIN_SECRET_CHARS:
                json_forms = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
                self._name_by_value |= dict.fromkeys((value, quote(value, safe=""), *json_forms), name)

    def mask_text(self, text: str) -> str:
        for value in sorted((value for value in self._name_by_value if value in text), key=len, reverse=True):
            text = SecretMasker({self._name_by_value[value]: value}).mask_text(text)
        return text
