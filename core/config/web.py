"""The `web` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..errors import MuntinError
from .hosts import split_host
from .loader import ConfigSection


def parse_host_entry(raw_entry: str) -> str:
    """Normalize `raw_entry` to "name", "name:port" or "*.name". A URL is reduced to its host."""
    try:
        host, port = split_host(raw_entry)
    except MuntinError as error:
        raise ValueError(f"{error} Write one such as pypi.org, *.github.com or localhost:8080.") from None
    host = f"[{host}]" if ":" in host else host
    return f"{host}:{port}" if port else host


HostEntries = tuple[Annotated[str, AfterValidator(parse_host_entry)], ...]


class WebConfig(ConfigSection):
    search: Literal["searxng", "brave", "duckduckgo"] | None = Field(
        None, description="Who answers web_search, and so sees its queries. duckduckgo needs no key."
    )
    search_url: str | None = Field(
        None, pattern=r"^https?://", description="Where that service is. searxng needs it."
    )
    private_hosts: HostEntries = Field(
        (), description="Hosts that web_fetch and the proxy may reach at a loopback or private address."
    )
