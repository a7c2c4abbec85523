"""Classification and formatting of the errors from a model request."""

import json
import os
import re
from contextlib import suppress
from typing import Literal, NamedTuple

from ..protocol.events import TokenUsage
from .conversation import ModelError, ModelPrompt, ModelReply
from .registry import ModelTarget

FailureKind = Literal[
    "key",
    "quota",
    "limit",
    "busy",
    "overloaded",
    "unreachable",
    "stalled",
    "cut",
    "overflow",
    "unknown",
    "refused",
    "filtered",
]

_SUMMARY_BY_KIND: dict[FailureKind, str] = {
    "key": "refused the key",
    "quota": "says the account is out of credit",
    "limit": "is rate limiting",
    "busy": "failed",
    "overloaded": "is unavailable",
    "unreachable": "cannot be reached",
    "stalled": "timed out",
    "cut": "returned an incomplete reply",
    "overflow": "says the conversation is too long",
    "unknown": "has no such model",
    "refused": "refused the request",
    "filtered": "stopped the reply",
}
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|request_too_large"
    r"|too many (input )?tokens(?!, please wait| per)|prompt token count of \d+ exceeds"
    r"|exceeds the maximum number of tokens|maximum prompt length|maximum allowed input length"
    r"|input length.{0,40}(exceed|should be)|exceeded model token limit|reduce the length of the messages",
    re.IGNORECASE,
)
_INVALID_KEY_PATTERN = re.compile(
    r"api key (is )?(not valid|invalid)|(invalid|incorrect) (x-)?api[ _-]key", re.IGNORECASE
)


class ProviderError(ModelError):
    """The failure of one attempt. `detail` is the server's error message."""

    usage: TokenUsage | None = None  # set if the server had started its response, and so bills the attempt

    def __init__(
        self, provider_name: str, kind: FailureKind, detail: str, retry_after_seconds: float | None = None
    ) -> None:
        self.kind, self.retry_after_seconds = kind, retry_after_seconds
        self.summary = f"{provider_name} {_SUMMARY_BY_KIND[kind]}"
        self.detail = detail
        super().__init__(f"{self.summary}: {detail}." if detail else f"{self.summary}.")


def classify_failure(status_code: int | None, detail: str) -> FailureKind:
    """Classify a server error by `status_code` and `detail`. A mid-stream error has no status code."""
    if status_code == 429:
        # No wait helps a request that alone exceeds the account's tokens per minute.
        return "overflow" if re.search(r"request too large", detail, re.IGNORECASE) else "limit"
    if status_code in (502, 503, 504, 529) and not _CONTEXT_OVERFLOW_PATTERN.search(detail):
        return "overloaded"
    if status_code == 413 or _CONTEXT_OVERFLOW_PATTERN.search(detail):
        return "overflow"
    if status_code is None:
        return "cut"
    if status_code == 401 or _INVALID_KEY_PATTERN.search(detail):
        return "key"
    if status_code == 402:
        return "quota"
    if status_code == 404 and re.search(r"\bmodel\b", detail, re.IGNORECASE):
        return "unknown"
    return "busy" if status_code in (408, 409) or status_code >= 500 else "refused"


def is_thinking_replay_error(error: ProviderError) -> bool:
    """Return True if the provider rejected its own earlier thinking, as it may after a key change."""
    error_pattern = r"signature|encrypted.content|thinking.? blocks?|item .{0,80}not found"
    return error.kind == "refused" and bool(re.search(error_pattern, error.detail, re.IGNORECASE))


class UnsupportedCapability(NamedTuple):
    """A capability that a server can reject, and the pattern that matches the rejection."""

    setting_name: str
    label: str
    error_pattern: str


_THINKING_CAPABILITY = UnsupportedCapability(
    "supports_thinking",
    "thinking level",
    r"reasoning.?effort|support.{0,20}(think|reason|effort)|thinking is not supported",
)
_IMAGE_CAPABILITY = UnsupportedCapability(
    "supports_images",
    "images",
    # These reject images in general. "Unsupported image" and "invalid image_url" reject only one.
    r"(unknown|unexpected) (variant|type).{0,5}image_url|image_url.? is only supported|multimodal"
    r"|(not|n't|that) support (for )?(image|vision)s?\b(?! (format|type|size))"
    r"|(images|image (input|content)s?|vision) (is |are )?(not |un)(supported|enabled)",
)


def find_unsupported_capability(
    error: ProviderError, target: ModelTarget, prompt: ModelPrompt
) -> UnsupportedCapability | None:
    """Return the capability that the request used and that `error` reports as unsupported, if any."""
    has_images = any(not isinstance(message, ModelReply) and message.images for message in prompt.messages)
    for capability, is_applicable in (
        (_THINKING_CAPABILITY, error.kind == "refused"),
        (_IMAGE_CAPABILITY, has_images),
    ):
        was_sent = is_applicable and getattr(target.settings, capability.setting_name)
        if was_sent and re.search(capability.error_pattern, error.detail, re.IGNORECASE):
            return capability
    return None


def format_error_detail(body: object, *secrets: str | None) -> str:
    """Format the error response `body` as one short line, redacting `secrets`, which some servers echo."""
    text = _extract_error_message(body)
    for secret in secrets:
        text = text.replace(secret, "[key]") if secret and len(secret) > 3 else text
    line = " ".join(re.sub(r"<[^<>]*>", " ", text[:2000]).split()).rstrip(".")
    return (line if len(line) <= 300 else f"{line[:300]}…").encode(errors="replace").decode()


def _extract_error_message(body: object) -> str:
    """Return the innermost message of `body`. OpenRouter puts the upstream error in `metadata.raw`."""
    prefix = ""
    while isinstance(body, dict | list) and body:
        if isinstance(body, list):
            body = body[0]
        elif isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):
            prefix, body = f"{metadata.get('provider_name') or body.get('message')}: ", metadata["raw"]
            with suppress(ValueError, TypeError, RecursionError):
                body = json.loads(body)
        else:
            body = body.get("error") or body.get("message") or body.get("detail") or str(body)
    return f"{prefix}{body or ''}"


def describe_root_cause(error: BaseException) -> str:
    """Return the OS-level cause of the connection `error`, which the libraries' own messages omit."""
    while (
        cause := error.exceptions[0]
        if isinstance(error, BaseExceptionGroup)
        else error.__cause__ or error.__context__
    ):
        error = cause
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    if "proxy" in type(error).__name__.lower():
        return f"the proxy failed ({str(error)[:100]})"
    return getattr(error, "strerror", None) or "no connection"
