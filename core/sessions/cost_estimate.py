"""The cost of a model call, estimated before it is made."""

from contextlib import suppress
from typing import NamedTuple

from ..errors import MuntinError
from ..models.catalog import ModelCatalog
from ..models.conversation import ModelPrompt, ModelReply
from ..models.token_estimate import estimate_message_tokens, estimate_prompt_tokens
from ..protocol.events import TokenUsage

DEFAULT_RESERVED_OUTPUT_TOKENS = 32_000


class CallEstimate(NamedTuple):
    """`expected` is a call's likely usage, and `maximum` is the amount to reserve while it runs."""

    input_tokens: int
    is_first_call: bool  # the provider has not yet counted any part of the context
    expected: TokenUsage
    maximum: TokenUsage


def estimate_input_tokens(prompt: ModelPrompt, context_tokens: int) -> int:
    """Estimate the size of `prompt`. `context_tokens` is the count at its last reply, or 0 if unknown."""
    new_token_count = 0
    for message in reversed(prompt.messages if context_tokens else ()):
        if isinstance(message, ModelReply):
            return context_tokens + new_token_count
        new_token_count += estimate_message_tokens(message)
    return estimate_prompt_tokens(prompt)


class CostEstimator:
    """Prices one agent's calls in advance, as uncached, and corrects for the error of its last estimate."""

    def __init__(self, model_catalog: ModelCatalog) -> None:
        self._model_catalog = model_catalog
        self._input_error_by_model: dict[str, int] = {}  # the underestimate for a context's first call
        self._output_tokens_by_model: dict[str, int] = {}  # of the last call

    def estimate_call(self, prompt: ModelPrompt, context_tokens: int) -> CallEstimate:
        """Estimate the usage of `prompt`. The maximum assumes a full-length reply from any of its models."""
        input_tokens = estimate_input_tokens(prompt, context_tokens)
        is_first_call = not context_tokens
        expected_input_tokens = input_tokens + is_first_call * self._input_error_by_model.get(prompt.model, 0)
        output_tokens = self._output_tokens_by_model.get(prompt.model, 0)
        maximum_usages = [
            self.price_tokens(name, expected_input_tokens, max(output_tokens, self._get_output_limit(name)))
            for name in (prompt.model, *prompt.fallbacks)
        ]
        return CallEstimate(
            input_tokens,
            is_first_call,
            self.price_tokens(prompt.model, expected_input_tokens, output_tokens),
            TokenUsage(
                priced_usd=max(usage.priced_usd for usage in maximum_usages),
                unpriced_tokens=max(usage.unpriced_tokens for usage in maximum_usages),
            ),
        )

    def record_actual_usage(self, model_name: str, estimate: CallEstimate, usage: TokenUsage) -> None:
        self._output_tokens_by_model[model_name] = usage.output
        if estimate.is_first_call:
            self._input_error_by_model[model_name] = max(0, usage.input - estimate.input_tokens)

    def reset_history(self, output_tokens_by_model: dict[str, int]) -> None:
        """Start from each model's last stored output count, so that a restart lowers no estimate of it."""
        self._input_error_by_model.clear()
        self._output_tokens_by_model = output_tokens_by_model

    def price_tokens(self, model_name: str, input_tokens: int, output_tokens: int) -> TokenUsage:
        return self._model_catalog.add_cost(
            model_name, TokenUsage(input_tokens, output_tokens, estimated=True)
        )

    def _get_output_limit(self, model_name: str) -> int:
        with suppress(MuntinError):  # the call reports the error
            if token_limit := self._model_catalog.resolve_target(model_name).settings.max_output_tokens:
                return token_limit
        return DEFAULT_RESERVED_OUTPUT_TOKENS
