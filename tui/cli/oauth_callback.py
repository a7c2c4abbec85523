"""Receives an OAuth redirect from a local browser, or as an address pasted from a remote one."""

import os
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, SimpleQueue
from typing import Self
from urllib.parse import parse_qs

from ...core.errors import MuntinError
from .output import print_stderr

LOGIN_TIMEOUT_SECONDS = 600


def has_local_browser() -> bool:
    has_display = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(has_display) and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ


class CallbackReceiver:
    """Listens on a free loopback `port`, and reads stdin while it waits."""

    def __init__(self) -> None:
        self._callback_urls: SimpleQueue[str] = SimpleQueue()
        self._servers: list[ThreadingHTTPServer] = []
        self._expected_state: str | None = None
        self.port = self._start_server(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def expect_callback(self, port: int, state: str) -> None:
        """Accept URLs that have `state`, also on `port`. If that is in use, the URL must be pasted."""
        self._expected_state = state
        if port != self.port:
            try:
                self._start_server(port)
            except OSError as error:
                print_stderr(f"Cannot listen on port {port}: {error.strerror}. Paste the address instead.")

    def wait_for_callback(self) -> str:
        threading.Thread(target=self._read_pasted_urls, daemon=True).start()
        try:
            return self._callback_urls.get(timeout=LOGIN_TIMEOUT_SECONDS)
        except Empty:
            raise MuntinError(f"The sign-in did not finish within {LOGIN_TIMEOUT_SECONDS} s.") from None

    def _is_callback(self, url: str) -> bool:
        return parse_qs(url.partition("?")[2].partition("#")[0]).get("state") == [self._expected_state]

    def _read_pasted_urls(self) -> None:
        # Unbuffered, because a daemon thread that holds the lock of `sys.stdin` aborts interpreter shutdown.
        with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
            for line in stdin:
                url = line.decode(errors="replace").strip().strip("\"'")
                if self._is_callback(url):
                    self._callback_urls.put(url if "://" in url.partition("?")[0] else f"http://{url}")
                    return
                if url:
                    print_stderr("That is not this sign-in's address. Paste all of it, with its state=.")

    def _start_server(self, port: int) -> int:
        is_callback, callback_urls = self._is_callback, self._callback_urls

        class CallbackHandler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if not is_callback(self.path):
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(b"You can close this tab and return to muntin.")
                callback_urls.put(f"http://{self.headers['Host']}{self.path}")

            def log_message(self, *arguments: object) -> None:
                """Log nothing: the request line contains the authorization code."""

        server = ThreadingHTTPServer(("127.0.0.1", port), CallbackHandler)
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server.server_port
