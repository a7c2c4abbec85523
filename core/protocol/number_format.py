"""Format counts, costs and durations for the TUI, the CLI and the model."""

from .events import TokenUsage


def format_count(token_count: int) -> str:
    """Format `token_count` compactly: 950, 4.1k, 18k, 1.2M."""
    if token_count < 1000:
        return str(token_count)
    if token_count < 9950:
        return f"{token_count / 1000:.1f}k"
    return f"{token_count / 1000:.0f}k" if token_count < 999_500 else f"{token_count / 1e6:.1f}M"


def format_tokens(usage: TokenUsage) -> str:
    return f"{'~' if usage.estimated else ''}{format_count(usage.total_tokens)} tokens"


def format_cost(usage: TokenUsage) -> str:
    """Format the cost of `usage` in dollars. An unknown price is never shown as zero."""
    dollars = "<$0.01" if 0 < usage.priced_usd < 0.005 else f"${usage.priced_usd:.2f}"
    if usage.unpriced_tokens:
        return f"{dollars} + unknown" if usage.priced_usd else "cost unknown"
    return dollars


def format_duration(seconds: float) -> str:
    """Format `seconds` compactly: 0.1s, 12s, 3m05s, 2h10m."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{remaining_seconds:02}s" if minutes else f"{remaining_seconds}s"
