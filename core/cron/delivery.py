"""Delivery of a run's result. The text enters the recipient's session unchanged and starts no turn.

This module owns the `deliveries` table of `box.db`.
"""

import msgspec
from msgspec.structs import replace

from ..channels.contacts import ContactStore
from ..channels.outbox import ChannelOutbox
from ..channels.recipients import OWNER_RECIPIENT_NAME, RecipientResolver
from ..errors import MuntinError
from ..protocol.events import DeliveryEvent
from ..sessions.manager import SessionManager
from ..storage.database import Database, StorageError
from ..storage.retry import retry_on_storage_error
from ..storage.serialization import to_json
from ..tasks import BackgroundTasks
from .job import NO_DELIVERY_TARGET, CronJob, JobCreator
from .permissions import find_revoked_sender


class CronDeliveryService:
    """Delivers results and alerts. A text that cannot be delivered goes to the main session instead.

    A text is delivered exactly once if it is submitted in the transaction that records the run's outcome.
    """

    def __init__(
        self,
        agent_id: str,
        db: Database,
        sessions: SessionManager,
        outbox: ChannelOutbox,
        recipients: RecipientResolver,
        contacts: ContactStore,
        tasks: BackgroundTasks,
    ) -> None:
        self._agent_id = agent_id
        self._db = db
        self._sessions = sessions
        self._outbox = outbox
        self._recipients = recipients
        self._contacts = contacts
        self._tasks = tasks

    def start_pending_deliveries(self) -> None:
        """Send the stored deliveries from a background task."""
        if not self._tasks.is_closing:
            self._tasks.start_task(retry_on_storage_error(self._db, self._send_pending_deliveries))

    async def deliver_run_result(self, job: CronJob, delivery: DeliveryEvent) -> None:
        """Send `delivery` to `job.deliver`, which defaults to the job's creator or the main session."""
        if recipient_name := job.channel_recipient:
            await self._enqueue_delivery(recipient_name, delivery)
        elif job.creator and not job.deliver:
            await self._deliver_to_creator(job.creator, delivery)
        elif job.deliver != NO_DELIVERY_TARGET:
            await self.deliver_to_main_session(delivery)

    async def deliver_to_main_session(self, delivery: DeliveryEvent) -> None:
        main_session = await self._sessions.open_main_session()
        await main_session.enqueue_message(delivery)

    async def send_owner_alert(self, alert: DeliveryEvent) -> None:
        """Send `alert` to the owner's chat on a channel, or to the main session if there is none.

        A channel is preferred because the owner may not attach a client for days.
        """
        await self._enqueue_delivery(OWNER_RECIPIENT_NAME, alert)

    async def _deliver_to_creator(self, creator: JobCreator, delivery: DeliveryEvent) -> None:
        if revoked_sender := await find_revoked_sender(self._contacts, creator):
            await self._report_undelivered(delivery, f"{revoked_sender} is no longer admitted.")
        elif session := await self._sessions.find_session(creator.session):
            await session.enqueue_message(delivery, creator.address)
            await self._outbox.enqueue_message(creator.address, delivery.text)
        else:
            await self._report_undelivered(delivery, f"The session {creator.session} has been removed.")

    async def _enqueue_delivery(self, recipient_name: str, delivery: DeliveryEvent) -> None:
        """Store `delivery` until the commit, since `recipient_name` cannot be resolved in a transaction."""
        await self._db.execute(
            "INSERT INTO deliveries (recipient, event) VALUES (?, ?)", recipient_name, to_json(delivery)
        )
        self._db.on_commit(self.start_pending_deliveries)

    async def _send_pending_deliveries(self) -> None:
        """Move each stored delivery to the outbox. Concurrent calls do not deliver a row twice."""
        rows = await self._db.fetch_all("SELECT id, recipient, event FROM deliveries ORDER BY id")
        for delivery_id, recipient_name, event_json in rows:
            delivery = msgspec.json.decode(event_json, type=DeliveryEvent)
            recipient, failure_reason = None, ""
            try:
                recipient = await self._recipients.resolve_recipient(self._agent_id, recipient_name)
            except StorageError:
                raise
            except MuntinError as error:
                failure_reason = str(error)
            async with self._db.begin_transaction():
                if not await self._db.fetch_one(
                    "DELETE FROM deliveries WHERE id = ? RETURNING 1", delivery_id
                ):
                    continue
                if recipient:
                    await self._outbox.enqueue_delivery(recipient, delivery)
                else:
                    await self._report_undelivered(delivery, failure_reason)

    async def _report_undelivered(self, delivery: DeliveryEvent, failure_reason: str) -> None:
        """Send `delivery` to the main session. A run's reply is prefixed with `failure_reason`."""
        if delivery.outcome == "ok" or delivery.session:
            text = f"This was not delivered. {failure_reason}\n\n{delivery.text}"
            delivery = replace(delivery, text=text, outcome="failed")
        await self.deliver_to_main_session(delivery)
