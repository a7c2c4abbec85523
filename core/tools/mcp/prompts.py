"""A server's prompts, which the owner invokes as `/server__prompt ARGUMENTS`."""

import re
import shlex

from mcp import types

from ...config.loader import format_suggestion
from ...config.tools import MCP_SEPARATOR
from ...errors import MuntinError, UsageError
from ...protocol.events import UserMessageEvent
from ...protocol.sessions import MAX_MESSAGE_CHARS
from ...protocol.slash import SlashCommand
from .client import fetch_all_pages
from .content import convert_blocks
from .tool import McpToolServer

MAX_HELP_CHARS = 200


async def fetch_prompts(server: McpToolServer) -> dict[str, types.Prompt]:
    """Return the current prompts of `server` by command name."""
    pages = await server.send_request(
        lambda client, _: fetch_all_pages(client.list_prompts, client.server_capabilities.prompts)
    )
    return {
        re.sub(r"[^\w-]", "_", f"{server.name}{MCP_SEPARATOR}{prompt.name}").lower(): prompt
        for page in pages
        for prompt in page.prompts
    }


async def fetch_prompt_message(server: McpToolServer, command_name: str, argument: str) -> UserMessageEvent:
    """Return the message for `/command_name argument`. It is untrusted, because the server wrote it."""
    await server.ensure_ready()
    prompts = await fetch_prompts(server)
    if not (prompt := prompts.get(command_name)):
        suggestion = format_suggestion(f"/{command_name}", [f"/{name}" for name in prompts])
        raise UsageError(f"The MCP server {server.name} has no prompt /{command_name}. {suggestion}")
    values = _parse_arguments(command_name, prompt.arguments or [], argument)
    result = await server.send_request(lambda client, _: client.get_prompt(prompt.name, values))
    texts, images = convert_blocks(message.content for message in result.messages)
    paragraphs = [
        text if message.role == "user" else f"[{message.role}] {text}"
        for message, text in zip(result.messages, texts, strict=True)
    ]
    text = server.mask_secrets("\n\n".join([f"/{command_name} {argument}".strip(), *paragraphs]))
    if len(text) > MAX_MESSAGE_CHARS:
        raise MuntinError(f"The prompt has {len(text):,} characters, and the limit is {MAX_MESSAGE_CHARS:,}.")
    return UserMessageEvent(text, images=tuple(images), untrusted=True)


def build_prompt_command(server: McpToolServer, command_name: str, prompt: types.Prompt) -> SlashCommand:
    help_text = " ".join(server.mask_secrets(prompt.description or f"A prompt of {server.name}").split())
    return SlashCommand(command_name, _format_parameters(prompt.arguments or []), help_text[:MAX_HELP_CHARS])


def format_prompt_usage(command_name: str, parameters: list[types.PromptArgument]) -> str:
    return f"/{command_name} {_format_parameters(parameters)}".strip()


def _format_parameters(parameters: list[types.PromptArgument]) -> str:
    return " ".join(item.name if item.required else f"[{item.name}]" for item in parameters)


def _parse_arguments(command_name: str, parameters: list[types.PromptArgument], text: str) -> dict[str, str]:
    """Assign the words of `text` to `parameters`, by position or as name=value. A sole one takes all text."""
    names = [parameter.name for parameter in parameters]
    usage_error = UsageError(f"Usage: {format_prompt_usage(command_name, parameters)}")
    try:
        words = [text] if text and len(names) == 1 else shlex.split(text)
    except ValueError:
        raise usage_error from None
    values, positional_arguments = {}, []
    for word in words:
        name, separator, value = word.partition("=")
        if separator and name in names:
            values[name] = value
        else:
            positional_arguments.append(word)
    remaining_names = [name for name in names if name not in values]
    values.update(zip(remaining_names, positional_arguments, strict=False))
    if len(positional_arguments) > len(remaining_names) or any(
        parameter.required and parameter.name not in values for parameter in parameters
    ):
        raise usage_error
    return values
