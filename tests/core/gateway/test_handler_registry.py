"""The injection of services into request handlers."""

from muntin.core.gateway.client import ClientConnection
from muntin.core.gateway.handlers.registry import HANDLERS


async def test_gateway_provides_exactly_the_services_that_handlers_declare(gateway):
    declared_types = {*handler.service_types.values() for handler in HANDLERS.values()}

    assert declared_types == {ClientConnection, *gateway.server.handler_services}
