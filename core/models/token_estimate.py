"""Estimate token counts from text lengths, for use where a provider reports none."""

from .conversation import ConversationMessage, ModelPrompt, ModelReply

TOKENS_PER_IMAGE = 1500
_MIN_CONTEXT_WINDOW_TOKENS = 1000


def estimate_tokens(text: str) -> int:
    """Estimate the tokens in `text` from its UTF-8 size, since multibyte scripts also need more tokens."""
    return len(text.encode()) // 4 + 1


def estimate_message_tokens(message: ConversationMessage) -> int:
    if isinstance(message, ModelReply):
        reply = message.event
        return estimate_tokens(reply.text + reply.thinking + "".join(call.arguments for call in reply.calls))
    return estimate_tokens(message.text) + TOKENS_PER_IMAGE * len(message.images)


def estimate_prompt_tokens(prompt: ModelPrompt) -> int:
    tool_text = "".join(f"{tool.name}{tool.description}{tool.parameters}" for tool in prompt.tools)
    return estimate_tokens(prompt.system + tool_text) + sum(map(estimate_message_tokens, prompt.messages))


def was_prompt_truncated(prompt: ModelPrompt, input_token_count: int) -> bool:
    """Return True if `input_token_count` is below what the most efficient tokenizer needs for `prompt`."""
    texts = [
        prompt.system,
        *(
            message.event.text if isinstance(message, ModelReply) else message.text
            for message in prompt.messages
        ),
    ]
    if not _MIN_CONTEXT_WINDOW_TOKENS <= input_token_count < sum(map(len, texts)) / 6:
        return False
    # Runs of whitespace need few tokens, so each counts as one character.
    return input_token_count < sum(len(" ".join(text.split())) for text in texts) / 7
