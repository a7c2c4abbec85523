"""The prompts and the request that `muntin demo` shares with its scripted model."""

from .wire import GatewayRequest

OPENING_PROMPT = "Two jobs, please: audit the shop's TODOs, and clear out the old build."
BRIEFING_PROMPT = "Give the morning briefing."


class SetBanner(GatewayRequest[None], frozen=True):
    """Show a banner in every client until the gateway stops."""

    id: str
    text: str
