"""A scripted model server on loopback: OpenAI chat-completions and Responses, stdlib only.

The prompt selects the reply. Each directive is served once, and only for a request that offers
tools, so title generators and follow-up turns get a short acknowledgement instead.

    BENCH_SHORT_<tag>   a one-line reply
    BENCH_LONG_<tag>    TOKEN_COUNT tokens of markdown at TOKENS_PER_SECOND, one token per SSE event
    BENCH_SPAWN_<tag>   the tool calls listed in --spawn-calls
    BENCH_CHILD_<tag>   as LONG, but ignored in a conversation that contains a SPAWN (the parent's)

Replies carry markers (see `format_marker`) whose send times are logged, so that a harness can measure
their display latency. The log is JSON lines; `t` is time.monotonic(), which all processes share.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOKEN_COUNT = 4000
TOKENS_PER_SECOND = 200
MARKER_INTERVAL_TOKENS = 100  # tokens between markers, at least
DIRECTIVE_PATTERN = re.compile(r"BENCH_(SHORT|LONG|SPAWN|CHILD)_([a-z0-9]+)")
VOCABULARY = re.findall(
    r"\w+",
    "the pane shows each agent as it works and keeps a short log of tool calls so that you can "
    "read what went wrong then send new input to one task while all other jobs run on time",
)


def format_marker(tag: str, name: object) -> str:
    return f"mk{tag}x{name}x"


def generate_markdown_tokens(tag: str) -> list[str]:
    """Return exactly `TOKEN_COUNT` tokens of headings, prose, lists and code fences, ending in a marker."""
    rng = random.Random(tag)
    tokens: list[str] = []
    marker_count = 0

    def append_text(token_count: int) -> None:
        nonlocal marker_count
        for index in range(token_count):
            token = rng.choice(VOCABULARY)
            if index == token_count // 2 and len(tokens) >= marker_count * MARKER_INTERVAL_TOKENS:
                token, marker_count = format_marker(tag, marker_count), marker_count + 1
            elif index % 17 == 11:
                token = rng.choice(("**{}**", "`{}`")).format(token)
            tokens.append(" " + token if index else token.capitalize())

    for section in itertools.count(1):
        if len(tokens) > TOKEN_COUNT - 250:
            break
        tokens += ["##", " Step", f" {section}", "\n\n"]
        append_text(70)
        tokens.append(".\n\n")
        for _ in range(4):
            tokens.append("- ")
            append_text(12)
            tokens.append("\n")
        # JavaScript, because opencode would download a grammar to highlight most other languages.
        tokens += ["\n", "```", "javascript", "\n", "function", f" step{section}", "(items", ") {\n"]
        for line in range(8):
            token = rng.choice(VOCABULARY)
            tokens += ["  const", f" v{line}", " =", " items", ".get", f'("{token}"', f", {line}", ");\n"]
        tokens += ["  return", " v0", ";\n", "}\n", "```", "\n\n"]
    while (remaining_count := TOKEN_COUNT - 1 - len(tokens)) > 80:
        append_text(70)
        tokens.append(".\n\n")
    append_text(remaining_count)
    return [*tokens, " " + format_marker(tag, "end")]


class MockResponder:
    """Selects the reply to each request, and writes the event log."""

    def __init__(self, output_directory: Path, spawn_calls: list[dict]):
        self.output_directory, self.spawn_calls = output_directory, spawn_calls
        self.request_ids = itertools.count(1)
        self._served_directives: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        self._log_file = (output_directory / "mock.jsonl").open("w", buffering=1)

    def log_event(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, "t": time.monotonic(), **fields})
        with self._lock:
            self._log_file.write(line + "\n")

    def choose_directive(self, body: dict) -> tuple[str, str]:
        items = body.get("messages") or body.get("input") or []
        if not (body.get("tools") or any("tools" in item for item in items)):
            return "AUX", ""
        prompts = [message for message in items if message.get("role") in ("user", "system", "developer")]
        directives = DIRECTIVE_PATTERN.findall(json.dumps(prompts))
        if any(kind == "SPAWN" for kind, _ in directives):
            directives = [directive for directive in directives if directive[0] != "CHILD"]
        with self._lock:
            for directive in reversed(directives):
                if directive not in self._served_directives:
                    self._served_directives.add(directive)
                    return directive
        return "ACK", ""


def iter_chat_events(response_id: str, tokens, calls: list[dict], usage: tuple[int, int]):
    def build_chunk(delta: dict, finish_reason: str | None = None, **extra: object) -> dict:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {
            "id": response_id,
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": "mock",
            "choices": [choice],
            **extra,
        }

    yield build_chunk({"role": "assistant", "content": ""})
    for token in tokens:
        yield build_chunk({"content": token})
    for index, call in enumerate(calls):
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        yield build_chunk(
            {
                "tool_calls": [
                    {
                        "index": index,
                        "id": f"call_{response_id}_{index}",
                        "type": "function",
                        "function": function,
                    }
                ]
            }
        )
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    yield build_chunk({}, "tool_calls" if calls else "stop", usage=counts)
    yield "[DONE]"


def iter_responses_events(response_id: str, tokens, calls: list[dict], usage: tuple[int, int]):
    yield {"type": "response.created", "response": {"id": response_id}}
    for index, call in enumerate(calls):
        item = {
            **call,
            "type": "function_call",
            "call_id": f"call_{response_id}_{index}",
            "arguments": json.dumps(call["arguments"]),
        }
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if not calls:
        item = {"type": "message", "id": f"msg_{response_id}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
        yield {
            "type": "response.content_part.added",
            "item_id": item["id"],
            "output_index": 0,
            "content_index": 0,
            "part": {"type": "output_text", "text": ""},
        }
        sent_tokens = []
        for token in tokens:
            sent_tokens.append(token)
            yield {
                "type": "response.output_text.delta",
                "item_id": item["id"],
                "output_index": 0,
                "content_index": 0,
                "delta": token,
            }
        item["content"] = [{"type": "output_text", "text": "".join(sent_tokens)}]
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    counts = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
    yield {
        "type": "response.completed",
        "response": {"id": response_id, "status": "completed", "usage": counts},
    }


class MockRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    responder: MockResponder

    def log_message(self, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # clients drop idle connections
            super().handle()

    def do_GET(self) -> None:
        self.responder.log_event("other", path=self.path)
        if self.path.split("?")[0] != "/v1/models":
            return self.send_json({"error": "not found"}, 404)
        model = {"id": "mock", "object": "model", "context_length": 400_000}
        return self.send_json({"object": "list", "data": [model]})

    def do_CONNECT(self) -> None:
        """Act as a peer's HTTPS_PROXY: log the requested host, and respond with 403."""
        self.responder.log_event("refused", host=self.path)
        self.send_json({"error": "no network"}, 403)

    def do_POST(self) -> None:
        raw_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        arrived_at = time.monotonic()
        event_generators = {"/v1/chat/completions": iter_chat_events, "/v1/responses": iter_responses_events}
        if self.path not in event_generators:
            self.responder.log_event("other", path=self.path)
            return self.send_json({"error": "not found"}, 404)
        body = json.loads(raw_body)
        kind, tag = self.responder.choose_directive(body)
        response_id = f"r{next(self.responder.request_ids):03}"
        tools = body.get("tools") or []
        self.responder.log_event(
            "request",
            t=arrived_at,
            id=response_id,
            kind=kind,
            tag=tag,
            bytes=len(raw_body),
            tools=len(tools),
            tool_bytes=len(json.dumps(tools, separators=(",", ":"))),
        )
        (self.responder.output_directory / f"{response_id}-{kind}.json").write_bytes(raw_body)

        calls = self.responder.spawn_calls if kind == "SPAWN" else []
        if kind in ("LONG", "CHILD"):
            tokens = generate_markdown_tokens(tag)
        else:
            tokens = {"SHORT": ["Hello", " " + format_marker(tag, "end")], "SPAWN": []}.get(kind, ["Noted"])
        if not body.get("stream"):
            message = {"role": "assistant", "content": "".join(tokens)}
            return self.send_json(
                {
                    "id": response_id,
                    "object": "chat.completion",
                    "created": int(time.time()),
                    "model": "mock",
                    "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                    "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
                }
            )
        try:
            self.send_sse(
                event_generators[self.path](
                    response_id, self.throttle_tokens(tokens), calls, (len(raw_body) // 4, len(tokens))
                )
            )
            self.responder.log_event("done", id=response_id, kind=kind, tag=tag)
        except ConnectionError:
            self.responder.log_event("aborted", id=response_id, kind=kind, tag=tag)
            self.close_connection = True
        return None

    def throttle_tokens(self, tokens: list[str]):
        started_at = time.monotonic()
        for index, token in enumerate(tokens):
            time.sleep(max(0, started_at + index / TOKENS_PER_SECOND - time.monotonic()))
            if token.startswith(" mk"):
                self.responder.log_event("marker", text=token.strip())
            yield token

    def send_json(self, value: dict, status: int = 200) -> None:
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_sse(self, events) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            if isinstance(event, str):
                text = f"data: {event}\n\n"
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                text = f"{name}data: {json.dumps(event)}\n\n"
            data = text.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


class MockHttpServer(ThreadingHTTPServer):
    request_queue_size = 64  # the default of 5 would stall a burst of sub-agents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--out", type=Path, required=True, help="directory for the log and requests")
    parser.add_argument("--spawn-calls", type=json.loads, default=[], help="[{name, arguments}]")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    MockRequestHandler.responder = MockResponder(args.out, args.spawn_calls)
    MockHttpServer(("127.0.0.1", args.port), MockRequestHandler).serve_forever()


if __name__ == "__main__":
    main()
