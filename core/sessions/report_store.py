"""All SQL on the `reports` table: sub-agent results that await delivery to a parent in another box."""

from typing import NamedTuple

import msgspec

from ..protocol.events import ReplyAddress, SubagentResultEvent
from ..storage.database import Database
from ..storage.serialization import to_json


class PendingReport(NamedTuple):
    """A sub-agent's result, and where to deliver it."""

    parent_key: str
    result: SubagentResultEvent
    address: ReplyAddress | None


def get_report_id(result: SubagentResultEvent) -> str:
    """Return the ID, unique for each run of a child, under which `result` is stored and deduplicated."""
    return result.child if result.run == 1 else f"{result.child}#{result.run}"


class ReportStore:
    """Holds results in the child's box, because one transaction cannot write to two boxes."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def insert_report(self, report: PendingReport) -> None:
        await self._db.execute(
            "INSERT INTO reports VALUES (?, ?, ?, ?)",
            get_report_id(report.result),
            report.parent_key,
            to_json(report.result),
            to_json(report.address),
        )

    async def list_reports(self) -> list[PendingReport]:
        rows = await self._db.fetch_all("SELECT parent, event, address FROM reports")
        return [
            PendingReport(
                parent_key,
                msgspec.json.decode(result_json, type=SubagentResultEvent),
                msgspec.json.decode(address_json, type=ReplyAddress | None),
            )
            for parent_key, result_json, address_json in rows
        ]

    async def delete_report(self, result: SubagentResultEvent) -> None:
        await self._db.execute("DELETE FROM reports WHERE child = ?", get_report_id(result))
