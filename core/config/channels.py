"""The `[channels.<name>]` tables. Tokens are secrets, so they are not stored in the config."""

from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from ..protocol.channels import CHANNELS, DEFAULT_ACCOUNT
from .loader import ConfigSection, format_suggestion
from .routing import AccountName


class ChannelConfig(ConfigSection):
    accounts: tuple[AccountName, ...] = Field((DEFAULT_ACCOUNT,), description="The accounts to connect.")
    base_url: str | None = Field(None, description="Your own Telegram or Slack API server.")

    @field_validator("base_url")
    @classmethod
    def _validate_base_url(cls, url: str | None) -> str | None:
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise ValueError("should start with http:// or https://.")
        return url and url.rstrip("/")


def _validate_channel_names(channels: dict[str, ChannelConfig]) -> dict[str, ChannelConfig]:
    channels_by_name = {name.lower(): channel for name, channel in channels.items()}
    if len(channels_by_name) < len(channels):
        raise ValueError("a channel is given twice, in two spellings. Keep one.")
    for name in channels_by_name.keys() - CHANNELS:
        raise ValueError(f"muntin cannot connect to {name}. {format_suggestion(name, CHANNELS)}")
    return channels_by_name


ChannelsConfig = Annotated[dict[str, ChannelConfig], AfterValidator(_validate_channel_names)]
