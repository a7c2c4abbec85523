"""The model picker."""

from collections.abc import Sequence

from ...core.errors import MuntinError
from ...core.protocol.models import ListModelNames, ListModels, ModelSource
from ...core.protocol.sessions import SendMessage
from ...core.protocol.views import SessionInfo
from ..client.connection import GatewayConnection
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..text.glyphs import GLYPHS
from .picker import PickerAction, PickerOverlay, PickerRow


class ModelPicker(PickerOverlay[str]):
    """Changes the model of `session_info`.

    It lists the configured models at once, and then those of the current model's provider. Filter text that
    matches no row is offered as a model name.
    """

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        session_info: SessionInfo,
    ) -> None:
        select_action = PickerAction[str](
            "enter",
            "use in this session",
            lambda name: self.start_task(self._select_model(name), "Switching…"),
        )
        super().__init__(overlay_stack, scheduler, "Model", [select_action])
        self._connection = connection
        self._session_info = session_info
        self.start_task(self._load_models())

    def filter_rows(self, rows: Sequence[PickerRow[str]]) -> Sequence[PickerRow[str]]:
        requested_name = self.filter_draft.text.strip()
        return super().filter_rows(rows) or (
            [PickerRow(requested_name, requested_name, "as typed")] if requested_name else []
        )

    async def _load_models(self) -> None:
        agent_id, provider = self._session_info.agent, self._session_info.model.partition("/")[0]
        names = await self._connection.send_request(ListModelNames(agent_id))
        self._show_models(names)
        if provider and provider != "local":
            try:
                provider_names = await self._connection.send_request(
                    ListModels(ModelSource(provider), agent_id)
                )
            except MuntinError as error:
                self.set_status(f"Only configured models are listed. {error}", "warning")
            else:
                self._show_models([*names, *(f"{provider}/{name}" for name in provider_names)])

    def _show_models(self, names: Sequence[str]) -> None:
        current_name = self._session_info.model
        rows = [
            PickerRow(current_name, current_name, trailing_text="current", glyph=GLYPHS.ok),
            PickerRow("default", "default", trailing_text="the model in muntin.toml", glyph=" "),
            *(PickerRow(name, name, glyph=" ") for name in dict.fromkeys(names) if name != current_name),
        ]
        self.set_rows([row for row in rows if row.value])

    async def _select_model(self, name: str) -> None:
        await self._connection.send_request(SendMessage(f"/model {name}", self._session_info.key))
        self.close()
