"""An agent's daily limits, and what a call may spend under them."""

from operator import attrgetter
from typing import NamedTuple

from ..config.agent import AgentConfig
from ..protocol.events import TokenUsage


class DailyLimit(NamedTuple):
    """A daily limit from the config, with today's spending and the expected cost of the next call."""

    config_key: str
    amount: float
    allowance: float  # `amount`, or more if the owner has raised it for today
    spent: float
    expected: float

    @property
    def is_usd(self) -> bool:
        """Whether the unit is dollars. Otherwise it is tokens of unknown price."""
        return self.config_key.endswith("_usd")

    @property
    def blocks_agent(self) -> bool:
        """Whether the limit applies to every session. Otherwise it applies only to guests' sessions."""
        return self.config_key.startswith("limits.")

    @property
    def is_reached(self) -> bool:
        return self.spent >= self.allowance or self.spent + self.expected > self.allowance

    def can_reserve(self, reserved: TokenUsage, requested: TokenUsage) -> bool:
        """Return whether a call may reserve `requested`, while running calls have `reserved` the given sum.

        A call that would be the only one always may, so a generous reservation cannot block it forever.
        """
        reserved_amount = _get_amount(reserved, self.config_key)
        requested_amount = _get_amount(requested, self.config_key)
        if not (reserved_amount and requested_amount):
            return True
        return self.spent + reserved_amount + requested_amount <= self.allowance

    def __str__(self) -> str:
        format_amount = ("${:.2f}" if self.is_usd else "{:,.0f}").format
        unit = "" if self.is_usd else " tokens of unknown price"
        next_call = f", the next call needs about {format_amount(self.expected)}"
        return (
            f"{format_amount(self.spent)}{unit} spent today{next_call if self.spent < self.amount else ''}, "
            f"and {self.config_key} is {format_amount(self.amount)}"
        )


def list_daily_limits(
    config: AgentConfig,
    spent_by_section: dict[str, TokenUsage],
    allowances: dict[str, float],
    expected: TokenUsage,
) -> list[DailyLimit]:
    """List the limits of each config section in `spent_by_section`, for a call that will use `expected`."""
    return [
        DailyLimit(
            config_key,
            amount := attrgetter(config_key)(config),
            max(amount, allowances.get(config_key, 0)),
            _get_amount(spent, config_key),
            _get_amount(expected, config_key),
        )
        for section, spent in spent_by_section.items()
        for config_key in (f"{section}.daily_usd", f"{section}.daily_tokens")
    ]


def _get_amount(usage: TokenUsage, config_key: str) -> float:
    return usage.priced_usd if config_key.endswith("_usd") else usage.unpriced_tokens
