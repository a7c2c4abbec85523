"""The slash-command registry, and the entry point for the owner's input."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from copy import replace
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..boxes.box import Box
from ..config.loader import format_suggestion
from ..errors import MuntinError, UsageError
from ..protocol.events import ReplyAddress, UserMessageEvent
from ..protocol.sessions import MAX_MESSAGE_CHARS, SendResult
from ..protocol.slash import SLASH_ALIASES, parse_slash_command
from ..sessions.session import Session
from .file_mentions import load_message_files
from .image_paths import load_message_images
from .owner_shell import OwnerShell, parse_shell_command
from .skill_commands import load_session_skills


class CommandContext(NamedTuple):
    """One invocation of a slash command. `address` is the chat that sent it, or None for the terminal."""

    session: Session
    argument: str
    address: ReplyAddress | None


# From a project, a command's name and its argument to the message of an MCP server's prompt.
type PromptLookup = Callable[[str | None, str, str], Awaitable[UserMessageEvent | None]]
# A handler returns its output, the session that the client should switch to, or a message for the model.
type CommandHandler = Callable[[CommandContext], Awaitable[str | Session | UserMessageEvent]]


class CommandRegistry:
    """One agent's slash commands. A name without a handler is looked up among the skills of `box`."""

    def __init__(self, box: Box, find_prompt_message: PromptLookup, shell: OwnerShell) -> None:
        self._shell = shell
        self._box, self._find_prompt_message = box, find_prompt_message
        self._handlers: dict[str, CommandHandler] = {}
        self._message_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by session key

    def register_command(self, name: str, handler: CommandHandler) -> None:
        """Make `handler` run `/name`. Its help text is in `protocol.slash.SLASH_COMMANDS`."""
        self._handlers[name] = handler

    def has_command(self, name: str) -> bool:
        return SLASH_ALIASES.get(name, name) in self._handlers

    async def handle_owner_input(
        self,
        session: Session,
        text: str,
        address: ReplyAddress | None = None,
        *,
        client_images: Mapping[str, bytes] = frozendict(),
    ) -> SendResult:
        """Run `text` as a slash or `!` command, or enqueue it in `session` as a skill or a message.

        `text` must come from the owner: input from any other sender is never a command.
        """
        if not text.strip():
            raise UsageError("The message is empty.")
        if len(text) > MAX_MESSAGE_CHARS:
            raise MuntinError(
                f"The message has {len(text):,} characters, and the limit is {MAX_MESSAGE_CHARS:,}."
            )
        cursor = await session.event_log.read_cursor()
        input_text = text

        async def enqueue_message(message: UserMessageEvent) -> SendResult:
            if message.text != input_text:
                message = replace(message, command=input_text)
            return SendResult(session.key, cursor, await session.enqueue_message(message, address))

        if address is None and (shell_command := parse_shell_command(text)):
            self._shell.start_command(session, shell_command)
            return SendResult(session.key, cursor, command=shell_command)
        if parsed_command := parse_slash_command(text):
            name, argument = parsed_command
            if handler := self._handlers.get(SLASH_ALIASES.get(name, name)):
                result = await handler(CommandContext(session, argument, address))
                if isinstance(result, Session):
                    return SendResult(result.key, await result.event_log.read_cursor(), output=result.key)
                if isinstance(result, UserMessageEvent):
                    return await enqueue_message(result)
                return SendResult(session.key, cursor, output=result)
            if prompt_message := await self._find_prompt_message(session.spec.project, name, argument):
                return await enqueue_message(prompt_message)
            text = self._build_skill_message(session, name, argument)
        root = Path(session.spec.project or self._box.workspace)
        # Attachments load in threads, and a later message must not overtake this one meanwhile.
        async with self._message_locks.setdefault(session.key, asyncio.Lock()):
            images = await load_message_images(session, root, input_text, client_images)
            files = await load_message_files(self._box, session, input_text)
            return await enqueue_message(UserMessageEvent(text, images=images, files=files))

    def _build_skill_message(self, session: Session, name: str, argument: str) -> str:
        catalog = load_session_skills(self._box, session.spec.project)
        if not (skill := catalog.find_invocable_skill(name)):
            skill_names = [skill.name for skill in catalog.skills if skill.is_user_invocable]
            known_commands = [f"/{known_name}" for known_name in [*self._handlers, *skill_names]]
            raise UsageError(f"There is no command /{name}. {format_suggestion(f'/{name}', known_commands)}")
        instructions = skill.format_instructions(argument)
        return f"/{name} {argument}\n\nFollow this skill ({skill.path}):\n\n{instructions}"
