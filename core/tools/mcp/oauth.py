"""OAuth for an HTTP server. The SDK runs the protocol, and the agent's credential store holds the tokens."""

import asyncio
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import AsyncExitStack
from hashlib import sha256

import httpx2
from mcp.client import oauth

from ...boxes.credentials import CredentialStore
from ...config.mcp import McpServerConfig
from ...config.network_env import create_tls_context, find_proxy_url
from ...protocol.mcp import OAUTH_PROVIDER, McpLogin
from .secret_masks import ServerMasker

_USER_ID = _LOGIN_SESSION_ID = "owner"  # Only the owner can reach the gateway's socket.


class _TokenStore:
    """An `OAuthStore` that persists only tokens. An unfinished sign-in ends with the gateway."""

    def __init__(self, server_name: str, credentials: CredentialStore, masker: ServerMasker) -> None:
        self._server_name, self._credentials, self._masker = server_name, credentials, masker
        self._transient_store, self._lock = oauth.InMemoryOAuthStore(), asyncio.Lock()

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        if key.kind != "tokens" or not key.context:
            return await self._transient_store.get(key)
        return await self.read_token_record(key.context.server_url)

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != "tokens" or not key.context:
            return await self._transient_store.compare_and_set(key, expected, value, ttl)
        async with self._lock:
            if await self.get(key) != expected:
                return False
            name = self._get_credential_name(key.context.server_url)
            if value is None:
                await self._credentials.remove_credential(OAUTH_PROVIDER, name)
            else:
                self._register_tokens(value)
                encoded_value = urlsafe_b64encode(zlib.compress(value.encode())).decode()
                await self._credentials.add_credential(OAUTH_PROVIDER, name, encoded_value)
            return True

    async def read_token_record(self, url: str) -> str | None:
        value = await self._credentials.read_credential(OAUTH_PROVIDER, self._get_credential_name(url))
        if not value:
            return None
        record = zlib.decompress(urlsafe_b64decode(value)).decode()
        self._register_tokens(record)
        return record

    async def remove_token_record(self, url: str) -> None:
        await self._credentials.remove_credential(OAUTH_PROVIDER, self._get_credential_name(url))

    def _register_tokens(self, record: str) -> None:
        """Have the tokens in `record` masked, before the SDK can send them."""
        if tokens := oauth.StoredTokens.model_validate_json(record).tokens:
            self._masker.add_secrets(
                {"ACCESS_TOKEN": tokens.access_token, "REFRESH_TOKEN": tokens.refresh_token or ""}
            )

    def _get_credential_name(self, url: str) -> str:
        """Include `url` in the name, so that a token is never sent to another URL of the same server name."""
        return f"{self._server_name}-{sha256(url.encode()).hexdigest()[:16]}"


class McpAuthorizer:
    """Signs the agent in to one server. Each `config` has its secrets substituted, and has a URL."""

    def __init__(self, server_name: str, credentials: CredentialStore, masker: ServerMasker) -> None:
        self.challenge: oauth.Challenge | None = None  # of the latest rejection; it may name more scopes
        self.pending_auth: oauth.UserAuth | None = None  # from `start_login`
        self._store = _TokenStore(server_name, credentials, masker)

    async def load_auth(self, config: McpServerConfig) -> oauth.UserAuth:
        """Return the auth that sends and refreshes the stored tokens, and never starts a sign-in."""
        record = await self._store.read_token_record(config.url or "")
        tokens = oauth.StoredTokens.model_validate_json(record).tokens if record else None
        return self._build_auth(config, tokens.authorization_server.issuer if tokens else None)

    async def start_login(self, config: McpServerConfig, free_port: int) -> McpLogin:
        """Start a sign-in that redirects to `free_port`, unless `config` names a port."""
        auth, port = self._build_auth(config, None), config.oauth.callback_port or free_port
        redirect_uri = f"http://127.0.0.1:{port}/callback/{{issuer_hash}}"
        if config.oauth.client_id:
            auth = self._build_auth(config, (await auth.discover()).authorization_server.issuer)
            redirect_uri = f"http://localhost:{port}/callback"
        request = await auth.start_authorization(
            self.challenge, session_id=_LOGIN_SESSION_ID, redirect_uri=redirect_uri
        )
        self.pending_auth = auth
        return McpLogin(request.url, request.state, port)

    async def finish_login(self, callback_url: str) -> None:
        if not self.pending_auth:
            raise oauth.AuthorizationFailedError("No sign-in is in progress")
        await self.pending_auth.finish_authorization(callback_url, session_id=_LOGIN_SESSION_ID)
        self.pending_auth = self.challenge = None

    async def delete_tokens(self, config: McpServerConfig) -> None:
        """Revoke the tokens if the authorization server supports that, and delete them."""
        await (await self.load_auth(config)).delete_tokens()
        await self._store.remove_token_record(config.url or "")

    def _build_auth(self, config: McpServerConfig, issuer: str | None) -> oauth.UserAuth:
        """Build the auth for `config`. A configured client is bound to `issuer`, that of its sign-in."""
        url, client = config.url or "", None
        if config.oauth.client_id and issuer:
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=config.oauth.client_id, client_secret=config.oauth.client_secret
            )
        settings = oauth.ServerSettings(
            client=client,
            scopes=[*entry.split() for entry in config.oauth.scopes] or None,
            allow_fixed_redirect_uri=bool(client),
        )
        app = oauth.OAuthApp(
            "muntin",
            store=self._store,
            server_settings={url: settings},
            http_client_factory=lambda: httpx2.AsyncClient(transport=_RoutingTransport()),
        )
        return app.auth(url, user_id=_USER_ID)


class _RoutingTransport(httpx2.AsyncBaseTransport):
    """Selects the proxy for each request, since the authorization server may be on another network."""

    def __init__(self) -> None:
        self._transports = AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        transport = httpx2.AsyncHTTPTransport(
            verify=create_tls_context(), proxy=find_proxy_url(str(request.url))
        )
        await self._transports.enter_async_context(transport)
        return await transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transports.aclose()
