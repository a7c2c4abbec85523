"""The replies of the scripted model. They depend on the real results of its tool calls."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..models.role_order import FILLER_REPLY_TEXT
from ..protocol.demo import BRIEFING_PROMPT, OPENING_PROMPT

AUDIT_TASK = "Find the TODO markers in shop/ and say which matter."
CLEANUP_TASK = "Clear the stale build folder out of the workspace."
_SUBAGENT_RESULT_PATTERN = re.compile(r'\[Sub-agent "(.*?)".*Status: \w+\. (.*)\]\n(.*)')

WORKSPACE_FILES = {
    "shop/cart.py": "def total(items):\n    # TODO: round once, at the end\n"
    "    return sum(round(item.price, 2) for item in items)\n",
    "shop/checkout.py": "def pay(card, amount):\n    # TODO: never charge twice on a retry\n"
    "    return card.charge(amount)\n",
    "shop/search.py": "def find(items, word):\n    # TODO: ignore letter case\n"
    "    return [item for item in items if word in item.name]\n",
    "build/shop-0.1.tar": "stale\n",
    "build/log.txt": "stale\n",
}


class DemoReply(NamedTuple):
    text: str
    calls: tuple[tuple[str, dict[str, str]], ...] = ()
    thinking: str = ""


def _build_opening_reply(tool_results: list[str]) -> DemoReply:
    if not tool_results:
        return DemoReply(
            "Those are separate jobs, so each gets a sub-agent.",
            (
                ("sessions_spawn", {"task": AUDIT_TASK, "label": "audit"}),
                ("sessions_spawn", {"task": CLEANUP_TASK, "label": "tidy"}),
            ),
            thinking="Neither job needs the other, and the owner should not have to wait.",
        )
    return DemoReply(
        "Both have started, each in its own pane. Meanwhile:\n\n"
        "- **Keep typing.** No pane and no confirm takes your keyboard.\n"
        "- Send `/think off`. It changes this chat, and the sub-agents keep their settings.\n"
        "- When **tidy** needs you, press `ctrl+x` `a`, then `y` to allow or `n` to deny.\n"
        "- Detach with `ctrl+x` `d`. Everything goes on, and you can come back.\n\n"
        "`ctrl+x` `?` lists the keys."
    )


def _build_audit_reply(tool_results: list[str]) -> DemoReply:
    if not tool_results:
        return DemoReply(
            "Searching changes nothing, so this runs in the container without asking.",
            (("exec", {"command": "grep -rn TODO shop"}),),
        )
    if "TODO:" not in tool_results[0]:
        return DemoReply(f"The search did not run:\n\n{_format_blockquote(tool_results[0])}")
    if len(tool_results) == 1:
        return DemoReply(
            "## Three markers\n\n| File | Marker | Matters |\n|---|---|---|\n"
            "| checkout.py | charges twice on a retry | **yes** |\n"
            "| cart.py | rounds each price | a little |\n| search.py | minds letter case | no |\n\n"
            "The first can cost a customer money, so I will read it before I judge.",
            (("read", {"path": "shop/checkout.py"}),),
        )
    return DemoReply(
        "One of three markers matters: `pay` charges twice if it is retried.\n\nGive each charge a key:\n\n"
        "```python\ndef pay(card, amount, order):\n"
        "    return card.charge(amount, idempotency_key=order.id)\n```"
    )


def _build_cleanup_reply(tool_results: list[str]) -> DemoReply:
    if not tool_results:
        return DemoReply("First I will see what is in it.", (("exec", {"command": "ls build"}),))
    if "log.txt" not in tool_results[0]:
        return DemoReply(f"I could not look:\n\n{_format_blockquote(tool_results[0])}")
    if len(tool_results) == 1:
        return DemoReply(
            "Both files are stale. Deleting changes things, so muntin will ask you first.",
            (("exec", {"command": "rm -rf build"}),),
        )
    if len(tool_results) == 2:
        return DemoReply("Let me check.", (("exec", {"command": "ls"}),))
    is_removed = "build" not in tool_results[2].split()
    return DemoReply(
        "The build folder is gone." if is_removed else "The build folder is still there, and I will leave it."
    )


def _build_briefing_reply(tool_results: list[str]) -> DemoReply:
    return DemoReply(
        "This is a **cron run**: a fresh session in a pane of its own, started by the clock.\n\n"
        "- Jobs fire whether or not you are attached.\n"
        "- Each due time gets one outcome in a ledger.\n"
        "- `ctrl+x` `c` lists them, and `muntin cron add` makes one."
    )


_REPLY_BUILDER_BY_PROMPT: dict[str, Callable[[list[str]], DemoReply]] = {
    OPENING_PROMPT: _build_opening_reply,
    AUDIT_TASK: _build_audit_reply,
    CLEANUP_TASK: _build_cleanup_reply,
    BRIEFING_PROMPT: _build_briefing_reply,
}


def build_next_reply(request: dict[str, Any]) -> DemoReply:
    """Return the scripted reply to the chat completions `request`."""
    user_messages: list[str] = []
    tool_results: list[str] = []
    for message in request["messages"]:
        if message["role"] == "tool":
            tool_results.append(str(message["content"]))
        elif message["role"] == "user":
            user_messages.append(str(message["content"]))
        elif not message.get("tool_calls") and message["content"] != FILLER_REPLY_TEXT:
            user_messages, tool_results = [], []
    for prompt, build_reply in _REPLY_BUILDER_BY_PROMPT.items():
        if any(prompt in text for text in user_messages):
            return build_reply(tool_results)
    if result_matches := [*_SUBAGENT_RESULT_PATTERN.finditer(text) for text in user_messages]:
        return DemoReply(
            "\n\n".join(
                result_match.expand(r"**\1** has finished (\2). \3") for result_match in result_matches
            )
        )
    thinking_level = request.get("reasoning_effort", "off")
    return DemoReply(
        f"I am only a script, so I cannot answer that. Your message came with thinking **{thinking_level}**. "
        "For a real model, leave the demo and run `muntin`."
    )


def _format_blockquote(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())
