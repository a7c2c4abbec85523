"""The `message` tool."""

from pydantic import Field, PrivateAttr

from ..errors import MuntinError
from ..policy.action import ToolAction
from ..protocol.events import DeliveryEvent
from ..tools.base import BaseTool, ToolArguments, ToolContext, ToolOutput
from .outbox import ChannelOutbox
from .recipients import RecipientResolver


class MessageArguments(ToolArguments):
    to: str = Field(max_length=300, description='"owner", a known person\'s name, or CHANNEL:ID')
    text: str = Field(min_length=1, max_length=40_000, pattern=r"\S")
    _planned_recipient: str = PrivateAttr("")  # as evaluated by the gate and shown in the confirm


class MessageTool(BaseTool[MessageArguments]):
    """Queues text for an admitted chat. It fails if `to` resolves differently after authorization."""

    name = "message"
    description = "Send text to an admitted person or group on a channel. Your reply here needs no tool."
    arguments_model = MessageArguments

    def __init__(self, agent_id: str, recipients: RecipientResolver, outbox: ChannelOutbox) -> None:
        self._agent_id = agent_id
        self._recipients = recipients
        self._outbox = outbox

    async def plan_action(self, context: ToolContext, arguments: MessageArguments) -> ToolAction:
        recipient = await self._recipients.resolve_recipient(self._agent_id, arguments.to)
        arguments._planned_recipient = str(recipient)
        subject = f"send a message to {recipient}"
        return ToolAction(subject, "elsewhere", details=arguments.text, risk="posting")

    async def run(self, context: ToolContext, arguments: MessageArguments) -> ToolOutput:
        recipient = await self._recipients.resolve_recipient(self._agent_id, arguments.to)
        if str(recipient) != arguments._planned_recipient:
            raise MuntinError(f"{arguments.to} is now {recipient}, so nothing was sent.")
        info = context.session.info
        delivery = DeliveryEvent(info.label, arguments.text, untrusted=info.untrusted)
        await self._outbox.enqueue_delivery(recipient, delivery)
        return ToolOutput(f"Queued for {recipient}.")
