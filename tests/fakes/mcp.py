"""A scripted MCP server over streamable HTTP, with an OAuth authorization server on the same port."""

import json
import secrets
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager
from hashlib import sha256

from aiohttp import web
from yarl import URL

NEVER_CONFIRM_SETTING = 'tools.confirm = "never"\n'


def format_server_config(name, **settings):
    def format_toml_value(value):
        pairs = value.items() if isinstance(value, dict) else None
        return (
            f"{{{', '.join(f'{key} = {format_toml_value(item)}' for key, item in pairs)}}}"
            if pairs
            else json.dumps(value)
        )

    return "".join(f"mcp.{name}.{key} = {format_toml_value(value)}\n" for key, value in settings.items())


def make_text_result(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


class FakeMcpServer:
    """Speaks protocol 2025-06-18. A handler receives the request and its params, and returns the result."""

    def __init__(self):
        self.origin = self.instructions = ""
        self.tool_pages = [[]]
        self.handlers = {}  # by tool name
        self.prompts = {}  # the text, by name
        self.injected_response = None  # a function from a request to the response that replaces the usual one
        self.requires_oauth = False
        self.access_tokens, self.refresh_tokens = set(), set()
        self.redirect_uris_by_client = {}
        self._authorizations = {}  # the query of the authorization request, by code

    @property
    def url(self):
        return f"{self.origin}/mcp"

    def add_tool(self, name, handler=None, **definition):
        async def echo_arguments(request, params):
            return make_text_result(json.dumps(params["arguments"]))

        self.tool_pages[-1].append({"name": name, "inputSchema": {"type": "object"}} | definition)
        self.handlers[name] = handler or echo_arguments

    async def handle_request(self, request):
        if self.injected_response:
            return self.injected_response(request)
        match request.method, request.path:
            case "POST", "/mcp":
                return await self._handle_message(request)
            case "GET", "/.well-known/oauth-protected-resource/mcp":
                return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})
            case "GET", "/.well-known/oauth-authorization-server":
                endpoints = ("authorization", "token", "registration", "revocation")
                return web.json_response(
                    {f"{name}_endpoint": f"{self.origin}/{name}" for name in endpoints}
                    | {"issuer": self.origin, "response_types_supported": ["code"]}
                    | {"code_challenge_methods_supported": ["S256"]}
                )
            case "POST", "/registration":
                metadata, client_id = await request.json(), secrets.token_hex(4)
                self.redirect_uris_by_client[client_id] = metadata["redirect_uris"]
                client = metadata | {"client_id": client_id, "token_endpoint_auth_method": "none"}
                return web.json_response(client, status=201)
            case "POST", "/token":
                return self._issue_tokens(await request.post())
            case "POST", "/revocation":
                self.refresh_tokens.discard((await request.post())["token"])
                return web.Response()
        return web.Response(status=405 if request.path == "/mcp" else 404)

    def approve_authorization(self, authorization_url):
        """Return the URL to which a browser is redirected after the user approves `authorization_url`."""
        query, code = URL(authorization_url).query, secrets.token_hex(8)
        assert query["redirect_uri"] in self.redirect_uris_by_client[query["client_id"]]
        self._authorizations[code] = query
        return str(URL(query["redirect_uri"]).with_query(code=code, state=query["state"]))

    def _issue_tokens(self, form):
        if form["grant_type"] == "refresh_token":
            is_valid = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
        else:
            query = self._authorizations.pop(form["code"], {})
            challenge = (
                urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
            )
            is_valid = (query.get("code_challenge"), query.get("redirect_uri")) == (
                challenge,
                form["redirect_uri"],
            )
        if not is_valid:
            return web.json_response({"error": "invalid_grant"}, status=400)
        tokens = {"access_token": secrets.token_hex(16), "refresh_token": secrets.token_hex(16)}
        self.access_tokens.add(tokens["access_token"])
        self.refresh_tokens.add(tokens["refresh_token"])
        return web.json_response(tokens | {"token_type": "Bearer", "expires_in": 3600})

    async def _handle_message(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.requires_oauth and token not in self.access_tokens:
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        params, reply = message.get("params", {}), {"jsonrpc": "2.0", "id": message["id"]}
        match message["method"]:
            case "initialize":
                result = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}} | ({"prompts": {}} if self.prompts else {}),
                    "serverInfo": {"name": "fake", "version": "1"},
                    "instructions": self.instructions,
                }
            case "tools/list":
                index = int(params.get("cursor", 0))
                result = {"tools": self.tool_pages[index]}
                if index + 1 < len(self.tool_pages):
                    result["nextCursor"] = str(index + 1)
            case "prompts/list":
                result = {
                    "prompts": [{"name": name, "description": f"Runs\n{name}"} for name in self.prompts]
                }
            case "prompts/get":
                content = {"type": "text", "text": self.prompts[params["name"]]}
                result = {"messages": [{"role": "user", "content": content}]}
            case "tools/call":
                result = await self.handlers[params["name"]](request, params)
            case _:
                return web.json_response(reply | {"error": {"code": -32601, "message": "Method not found"}})
        return (
            result
            if isinstance(result, web.StreamResponse)
            else web.json_response(reply | {"result": result})
        )


@asynccontextmanager
async def run_mcp_server():
    server = FakeMcpServer()
    runner = web.ServerRunner(web.Server(server.handle_request), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()
