"""The wire format: one JSON frame per line. A client sends requests; the gateway, responses and pushes.

The gateway's first frame is `Hello`, whose fields never change.
"""

from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import Raw, Struct

from ..errors import MuntinError, UsageError
from . import VERSION
from .pushes import Push

PROTOCOL_VERSION = 2
MAX_REQUEST_BYTES = 16 << 20
MAX_FRAME_BYTES = 256 << 20


class GatewayRequest[R](Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An operation whose result has the type `R`. Its class name is its name on the wire."""


class Hello(Struct, frozen=True):
    """The handshake frame, which identifies the gateway's version and process."""

    protocol: int
    version: str
    pid: int


class RequestFrame(Struct, frozen=True):
    """A `GatewayRequest` on the wire. `operation` is its class name."""

    id: int
    operation: str
    arguments: Raw


class ResponseFrame(Struct, frozen=True, tag=True, omit_defaults=True):
    """The result of, or the error from, the request with the same `id`."""

    id: int
    result: Raw = Raw(b"null")
    error: str | None = None
    is_usage_error: bool = False
    warning: str | None = None  # reports an invalid config or box; the CLI prints it once, on stderr


_encoder = msgspec.json.Encoder()
_frame_decoder: msgspec.json.Decoder[ResponseFrame | Push] = msgspec.json.Decoder(ResponseFrame | Push)


def encode_frame(frame: object) -> bytes:
    return _encoder.encode(frame) + b"\n"


def encode_request(request_id: int, request: GatewayRequest[Any]) -> bytes:
    try:
        line = encode_frame(RequestFrame(request_id, type(request).__name__, Raw(_encoder.encode(request))))
    except UnicodeEncodeError:
        raise UsageError("The request contains text that is not valid UTF-8.") from None
    if len(line) > MAX_REQUEST_BYTES:
        raise MuntinError(
            f"The {type(request).__name__} request is too large: {len(line):,} bytes, "
            f"and the limit is {MAX_REQUEST_BYTES >> 20} MB."
        )
    return line


def decode_frame(line: bytes) -> ResponseFrame | Push:
    return _frame_decoder.decode(line)


def decode_hello(line: bytes) -> Hello:
    return msgspec.json.decode(line, type=Hello)


def check_version(hello: Hello) -> None:
    if (hello.protocol, hello.version) != (PROTOCOL_VERSION, VERSION):
        raise MuntinError(
            f"The running gateway is muntin {hello.version} (protocol {hello.protocol}), and this is "
            f"{VERSION} (protocol {PROTOCOL_VERSION}). Run: muntin gateway stop, then try again. "
            "Unfinished runs go on."
        )


def decode_result[R](request: GatewayRequest[R], response: ResponseFrame) -> R:
    """Decode the result of `request` from `response`, or raise the error that `response` contains."""
    if response.error is not None:
        raise (UsageError if response.is_usage_error else MuntinError)(response.error)
    result: R = _get_result_decoder(type(request)).decode(response.result)
    return result


@cache
def _get_result_decoder(request_type: Any) -> msgspec.json.Decoder[Any]:
    (result_type,) = get_args(request_type.__orig_bases__[0])
    return msgspec.json.Decoder(result_type)
