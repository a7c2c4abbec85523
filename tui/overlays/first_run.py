"""The first-run setup."""

import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

from ...core.errors import MuntinError
from ...core.protocol.models import (
    DOWNLOAD_BANNER_ID,
    HOSTED_PROVIDERS,
    ChooseModel,
    DetectedProviders,
    DetectProviders,
    EnableHostExecution,
    GetDownloadSize,
    ListModels,
    LocalModelInfo,
    ModelSource,
    find_key_env_names,
)
from ..client.connection import GatewayConnection
from ..controllers.notice_store import NoticeStore
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..controllers.view_store import ViewStore
from ..state.draft import TextDraft
from ..text.glyphs import GLYPHS
from .dialog import YesNoDialog
from .form import FormField, FormOverlay
from .picker import PickerAction, PickerOverlay, PickerRow

type SetupAction = Callable[[], object]

_INTRO_TEXT = "Choose where the model comes from."
_DOWNLOAD_IN_PROGRESS_TEXT = "A local model is on its way. Press Esc to wait for it, or choose another."
_API_KEY_TEXT = "It is kept in this agent's own box, and goes to its provider alone."
_IMPORT_PROMPT = (
    "This copies the agents, keys, chats and jobs in {}, and changes nothing there. "
    "Stop OpenClaw first: its Telegram and Slack bots connect to muntin at once."
)
_NO_PODMAN_PROMPT = (
    "Without Podman, the main chat's commands run on this machine with your rights, so they can read your "
    "files and other agents' keys. Changes still ask first. Sub-agents, jobs and guests get no tools that "
    "need Podman. Go on?"
)


class FirstRunOverlay(PickerOverlay[SetupAction]):
    """Lists the ways to configure a model, starting with the keys and servers that were detected."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        view_store: ViewStore,
        notices: NoticeStore,
        *,
        is_remote: bool,
        exit_to_command: Callable[[list[str]], None],
    ) -> None:
        super().__init__(
            overlay_stack,
            scheduler,
            "Welcome to muntin",
            [PickerAction("enter", "choose", lambda setup_action: setup_action())],
            description=_INTRO_TEXT,
        )
        self._connection = connection
        self._view_store = view_store
        self._notices = notices
        self._is_remote = is_remote
        self._exit_to_command = exit_to_command
        self._agent_id = view_store.view.get_session(0).agent
        self.start_task(self._detect_providers(), "Looking around…")

    async def _detect_providers(self) -> None:
        detection = await self._connection.send_request(DetectProviders(self._agent_id))
        self.description = (
            _DOWNLOAD_IN_PROGRESS_TEXT if DOWNLOAD_BANNER_ID in self._view_store.view.banners else _INTRO_TEXT
        )
        if detection.podman_hint:
            self.description += f" Tools need Podman, which is missing. {detection.podman_hint}"
        self.set_rows([*self._iter_detected_rows(detection), *self._iter_manual_rows(detection)])

    def _iter_detected_rows(self, detection: DetectedProviders) -> Iterator[PickerRow[SetupAction]]:
        make_row = partial(
            PickerRow[SetupAction], glyph=GLYPHS.ok, glyph_color_role="success", trailing_text="found"
        )
        for provider, variable_name in find_key_env_names(os.environ).items():
            source = ModelSource(provider, os.environ[variable_name].strip())
            description = f"copy ${variable_name} into this agent's box"
            yield make_row(
                partial(self._select_source, source),
                f"Use your {HOSTED_PROVIDERS[provider].label} key",
                description,
            )
        for server in detection.servers:
            yield make_row(
                partial(self._select_source, ModelSource(server.provider, url=server.url)),
                f"Use {server.label}",
                server.url,
            )
        if detection.openclaw and not self._is_remote:
            yield make_row(
                partial(self._confirm_import, detection.openclaw), "Import from OpenClaw", detection.openclaw
            )

    def _iter_manual_rows(self, detection: DetectedProviders) -> Iterator[PickerRow[SetupAction]]:
        make_row = partial(PickerRow[SetupAction], glyph=" ")
        for provider, hosted_provider in HOSTED_PROVIDERS.items():
            yield make_row(partial(self._prompt_api_key, provider), hosted_provider.label, "paste a key")
        yield make_row(self._prompt_server_url, "Another server", "the URL of one that speaks OpenAI's API")
        for model in detection.local_models:
            size_text = f"{model.megabytes:,} MB" if model.megabytes else "ready"
            yield make_row(
                partial(self._confirm_download, model), f"Local: {model.name}", model.about, size_text
            )
        yield make_row(self._prompt_model_file, "Local: a GGUF file", "one that you already have")
        if not self._is_remote:
            yield make_row(
                partial(self._exit_to_command, ["demo"]), "Watch the demo", "a tour that needs no key"
            )
        if detection.podman_hint:
            confirm_host_mode = partial(
                self._open_dialog, "use this machine", _NO_PODMAN_PROMPT, self._enable_host_execution
            )
            yield make_row(confirm_host_mode, "Do without Podman", "run commands on this machine")

    def _open_dialog(self, action_label: str, text: str, on_accept: Callable[[], Awaitable[None]]) -> None:
        self.overlay_stack.open_overlay(
            YesNoDialog(self.overlay_stack, self.scheduler, action_label, text, on_accept)
        )

    def _confirm_import(self, openclaw_directory: str) -> None:
        async def exit_to_import() -> None:
            self._exit_to_command(["import", "openclaw", openclaw_directory])

        self._open_dialog("import", _IMPORT_PROMPT.format(openclaw_directory), exit_to_import)

    def _select_source(self, source: ModelSource) -> None:
        self.start_task(self._open_model_picker(source), "Asking for its models…")

    def _prompt_api_key(self, provider: str) -> None:
        def submit_form(values: dict[str, str]) -> Awaitable[None]:
            return self._open_model_picker(ModelSource(provider, values["Key"] or None))

        fields = [FormField("Key", placeholder="paste it here", is_secret=True)]
        self.overlay_stack.open_overlay(
            FormOverlay(
                self.overlay_stack,
                self.scheduler,
                HOSTED_PROVIDERS[provider].label,
                fields,
                submit_form,
                description=_API_KEY_TEXT,
                submit_label="check it",
            )
        )

    def _prompt_server_url(self) -> None:
        def submit_form(values: dict[str, str]) -> Awaitable[None]:
            source = ModelSource(key=values["Key"] or None, url=values["URL"])
            return (
                self._select_model(source, values["Model"])
                if values["Model"]
                else self._open_model_picker(source)
            )

        fields = [
            FormField("URL", placeholder="such as http://127.0.0.1:8080/v1"),
            FormField("Key", placeholder="if it needs one", is_secret=True),
            FormField("Model", placeholder="leave empty to choose from a list"),
        ]
        self.overlay_stack.open_overlay(
            FormOverlay(
                self.overlay_stack,
                self.scheduler,
                "Another server",
                fields,
                submit_form,
                submit_label="check it",
            )
        )

    def _prompt_model_file(self) -> None:
        async def submit_form(values: dict[str, str]) -> None:
            model_path = values["File"].strip("'\"")  # a file manager may quote a copied path
            if not (self._is_remote or model_path.startswith("~")):
                model_path = str(Path(model_path).absolute())
            self._confirm_download(
                LocalModelInfo(
                    model_path,
                    "your own file",
                    await self._connection.send_request(GetDownloadSize(model_path)),
                )
            )

        fields = [FormField("File", placeholder="such as ~/models/mine.gguf")]
        self.overlay_stack.open_overlay(
            FormOverlay(
                self.overlay_stack, self.scheduler, "A GGUF file", fields, submit_form, submit_label="use it"
            )
        )

    def _confirm_download(self, model: LocalModelInfo) -> None:
        async def download_model() -> None:
            self.overlay_stack.close_all_overlays()  # a banner shows the progress
            self._notices.show_notice(f"Getting {model.name} ready…")
            await self._select_model(ModelSource("local"), model.name)

        size_text = (
            f"There are {model.megabytes:,} MB to download." if model.megabytes else "Nothing is downloaded."
        )
        self._open_dialog("use it", f"{model.name} is {model.about}.\n\n{size_text}", download_model)

    async def _enable_host_execution(self) -> None:
        await self._connection.send_request(EnableHostExecution(self._agent_id))
        self.filter_draft = TextDraft()
        await self._detect_providers()
        self.set_status("Commands will run on this machine. Now choose a model.")

    async def _open_model_picker(self, source: ModelSource) -> None:
        model_names = await self._connection.send_request(ListModels(source, self._agent_id))
        if not model_names:
            raise MuntinError(
                "The provider lists no models. Add one to it, or enter a model name under Another server."
            )
        select_action = PickerAction[str](
            "enter",
            "use",
            lambda model_name: picker.start_task(
                self._select_model(source, model_name), f"Trying {model_name}…"
            ),
        )
        picker: PickerOverlay[str] = PickerOverlay(
            self.overlay_stack, self.scheduler, "Choose a model", [select_action]
        )
        picker.set_rows([PickerRow(model_name, model_name) for model_name in model_names])
        if self.is_open:
            self.overlay_stack.open_overlay(picker)

    async def _select_model(self, source: ModelSource, model_name: str) -> None:
        selected_model = await self._connection.send_request(ChooseModel(source, model_name, self._agent_id))
        if self.is_open:
            self.overlay_stack.close_all_overlays()
        self._notices.show_notice(f"{selected_model} works, and is now this agent's model.")
