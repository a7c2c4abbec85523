"""Errors shared by the screen and the CLI. This module imports neither asyncio nor Textual."""

from ...core.errors import MuntinError


class GatewayDisconnectedError(MuntinError):
    """The connection closed before a response arrived. Every acknowledged request is stored."""

    def __init__(self) -> None:
        super().__init__("The connection closed before the gateway answered. See why with: muntin logs")
