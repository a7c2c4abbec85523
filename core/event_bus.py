"""Publish the gateway's pushes to connected clients."""

from collections.abc import Callable
from typing import Literal

from .protocol.pushes import BannerPush, Push


class EventBus:
    """Delivers each push to every listener, and holds the active banners."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[Push], None]] = []
        self.resync_callbacks: list[Callable[[], None]] = []
        self.banners: dict[str, BannerPush] = {}

    def publish_push(self, push: Push) -> None:
        """Pass `push` to every listener without blocking. A slow listener drops pushes and resyncs later."""
        for listener in self.listeners:
            listener(push)

    def request_resync(self) -> None:
        """Make every client reload its state, after agents or boxes were added or removed."""
        for callback in self.resync_callbacks:
            callback()

    def set_banner(
        self, banner_id: str, text: str, level: Literal["info", "warning", "error"] = "info"
    ) -> None:
        """Show the banner `banner_id` with `text`, or remove it if `text` is empty."""
        banner = BannerPush(banner_id, text, level)
        if text and self.banners.get(banner_id) != banner:
            self.banners[banner_id] = banner
            self.publish_push(banner)
        elif not text and banner_id in self.banners:
            del self.banners[banner_id]
            self.publish_push(banner)
