"""A scripted model server on loopback that validates requests as strictly as the strictest real one.

    with FakeProvider() as provider:
        provider.add_responses(
            "list the files", make_tool_call_response("exec", command="ls"), make_text_response("Two files.")
        )

The newest user message that has a script selects the script, and the number of replies since that message
selects the response. A request repeated after a crash therefore gets the same response.
A failure adds no reply, so each is sent once; `lambda request: make_error_response(500)` always fails.
"""

import asyncio
import itertools
import json
import re
import select
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.fakes.formats import RecordedRequest, WireToolCall, find_wire_format
from tests.fakes.validation import RequestValidator

TIMEOUT_SECONDS = 60


class StreamBarrier:
    """Pauses each stream that uses it at the midpoint of its text, until `resume_stream` is called."""

    def __init__(self):
        self._paused, self._disconnected, self._resumed = Future(), Future(), threading.Event()

    async def wait_until_paused(self):
        await _wait_for_future(self._paused)

    async def wait_for_disconnect(self):
        """Wait until a client has disconnected from the paused stream."""
        await _wait_for_future(self._disconnected)

    def block_until_paused(self):
        """Block until a stream is paused. This is the synchronous form of `wait_until_paused`."""
        self._paused.result(TIMEOUT_SECONDS)

    def resume_stream(self):
        self._resumed.set()

    def pause_stream(self, connection):
        _resolve_future(self._paused)
        while not self._resumed.wait(0.02):
            if select.select([connection], [], [], 0)[0]:
                _resolve_future(self._disconnected)
                raise ConnectionResetError


async def _wait_for_future(future):
    await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(future)), TIMEOUT_SECONDS)


def _resolve_future(future):
    with suppress(Exception):  # another stream has already resolved the future
        future.set_result(None)


@dataclass(frozen=True)
class ScriptedResponse:
    """One response of the fake provider: a reply, an HTTP error or a raw body."""

    text: str = ""
    thinking: str = ""
    calls: tuple[WireToolCall, ...] = ()
    barrier: StreamBarrier | None = None
    usage: tuple[int, int] | bool = True  # (input, output); True estimates from length, False omits it
    truncated: bool = False  # close the stream at its midpoint, without a finish event
    finish_reason: str | None = None  # in the wire format's terms, such as "length" or "max_tokens"
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None  # the whole body, overriding the fields above

    @property
    def is_failure(self):
        return self.truncated or self.status != 200

    def with_changes(self, **changes):
        return replace(self, **changes)


def make_text_response(text, thinking="", barrier=None, **fields):
    return ScriptedResponse(text, thinking, barrier=barrier, **fields)


def make_tool_call_response(tool_name, /, **arguments):
    return make_raw_call_response(tool_name, json.dumps(arguments))


def make_raw_call_response(tool_name, arguments, call_id=None):
    """Return a tool call whose `arguments` need not be JSON, and whose `call_id` need not be unique."""
    return ScriptedResponse(calls=(WireToolCall(call_id, tool_name, arguments),))


def make_parallel_calls_response(*responses, **fields):
    return ScriptedResponse(
        calls=tuple(tool_call for response in responses for tool_call in response.calls), **fields
    )


def make_error_response(status, message="", headers=None):
    return ScriptedResponse(message or f"scripted failure {status}", status=status, headers=headers or {})


class FakeProvider:
    """Serves OpenAI's chat completions API at `url`, and Anthropic's messages API at `origin`."""

    def __init__(self):
        self.requests: list[RecordedRequest] = []
        self.validation_errors: list[str] = []
        self.models = [{"id": "small"}, {"id": "large"}]  # the response of the model list endpoint
        self.accepted_keys: set[str] | None = None  # if set, any other key gets a 401
        self._scripts: dict[str, list] = {}
        self._validator = RequestValidator()
        self._call_ids = itertools.count(1)
        self._changed = threading.Condition()
        self._server = _ProviderServer(self)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_until_stopped, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.stop()

    def add_responses(self, text, *responses):
        """Script `responses` for a user message that contains `text`. The longest matching `text` wins."""
        self._scripts[text] = list(responses)

    def get_requests(self, text):
        """Return the requests whose newest user message contains `text`."""
        return [request for request in self.requests if text in request.last_user_text]

    def block_until_request(self, text, count=1):
        """Wait for the `count`th request whose newest user message contains `text`, and return it."""
        with self._changed:
            has_arrived = self._changed.wait_for(
                lambda: len(self.get_requests(text)) >= count, TIMEOUT_SECONDS
            )
        assert has_arrived, (
            f"no request for {text!r} among {[request.last_user_text for request in self.requests]}"
        )
        return self.get_requests(text)[count - 1]

    async def wait_for_request(self, text, count=1):
        return await asyncio.to_thread(self.block_until_request, text, count)

    def handle_request(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
            if self.accepted_keys is not None and request.api_key not in self.accepted_keys:
                return make_error_response(401, f"Incorrect API key provided: {request.api_key}")
            if validation_error := self._validator.find_request_error(request):
                self.validation_errors.append(validation_error)
                return make_error_response(400, validation_error)
            response = self._select_response(request)
        response = response(request) if callable(response) else response
        self._validator.record_thinking(request, response.thinking)
        calls_with_ids = (
            tool_call._replace(id=tool_call.id or f"call_{next(self._call_ids)}")
            for tool_call in response.calls
        )
        return response.with_changes(calls=tuple(calls_with_ids))

    def _select_response(self, request):
        reply_count = 0
        for message in reversed(request.messages):
            reply_count += message.role == "assistant"
            if message.role == "user" and (
                matching_triggers := [trigger for trigger in list(self._scripts) if trigger in message.text]
            ):
                return _take_response(self._scripts[max(matching_triggers, key=len)], reply_count)
        return make_text_response("ok")


def _take_response(responses, reply_count):
    for index, response in enumerate(responses):
        if not callable(response) and response.is_failure:
            if reply_count == 0:
                return responses.pop(index)
        elif (reply_count := reply_count - 1) < 0:
            return response
    return make_text_response("ok")


class _ProviderServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, provider):
        self.provider, self.connections, self.is_stopped = provider, set(), False
        super().__init__(("127.0.0.1", 0), _ProviderRequestHandler)

    def serve_until_stopped(self):
        with self:
            while not self.is_stopped:
                self.handle_request()

    def stop(self):
        self.is_stopped = True
        for connection in [self.socket, *self.connections]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _ProviderRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        provider, request = self.server.provider, self._parse_request(b"{}")
        if not self.path.partition("?")[0].endswith("/v1/models"):
            self._send_error(make_error_response(404, "no such path"))
        elif provider.accepted_keys is not None and request.api_key not in provider.accepted_keys:
            self._send_error(make_error_response(401, "Incorrect API key provided"))
        else:
            self._send_body(200, json.dumps({"object": "list", "data": provider.models}).encode())

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError  # the client was killed
        request = self._parse_request(body)
        if not (wire_format := find_wire_format(request.path)):
            return self._send_error(make_error_response(404, "no such path"))
        response = self.server.provider.handle_request(request)
        if response.raw is not None:
            return self._send_body(
                response.status, response.raw, {"Content-Type": "text/event-stream"} | response.headers
            )
        if response.status != 200:
            return self._send_error(response)
        if response.usage is True:
            output_text = (
                response.text
                + response.thinking
                + "".join(tool_call.arguments for tool_call in response.calls)
            )
            response = response.with_changes(usage=(len(request.raw) // 4, len(output_text) // 4 + 1))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(_StreamTruncatedError):
            for event in wire_format.encode_stream(request, response, self._iter_text_chunks(response)):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        return self.wfile.write(b"0\r\n\r\n")

    def _iter_text_chunks(self, response):
        text_chunks = re.findall(r"\s*\S+|\s+", response.text)
        midpoint = (len(text_chunks) + 1) // 2
        yield from text_chunks[:midpoint]
        if response.barrier:
            response.barrier.pause_stream(self.connection)
        if response.truncated:
            raise _StreamTruncatedError
        yield from text_chunks[midpoint:]

    def _parse_request(self, raw):
        return RecordedRequest(self.path, {name.lower(): value for name, value in self.headers.items()}, raw)

    def _send_error(self, response):
        body = {"type": "error", "error": {"type": "scripted", "message": response.text}}
        self._send_body(response.status, json.dumps(body).encode(), response.headers)

    def _send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | (headers or {})).items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _StreamTruncatedError(Exception):
    pass
