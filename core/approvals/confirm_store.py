"""The `confirms` table."""

import msgspec

from ..protocol.events import ConfirmResolvedEvent
from ..storage.database import Database
from ..storage.serialization import to_json
from .confirm_request import ConfirmRecord


class ConfirmStore:
    """Persists one box's confirms and their resolutions, so that both survive a restart."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def load_confirms(self) -> list[tuple[ConfirmRecord, ConfirmResolvedEvent | None]]:
        """Return every stored confirm with its resolution, which is None while it is pending."""
        return [
            (
                msgspec.json.decode(record_json, type=ConfirmRecord),
                resolution_json and msgspec.json.decode(resolution_json, type=ConfirmResolvedEvent),
            )
            for record_json, resolution_json in await self._db.fetch_all(
                "SELECT question, answer FROM confirms"
            )
        ]

    async def insert_confirm(self, record: ConfirmRecord) -> None:
        confirm = record.confirm
        await self._db.execute(
            "INSERT INTO confirms VALUES (?, ?, ?, NULL)", confirm.id, confirm.session, to_json(record)
        )

    async def save_resolution(self, confirm_id: str, resolution: ConfirmResolvedEvent) -> None:
        await self._db.execute("UPDATE confirms SET answer = ? WHERE id = ?", to_json(resolution), confirm_id)

    async def delete_confirms(self, confirm_ids: list[str]) -> None:
        await self._db.execute_many(
            "DELETE FROM confirms WHERE id = ?", [[confirm_id] for confirm_id in confirm_ids]
        )

    async def delete_tool_confirms(self, tool_name: str) -> None:
        await self._db.execute(
            "DELETE FROM confirms WHERE json_extract(question, '$.card.tool') = ?", tool_name
        )
