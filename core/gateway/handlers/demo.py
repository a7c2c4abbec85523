"""The handler that sets the demo's banner."""

from ...event_bus import EventBus
from ...protocol.demo import SetBanner
from .registry import register_handler


@register_handler
async def handle_set_banner(request: SetBanner, event_bus: EventBus) -> None:
    event_bus.set_banner(request.id, request.text)
