"""Request parsing and stream encoding for each wire format of the fake provider."""

import json
import re
from functools import cached_property
from typing import NamedTuple

FILLER_REPLY_TEXT = "(Tool results received.)"
# muntin starts each incoming message with this line, and joins consecutive messages with a blank line.
TIMESTAMP_LINE_PATTERN = re.compile(r"(?:\A|\n\n)\[[A-Z][a-z]+day \d{4}-\d\d-\d\d \d\d:\d\d [^]\n]+\]\n")


class WireToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: str


class WireMessage(NamedTuple):
    role: str  # user, assistant or tool
    text: str = ""
    thinking: str = ""
    calls: tuple[WireToolCall, ...] = ()
    tool_call_id: str | None = None  # for a tool result, its call's id
    image_count: int = 0


class RecordedRequest(dict):
    """The parsed body of one request, with properties that are the same in every wire format."""

    def __init__(self, path, headers, raw):
        super().__init__(json.loads(raw))
        self.path, self.headers, self.raw = path, headers, raw

    @property
    def model(self):
        return self["model"]

    @property
    def api_key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def text(self):
        """The whole body as text, for substring searches."""
        return json.dumps(self, ensure_ascii=False)

    @property
    def system_prompt(self):
        return find_wire_format(self.path).parse_system_prompt(self)

    @cached_property
    def wire_messages(self):
        """Every message except the system prompt, as sent."""
        return list(find_wire_format(self.path).parse_messages(self))

    @cached_property
    def messages(self):
        """`wire_messages` without timestamps or filler replies, and with joined user messages split again."""
        messages = []
        for message in self.wire_messages:
            if message.role == "user":
                *texts, last_text = [text for text in TIMESTAMP_LINE_PATTERN.split(message.text) if text] or [
                    ""
                ]
                messages += [*(WireMessage("user", text) for text in texts), message._replace(text=last_text)]
            elif message.text != FILLER_REPLY_TEXT:
                messages.append(message)
        return messages

    @property
    def tool_names(self):
        return [tool.get("function", tool)["name"] for tool in self.get("tools", ())]

    @property
    def last_user_text(self):
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def tool_results(self):
        """The text of each tool result, oldest first."""
        return [message.text for message in self.messages if message.role == "tool"]


def _filter_blocks(content, *block_types):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return [block for block in blocks if block["type"] in block_types]


def _extract_text(content):
    return "\n".join(block["text"] for block in _filter_blocks(content, "text"))


def _encode_sse_event(data, name=None):
    return f"{f'event: {name}{chr(10)}' if name else ''}data: {json.dumps(data)}\n\n".encode()


class OpenAiChatFormat:
    """Parses requests and encodes streams of OpenAI's chat completions API."""

    @staticmethod
    def parse_system_prompt(body):
        return "\n".join(
            _extract_text(message["content"])
            for message in body["messages"]
            if message["role"] in ("system", "developer")
        )

    @staticmethod
    def parse_messages(body):
        for message in body["messages"]:
            if message["role"] not in ("system", "developer"):
                yield WireMessage(
                    message["role"],
                    _extract_text(message.get("content")),
                    message.get("reasoning_content") or message.get("reasoning") or "",
                    tuple(
                        WireToolCall(call["id"], **call["function"]) for call in message.get("tool_calls", ())
                    ),
                    message.get("tool_call_id"),
                    len(_filter_blocks(message.get("content"), "image_url")),
                )

    @staticmethod
    def encode_stream(request, response, text_chunks):
        common_fields = {
            "id": "chatcmpl-1",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": request.model,
        }

        def encode_chunk(delta, finish_reason=None):
            return _encode_sse_event(
                common_fields | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
            )

        yield encode_chunk({"role": "assistant", "content": ""})
        if response.thinking:
            yield encode_chunk({"reasoning_content": response.thinking})
        for text_chunk in text_chunks:
            yield encode_chunk({"content": text_chunk})
        for index, (call_id, name, arguments) in enumerate(response.calls):
            call_header = {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": arguments[:5]},
            }
            yield encode_chunk({"tool_calls": [{"index": index} | call_header]})
            yield encode_chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]})
        yield encode_chunk({}, response.finish_reason or ("tool_calls" if response.calls else "stop"))
        if response.usage:
            usage = dict(zip(("prompt_tokens", "completion_tokens"), response.usage, strict=True))
            yield _encode_sse_event(
                common_fields | {"choices": [], "usage": usage | {"total_tokens": sum(response.usage)}}
            )
        yield b"data: [DONE]\n\n"


class AnthropicFormat:
    """Parses requests and encodes streams of Anthropic's messages API."""

    @staticmethod
    def parse_system_prompt(body):
        return _extract_text(body.get("system"))

    @staticmethod
    def parse_messages(body):
        for message in body["messages"]:
            content = message["content"]
            results = _filter_blocks(content, "tool_result")
            for result in results:
                image_count = len(_filter_blocks(result["content"], "image"))
                yield WireMessage(
                    "tool",
                    _extract_text(result["content"]),
                    tool_call_id=result["tool_use_id"],
                    image_count=image_count,
                )
            if not results or len(results) < len(content):
                thinking_blocks = _filter_blocks(content, "thinking")
                yield WireMessage(
                    message["role"],
                    _extract_text(content),
                    "".join(
                        thinking_block["thinking"] if thinking_block["signature"] == "signed" else "forged"
                        for thinking_block in thinking_blocks
                    ),
                    tuple(
                        WireToolCall(tool_use["id"], tool_use["name"], json.dumps(tool_use["input"]))
                        for tool_use in _filter_blocks(content, "tool_use")
                    ),
                    image_count=len(_filter_blocks(content, "image")),
                )

    @staticmethod
    def encode_stream(request, response, text_chunks):
        def encode_event(event_type, **fields):
            return _encode_sse_event({"type": event_type, **fields}, event_type)

        def encode_block(index, start_payload, deltas):
            yield encode_event("content_block_start", index=index, content_block=start_payload)
            for delta in deltas:
                yield encode_event("content_block_delta", index=index, delta=delta)
            yield encode_event("content_block_stop", index=index)

        input_tokens, output_tokens = response.usage or (0, 0)
        start_payload = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": [],
        }
        yield encode_event(
            "message_start",
            message=start_payload | {"usage": {"input_tokens": input_tokens, "output_tokens": 1}},
        )
        blocks = []
        if response.thinking:
            thinking_delta = {"type": "thinking_delta", "thinking": response.thinking}
            signature = {"type": "signature_delta", "signature": "signed"}
            blocks.append(
                ({"type": "thinking", "thinking": "", "signature": ""}, [thinking_delta, signature])
            )
        blocks.append(
            (
                {"type": "text", "text": ""},
                ({"type": "text_delta", "text": text_chunk} for text_chunk in text_chunks),
            )
        )
        for call_id, name, arguments in response.calls:
            delta = {"type": "input_json_delta", "partial_json": arguments}
            blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, [delta]))
        for index, (start_payload, deltas) in enumerate(blocks):
            yield from encode_block(index, start_payload, deltas)
        stop_delta = {"stop_reason": response.finish_reason or ("tool_use" if response.calls else "end_turn")}
        yield encode_event("message_delta", delta=stop_delta, usage={"output_tokens": output_tokens})
        yield encode_event("message_stop")


def find_wire_format(path):
    return {"/v1/chat/completions": OpenAiChatFormat, "/v1/messages": AnthropicFormat}.get(
        path.partition("?")[0]
    )
