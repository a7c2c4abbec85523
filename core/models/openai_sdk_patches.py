"""Patches of the OpenAI SDK's internals. `test_library_patches.py` fails if an upgrade breaks one."""

from typing import Any

from openai import AsyncOpenAI


def skip_request_transform(client: AsyncOpenAI) -> None:
    """Make `client` send `messages` and `tools` in `extra_body`, which the SDK does not traverse.

    Both are already plain JSON. On a long history, the traversal takes twice as long as the rest of the
    request.
    """
    completions: Any = client.chat.completions
    original_create = completions.create

    def create_with_extra_body(**request: Any) -> Any:
        large_fields = {name: request.pop(name) for name in ("messages", "tools") if request.get(name)}
        request["extra_body"] = large_fields | (request.get("extra_body") or {})
        return original_create(messages=[], **request)

    completions.create = create_with_extra_body
