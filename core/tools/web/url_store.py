"""The URLs that `web_fetch` may request without a host confirm, and the `found_urls` table."""

import re
from collections.abc import Iterable

from ...storage.database import Database
from ...storage.event_store import EventStore
from ...storage.session_store import LINEAGE_CTE, SessionStore


class PreapprovedUrlStore:
    """Recognizes the URLs that the model did not compose, which therefore cannot exfiltrate data."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._session_store = SessionStore(db)
        self._event_store = EventStore(db)

    async def record_search_urls(self, session_key: str, urls: Iterable[str]) -> None:
        rows = [(session_key, url) for url in urls]
        await self._db.execute_many("INSERT OR IGNORE INTO found_urls VALUES (?, ?)", rows)

    async def is_preapproved_url(self, session_key: str, url: str) -> bool:
        """Return True if a search returned exactly `url`, or the owner typed it.

        Both `session_key` and its ancestors count.
        """
        search_result_query = (
            f"{LINEAGE_CTE} SELECT 1 FROM found_urls WHERE session IN (SELECT key FROM lineage) AND url = ?2"
        )
        if await self._db.fetch_one(search_result_query, session_key, url):
            return True
        lineage_keys = await self._session_store.list_lineage_keys(session_key)
        owner_texts = await self._event_store.list_trusted_owner_texts(lineage_keys, url)
        exact_url_pattern = re.compile(
            rf"(?<![a-zA-Z0-9/=+.-]){re.escape(url)}[.,;:!?)\]'*]*(?![^\s<>\"`，。])"
        )
        return "://" in url and any(exact_url_pattern.search(text) for text in owner_texts)
