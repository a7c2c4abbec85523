"""`/init`, which asks the model to write a project's instructions file."""

from ..errors import UsageError
from ..protocol.events import UserMessageEvent
from .registry import CommandContext

_INIT_INSTRUCTIONS = """\
Study this project, and write an AGENTS.md at its root for the coding agents that will work in it. Include:

- the exact commands that build, lint and test it, and the one that runs a single test;
- the architecture that is not obvious from any one file;
- the conventions that differ from the language's defaults.

Check each statement against the project's files, and keep the result under a page. Take over what applies \
from CLAUDE.md, .cursor/rules and .github/copilot-instructions.md. If AGENTS.md exists, improve it in place \
and keep what its authors wrote."""


async def handle_init(context: CommandContext) -> UserMessageEvent:
    if not context.session.info.project:
        raise UsageError("/init describes a project, and this session has none. Open one: /project DIR")
    return UserMessageEvent(f"/init {context.argument}".rstrip() + f"\n\n{_INIT_INSTRUCTIONS}")
