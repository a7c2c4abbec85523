"""Pure rules that map a server's rejection to the smallest change of settings that avoids it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..protocol.events import ThinkingLevel
from .failures import ProviderError
from .registry import ModelTarget

MIN_OUTPUT_TOKENS = 256

# For each level, the alternatives in order of preference.
_ALTERNATIVES_BY_LEVEL: dict[ThinkingLevel, tuple[ThinkingLevel, ...]] = {
    "off": ("minimal", "low", "medium", "high"),
    "minimal": ("low", "medium", "high"),
    "low": ("medium", "high"),
    "medium": ("high", "low"),
    "high": ("medium", "low"),
    "max": ("high", "medium", "low"),
}
# An error about replayed reasoning, such as `reasoning_content`, says nothing about the level.
_THINKING_PATTERN = re.compile(
    r"reasoning(?!.(content|details|item))|effort|thinking.?(level|budget)"
    # The Responses API and Azure name only the value in the message.
    r"|(unsupported|invalid) value: .(none|minimal|low|medium|x?high|max)\b",
    re.IGNORECASE,
)
_TOKEN_PARAMETER_PATTERN = re.compile(
    r"^(?=.*max_completion_tokens).*(unsupported|not (supported|permitted)|unknown|unrecognized|instead)",
    re.IGNORECASE,
)
_REJECTED_VALUE_PATTERN = re.compile(
    r"\b(values?|one of|should be|mandatory|cannot be disabled|budget|none|minimal|low|medium|x?high|max)\b",
    re.IGNORECASE,
)
# These limits are below the published window: an account's tokens per minute, or one route's input length.
_INPUT_LIMIT_PATTERN = re.compile(
    r"(?:\(TPM\): Limit|maximum allowed input length of|endpoint's maximum context length is) (\d{4,9})\b"
)
_OUTPUT_PARAMETER_PATTERN = re.compile(
    r"max_?(completion_?|output_?|new_)?tokens|maximum tokens you requested", re.IGNORECASE
)
_OUTPUT_LIMIT_PATTERN = re.compile(
    r"(?:at most|less than or equal to|<=|\d >|\[1,|\(inclusive\) to|model limit of) `?(\d{1,9})`?"
    r"(?P<exclusive> \(exclusive\))?"
)
# These errors report that the input and the output limit together exceed the context window.
_SHARED_WINDOW_PATTERNS = (
    re.compile(r"context limit: (?P<input>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})"),
    re.compile(r"context length is (?P<window>\d{1,9}) tokens and your request has (?P<input>\d{1,9}) input"),
    re.compile(r"context length is (?P<window>\d{1,9}) tokens.*\((?P<input>\d{1,9}) in the messages, \d+ in"),
)
# With less room for the reply than this and than a quarter of the window, the session compacts instead.
_MIN_REMAINING_TOKENS = 8192


class SettingChange(NamedTuple):
    """A new `value` for the `ProviderConfig` field `name`. `notice` tells the owner what is lost."""

    name: str
    value: object
    notice: str = ""
    is_temporary: bool = False  # it applies only to the current request


def select_thinking_level(target: ModelTarget, requested_level: ThinkingLevel) -> ThinkingLevel | None:
    """Return the level nearest to `requested_level` that `target` accepts, or None to send no level."""
    candidates = (requested_level, *_ALTERNATIVES_BY_LEVEL[requested_level])
    usable_levels = (
        level for level in candidates if level not in target.settings.unsupported_thinking_levels
    )
    return next(usable_levels, None) if target.settings.supports_thinking else None


def find_setting_change(
    error: ProviderError, target: ModelTarget, requested_level: ThinkingLevel
) -> SettingChange | None:
    """Return a change to `target` that may avoid `error`. No sequence of changes repeats, so retries end."""
    return next(_iter_setting_changes(error, target, requested_level), None)


def find_input_limit(error: ProviderError) -> int | None:
    """Return the token limit that the overflow `error` states, if no table of windows could know it."""
    limit_match = _INPUT_LIMIT_PATTERN.search(error.detail) if error.kind == "overflow" else None
    return int(limit_match[1]) if limit_match else None


def _find_output_limit_change(detail: str, target: ModelTarget) -> SettingChange | None:
    """Return a lower `max_output_tokens` if the error `detail` says that the current one is too large."""
    window_match = next(filter(None, (pattern.search(detail) for pattern in _SHARED_WINDOW_PATTERNS)), None)
    if window_match:
        context_window = int(window_match["window"])
        token_count = context_window - int(window_match["input"])
        if token_count < min(_MIN_REMAINING_TOKENS, context_window // 4):
            return None
    elif not _OUTPUT_PARAMETER_PATTERN.search(detail):
        return None
    elif limit_match := _OUTPUT_LIMIT_PATTERN.search(detail):
        token_count = int(limit_match[1]) - bool(limit_match["exclusive"])
    elif re.search(r"tokens\W{0,2} is too (large|high)", detail):
        token_count = (target.output_token_limit or 0) // 2
    else:
        return None
    return _lower_output_limit(target, token_count, is_temporary=bool(window_match))


def _lower_output_limit(target: ModelTarget, token_count: int, *, is_temporary: bool) -> SettingChange | None:
    """Return the change to a limit of `token_count`, unless that is too small or lowers nothing."""
    if not MIN_OUTPUT_TOKENS <= token_count < (target.output_token_limit or token_count + 1):
        return None
    notice = f"a limit of {token_count:,} tokens on {'this' if is_temporary else 'each'} reply"
    return SettingChange("max_output_tokens", token_count, notice, is_temporary)


def _iter_setting_changes(
    error: ProviderError, target: ModelTarget, requested_level: ThinkingLevel
) -> Iterator[SettingChange]:
    settings, detail = target.settings, error.detail
    if error.kind == "quota" and (balance_match := re.search(r"can only afford (\d{1,9})", detail)):
        token_count = int(balance_match[1]) * 9 // 10
        if change := _lower_output_limit(target, token_count, is_temporary=True):
            yield change
    if error.kind in ("refused", "overflow") and (change := _find_output_limit_change(detail, target)):
        yield change
    if error.kind not in ("refused", "unknown"):
        return
    if settings.api == "openai-chat":
        if "api" not in settings.model_fields_set and re.search(r"v1/responses|Responses API", detail):
            yield SettingChange("api", "openai-responses")
        if settings.max_tokens_parameter is None and _TOKEN_PARAMETER_PATTERN.search(detail):
            was_sent = target.uses_max_completion_tokens
            yield SettingChange("max_tokens_parameter", "max_tokens" if was_sent else "max_completion_tokens")
    if settings.supports_thinking_summary and re.search(r"(?i)(reasoning|thinking).summar", detail):
        yield SettingChange("supports_thinking_summary", False, "no thinking summaries")
    sent_level = select_thinking_level(target, requested_level)
    if sent_level and _THINKING_PATTERN.search(detail) and _REJECTED_VALUE_PATTERN.search(detail):
        levels = (*settings.unsupported_thinking_levels, sent_level)
        next_level = select_thinking_level(
            target.with_capabilities(unsupported_thinking_levels=levels), requested_level
        )
        notice = f"thinking level {next_level}" if next_level else "no thinking level"
        yield SettingChange("unsupported_thinking_levels", levels, notice)
