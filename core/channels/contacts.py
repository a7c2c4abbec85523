"""The `contacts` table of `gateway.db`: the admission status of each sender on each account."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import astuple

from ..clock import WallClock
from ..config.editor import edit_toml_file, resolve_key_spelling
from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError, UsageError
from ..event_bus import EventBus
from ..protocol.channel_ids import SenderId, get_chat_kind
from ..protocol.channels import DEFAULT_ACCOUNT, AdmissionStatus, ContactInfo
from ..routing.session_target import get_owner_ids
from ..storage.database import Database
from .account_store import AccountStore

MAX_PENDING_REQUESTS = 200

_INSERT_CONTACT_SQL = "INSERT OR IGNORE INTO contacts VALUES (?, ?, ?, ?, ?, ?)"


class ContactStore:
    """Stores who may send messages to each account. Only the owner is admitted by default."""

    def __init__(
        self,
        db: Database,
        accounts: AccountStore,
        config_store: ConfigStore,
        config_file: Path,
        clock: WallClock,
        event_bus: EventBus,
    ) -> None:
        self._db = db
        self._accounts = accounts
        self._config_store = config_store
        self._config_file = config_file
        self._clock = clock
        self._event_bus = event_bus

    async def list_contacts(self, status: AdmissionStatus | None = None) -> list[ContactInfo]:
        """Return the contacts with `status`, or all contacts if it is None, in insertion order."""
        rows = await self._db.fetch_all(
            "SELECT * FROM contacts WHERE standing = coalesce(?, standing) ORDER BY rowid", status
        )
        return [ContactInfo(*row) for row in rows]

    async def import_contacts(self, contacts: Iterable[ContactInfo]) -> None:
        """Insert `contacts`. A sender that is already stored for an account keeps its status."""
        await self._db.execute_many(_INSERT_CONTACT_SQL, map(astuple, contacts))

    async def is_owner(self, sender: SenderId, account: str) -> bool:
        """Return whether `sender` is an owner in the config, or the self chat of a linked device."""
        if str(sender) in get_owner_ids(self._config_store.config):
            return True
        return await self._accounts.is_self_chat(sender, account)

    async def load_admission_status(self, sender: SenderId, account: str) -> AdmissionStatus | None:
        """Return the status of `sender` on `account`, or None if it is unknown. An owner is admitted."""
        if await self.is_owner(sender, account):
            return "admitted"
        row = await self._db.fetch_one(
            "SELECT standing FROM contacts WHERE sender = ? AND account = ?", str(sender), account
        )
        return row[0] if row else None

    async def record_access_request(self, sender: SenderId, account: str, display_name: str) -> None:
        """Store an access request from `sender`, and evict the oldest beyond `MAX_PENDING_REQUESTS`."""
        async with self._db.begin_transaction():
            await self._db.execute(
                _INSERT_CONTACT_SQL,
                str(sender),
                account,
                get_chat_kind(sender),
                display_name,
                "waiting",
                self._clock.get_time(),
            )
            await self._db.execute(
                f"""DELETE FROM contacts WHERE rowid IN (
                    SELECT rowid FROM contacts WHERE standing = 'waiting'
                    ORDER BY rowid DESC LIMIT -1 OFFSET {MAX_PENDING_REQUESTS}
                )"""
            )
        await self.update_requests_banner()

    async def set_admission_status(
        self, sender: SenderId, account: str | None, status: AdmissionStatus
    ) -> ContactInfo:
        """Set the status of `sender` on `account`, which defaults to the account that `sender` contacted."""
        account = account or await self._resolve_account(sender)
        if await self.is_owner(sender, account):
            raise MuntinError(f"{sender} is you, by `owner` in muntin.toml or as a linked device's own chat.")
        (row,) = await self._db.fetch_all(
            """INSERT INTO contacts VALUES (?, ?, ?, '', ?, ?)
            ON CONFLICT DO UPDATE SET standing = excluded.standing, since = excluded.since RETURNING *""",
            str(sender),
            account,
            get_chat_kind(sender),
            status,
            self._clock.get_time(),
        )
        await self.update_requests_banner()
        return ContactInfo(*row)

    async def add_owner(self, sender: SenderId) -> ContactInfo:
        """Add `sender` to `owner` in the config, and delete its contact rows.

        The config is then the only record, so removing the entry also revokes admission.
        """
        if get_chat_kind(sender) == "group":
            raise UsageError(f"{sender} is a group, and only a person can be the owner.")
        owner_ids = self._config_store.reload_config().owner
        if str(sender) not in owner_ids:
            with edit_toml_file(self._config_file, MuntinConfig) as document:
                document[resolve_key_spelling(document, "owner")] = [*owner_ids, str(sender)]
            self._config_store.reload_config()
        await self._db.execute("DELETE FROM contacts WHERE sender = ?", str(sender))
        await self.update_requests_banner()
        return ContactInfo(str(sender), DEFAULT_ACCOUNT, "direct", "", "admitted", self._clock.get_time())

    async def delete_account_contacts(self, channel: str, account: str) -> None:
        await self._db.execute(
            "DELETE FROM contacts WHERE sender GLOB ? AND account = ?", f"{channel}:*", account
        )
        await self.update_requests_banner()

    async def update_requests_banner(self) -> None:
        """Show the number of pending access requests in a banner, or remove it if there are none."""
        pending_count = len(await self.list_contacts("waiting"))
        subject = "1 stranger waits" if pending_count == 1 else f"{pending_count} strangers wait"
        banner_text = f"{subject} to be admitted: /requests" if pending_count else ""
        self._event_bus.set_banner("requests", banner_text)

    async def _resolve_account(self, sender: SenderId) -> str:
        """Return the account that `sender` contacted, else the channel's only account."""
        account_rows = await self._db.fetch_all("SELECT account FROM contacts WHERE sender = ?", str(sender))
        channel_config = self._config_store.config.channels.get(sender.channel)
        accounts = (
            [account for (account,) in account_rows]
            or (channel_config and channel_config.accounts)
            or [DEFAULT_ACCOUNT]
        )
        if len(accounts) > 1:
            raise UsageError(f"Specify an account of {sender.channel}: {', '.join(accounts)}.")
        return str(accounts[0])
