"""Serve the scripted model and print the path of a temporary home, which is deleted when stdin closes."""

import json
import re
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .. import launcher
from ..paths import HomePaths, write_private_file
from .script import WORKSPACE_FILES, DemoReply, build_next_reply


class _ScriptedModelHandler(BaseHTTPRequestHandler):
    """Streams the scripted reply to each chat completions request."""

    delta_interval_seconds = 0.05

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the request log, which would corrupt the screen."""

    def do_POST(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # The gateway has stopped.
            reply = build_next_reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for delta in _iter_deltas(reply):
                time.sleep(self.delta_interval_seconds)
                choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


def _iter_deltas(reply: DemoReply) -> Iterator[dict[str, Any]]:
    for field_name, text in (("reasoning_content", reply.thinking), ("content", reply.text)):
        yield from ({field_name: token} for token in re.findall(r"\s*\S+", text))
    for index, (tool_name, arguments) in enumerate(reply.calls):
        function = {"name": tool_name, "arguments": json.dumps(arguments)}
        yield {"tool_calls": [{"index": index, "id": f"call_{secrets.token_hex(4)}", "function": function}]}
    yield {}


def _populate_home(home: HomePaths, port: int) -> None:
    box_directory = home.agents_directory / "main"
    write_private_file(home.config_file, '[defaults]\nmodel = "demo/scripted"\nthinking = "high"\n')
    write_private_file(
        box_directory / "state" / "models.toml",
        f'[providers.demo]\nbase_url = "http://127.0.0.1:{port}/v1"\nauth = "none"\n'
        "context_window = 200_000\ninput_usd = 0\noutput_usd = 0\n",
    )
    for relative_path, text in WORKSPACE_FILES.items():
        write_private_file(box_directory / "workspace" / relative_path, text)


def main(delta_interval_seconds: str) -> None:
    _ScriptedModelHandler.delta_interval_seconds = float(delta_interval_seconds)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _ScriptedModelHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home = HomePaths.from_directory(Path(tempfile.mkdtemp(prefix="muntin-demo-")))
    try:
        _populate_home(home, server.server_port)
        print(home.data_directory, flush=True)
        sys.stdin.read()
    finally:
        launcher.stop_gateway(home)
        shutil.rmtree(home.data_directory, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
