"""A web server on loopback that serves `pages` and records every request."""

from contextlib import asynccontextmanager

from aiohttp import web


class FakeWebServer:
    def __init__(self, scheme):
        self.pages = {}  # path -> arguments of the response
        self.requests = []
        self.port = 0
        self.scheme = scheme

    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    def build_url(self, path="/", hostname="127.0.0.1"):
        return f"{self.scheme}://{hostname}:{self.port}{path}"

    def add_page(self, path, text=None, content_type="text/plain", **response_arguments):
        self.pages[path] = {"text": text, "content_type": content_type, **response_arguments}
        return self.build_url(path)

    def add_redirect(self, path, location):
        return self.add_page(path, status=302, headers={"Location": location})

    async def handle_request(self, request):
        self.requests.append(request)
        return web.Response(**self.pages.get(request.path, {"status": 404, "reason": "Obey me"}))


@asynccontextmanager
async def run_web_server(ssl_context=None):
    web_server = FakeWebServer("https" if ssl_context else "http")
    runner = web.ServerRunner(web.Server(web_server.handle_request))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
    web_server.port = runner.addresses[0][1]
    try:
        yield web_server
    finally:
        await runner.cleanup()
