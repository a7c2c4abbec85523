"""Conversion of a server's content blocks to text and images."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterable
from contextlib import suppress

from mcp import types

from ...protocol.events import ImageAttachment
from ...sessions.prompt import truncate_middle
from ..base import ToolOutput

MAX_RESULT_CHARS = 100_000
MAX_IMAGE_COUNT = 8


def build_tool_output(result: types.CallToolResult, mask_secrets: Callable[[str], str]) -> ToolOutput:
    """Convert `result`. Every part of it is either in the output or named there as omitted."""
    texts, images = convert_blocks(result.content)
    structured_content = result.structured_content
    if structured_content is not None and not _is_duplicate_of_text(structured_content, texts):
        texts.append(json.dumps(structured_content, ensure_ascii=False))
    return ToolOutput(
        truncate_middle(mask_secrets("\n".join(texts)), MAX_RESULT_CHARS),
        failed=result.is_error,
        untrusted=True,
        images=tuple(images),
    )


def convert_blocks(blocks: Iterable[types.ContentBlock]) -> tuple[list[str], list[ImageAttachment]]:
    """Return one text for each of `blocks`, and the first `MAX_IMAGE_COUNT` images."""
    texts: list[str] = []
    images: list[ImageAttachment] = []

    def add_binary(media_type: str | None, encoded_data: str) -> str:
        if media_type and media_type.startswith("image/") and len(images) < MAX_IMAGE_COUNT:
            with suppress(ValueError):
                images.append(ImageAttachment(media_type, b64decode(encoded_data)))
                return f"[{media_type}]"
        return f"[{media_type or 'binary'} data omitted]"

    for block in blocks:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ResourceLink():
                texts.append(f"[{block.name}: {block.uri}]")
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                texts.append(text)
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                texts.append(f"{resource.uri} {add_binary(resource.mime_type, resource.blob)}")
            case types.ImageContent() | types.AudioContent():
                texts.append(add_binary(block.mime_type, block.data))
    return texts, images


def _is_duplicate_of_text(structured_content: object, texts: list[str]) -> bool:
    """Return True if one of `texts` is `structured_content`, or the value that an SDK wrapped in it."""
    for text in texts:
        value: object = text
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        if structured_content in (value, {"result": value}, {"result": text}):
            return True
    return False
