"""The table of request handlers. A handler's signature declares the services that it receives."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from ...protocol.wire import GatewayRequest


@dataclass(frozen=True, slots=True)
class RequestHandler:
    """A handler function, with the types of its `request` parameter and of its other parameters."""

    function: Callable[..., Awaitable[object]]
    request_type: type[GatewayRequest[Any]]
    service_types: frozendict[str, type]

    async def handle_request(self, request: GatewayRequest[Any], services: Mapping[type, object]) -> object:
        """Call the function with `request` and with only those of `services` that it declares."""
        arguments = {name: services[service_type] for name, service_type in self.service_types.items()}
        return await self.function(request, **arguments)


HANDLERS: dict[str, RequestHandler] = {}


def register_handler[F: Callable[..., Awaitable[object]]](function: F) -> F:
    """Register `function` for the type of its first parameter, `request`.

    Each other parameter is injected by its annotation, which must be `ClientConnection` or a key of
    `Gateway.handler_services`.
    """
    parameter_types = get_type_hints(function)
    request_type = parameter_types.pop("request")
    del parameter_types["return"]
    HANDLERS[request_type.__name__] = RequestHandler(function, request_type, frozendict(parameter_types))
    return function


def load_handlers() -> None:
    """Import every module of this package, which fills `HANDLERS`."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
