import ssl

import pytest
import trustme

from tests.fakes.web import run_web_server


@pytest.fixture
async def web_server():
    async with run_web_server() as web_server:
        yield web_server


@pytest.fixture
async def https_server(stopped_gateway):
    """A web server whose certificate is valid only for localhost. Its `authority` is a workspace file."""
    authority, tls_context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls_context)
    async with run_web_server(tls_context) as web_server:
        web_server.authority = stopped_gateway.get_workspace() / "authority.pem"
        web_server.authority.parent.mkdir(exist_ok=True)
        authority.cert_pem.write_to_path(web_server.authority)
        yield web_server
