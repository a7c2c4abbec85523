"""A chat completions model that tolerates the stream variations of OpenAI-compatible servers."""

from collections.abc import AsyncIterator

from openai.types.chat import ChatCompletionChunk
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse


class _CompatibleStreamedResponse(OpenAIStreamedResponse):
    """A streamed response that tolerates the deviations of OpenAI-compatible servers."""

    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        """Yield the chunks with their tool calls renumbered.

        Some servers give every call the index 0 or no index, and some repeat a call's id and name in every
        delta. A call therefore starts at a new index, or at a name that has a new id or has neither an id nor
        an index.
        """
        # Maps the server's index to the renumbered index and the call id.
        calls_by_server_index: dict[int | None, tuple[int, str | None]] = {}
        call_count = 0
        async for chunk in super().validate_chunks():
            delta = chunk.choices[0].delta if chunk.choices else None
            for call_delta in (delta and delta.tool_calls) or ():
                has_name = bool(call_delta.function and call_delta.function.name)
                current_call = calls_by_server_index.get(call_delta.index)
                if current_call is None or (
                    has_name
                    and (call_delta.id != current_call[1] if call_delta.id else call_delta.index is None)
                ):
                    current_call = calls_by_server_index[call_delta.index] = call_count, call_delta.id
                    call_count += 1
                elif call_delta.function:
                    call_delta.function.name = call_delta.id = None
                call_delta.index = current_call[0]
            yield chunk


class CompatibleChatModel(OpenAIChatModel):
    """An `OpenAIChatModel` that renumbers streamed tool calls."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _CompatibleStreamedResponse
