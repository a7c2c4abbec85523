"""The open overlays."""

from ..widgets.overlay_panel import OverlayPanel
from .scheduler import UiScheduler


class OverlayStack:
    """The open overlays, from bottom to top. Only the top overlay is drawn and receives keys."""

    def __init__(self, scheduler: UiScheduler) -> None:
        self._scheduler = scheduler
        self._overlays: list[OverlayPanel] = []

    def __contains__(self, overlay: OverlayPanel) -> bool:
        return overlay in self._overlays

    @property
    def overlays(self) -> tuple[OverlayPanel, ...]:
        return tuple(self._overlays)

    @property
    def top_overlay(self) -> OverlayPanel | None:
        return self._overlays[-1] if self._overlays else None

    def open_overlay(self, overlay: OverlayPanel) -> None:
        """Push `overlay`. It receives keys immediately, even before it is first drawn."""
        self._overlays.append(overlay)
        self._scheduler.schedule_render()

    def close_overlay(self, overlay: OverlayPanel) -> None:
        """Remove `overlay` and call its `handle_close`. Do nothing if it is not open."""
        if overlay in self._overlays:
            self._overlays.remove(overlay)
            overlay.handle_close()
            self._scheduler.schedule_render()

    def close_all_overlays(self) -> None:
        for overlay in reversed(self.overlays):
            self.close_overlay(overlay)
