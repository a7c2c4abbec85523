"""All SQL on the `usage` table, with one row for each model call, and on `allowances`."""

from copy import replace
from datetime import date, datetime
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec.structs import astuple

from ..protocol.events import TokenUsage
from ..protocol.views import SessionInfo
from ..storage.database import Database


def format_day(timestamp: float, zone: ZoneInfo | None) -> str:
    """Return the ISO date of `timestamp` in `zone`, or if that is None, in the host's zone."""
    return datetime.fromtimestamp(timestamp, zone).date().isoformat()


def compute_start_day(day_count: int, now: float, zone: ZoneInfo | None) -> str:
    """Return the ISO date of the first of the last `day_count` days, including the day of `now`."""
    return date.fromordinal(
        max(1, datetime.fromtimestamp(now, zone).toordinal() - max(day_count, 1) + 1)
    ).isoformat()


class UsageStore:
    """Records one box's token usage, and the amounts to which the owner has raised a day's limits."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def insert_usage(
        self, day: str, session_info: SessionInfo, model_name: str, usage: TokenUsage
    ) -> None:
        await self._db.execute(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            day,
            session_info.key,
            session_info.job,
            session_info.guest,
            model_name,
            *astuple(usage),
        )

    async def query_totals(
        self, group_by: Literal["agent", "session", "job", "day", "guest"], since: str = ""
    ) -> list[tuple[str, TokenUsage]]:
        """Sum the usage on and after the day `since` by `group_by`. Groups are in order of first use."""
        column = "''" if group_by == "agent" else group_by
        rows = await self._db.fetch_all(
            f"""SELECT {column} AS name, sum(input), sum(output), sum(cache_read), sum(cache_write),
                sum(reasoning), sum(priced_usd), sum(unpriced_tokens), max(estimated)
            FROM usage WHERE day >= ? AND name IS NOT NULL GROUP BY name ORDER BY min(rowid)""",
            since,
        )
        return [
            (str(name), replace(TokenUsage(*sums), estimated=bool(is_estimated)))
            for name, *sums, is_estimated in rows
        ]

    async def load_last_output_tokens(self, day: str) -> dict[str, int]:
        """Return the output token count of each model's last call on `day`."""
        rows = await self._db.fetch_all(
            "SELECT model, output, max(rowid) FROM usage WHERE day = ? GROUP BY model", day
        )
        return {model_name: output_tokens for model_name, output_tokens, _ in rows}

    async def save_allowance(self, day: str, config_key: str, amount: float) -> None:
        """Raise the daily limit `config_key` to `amount`, for `day` only."""
        await self._db.execute("INSERT OR REPLACE INTO allowances VALUES (?, ?, ?)", day, config_key, amount)

    async def load_allowances(self, day: str) -> dict[str, float]:
        """Return the raised limits of `day`, by config key."""
        return dict(await self._db.fetch_all("SELECT name, amount FROM allowances WHERE day = ?", day))
