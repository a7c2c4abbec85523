"""Derivation of a chat's spec from the config, the model catalog and the workspace."""

from ..boxes.box import Box
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..event_bus import EventBus
from ..models.catalog import ModelCatalog
from ..models.conversation import ResolvedModel
from ..policy.session_spec import SessionSpec, resolve_spec
from .prompt import build_system_prompt
from .session import Session


class ChatSpecResolver:
    """Computes the specs of one agent's chats."""

    def __init__(
        self,
        box: Box,
        config: AgentConfigView,
        model_catalog: ModelCatalog,
        event_bus: EventBus,
    ) -> None:
        self._box = box
        self._config_view = config
        self._model_catalog = model_catalog
        self._event_bus = event_bus

    def resolve_permissions(self, session: Session) -> SessionSpec:
        """Return the spec that the last loaded config gives `session`, without overrides or prompt."""
        return resolve_spec(
            self._config_view.config,
            session.info,
            chat_guest=session.metadata.guest,
            turn_guest=session.inbox.guest_id,
        )

    def refresh_spec(self, session: Session, *, preserve_permissions: bool) -> None:
        """Reload the config, then update the spec of `session` and the model fields of its info.

        With `preserve_permissions`, only the model settings and the system prompt change.
        """
        config, metadata = self._config_view.reload_config(), session.metadata
        model = self._resolve_model(metadata.model or config.model)
        spec = session.spec if preserve_permissions else self.resolve_permissions(session)
        session.spec = spec.model_copy(
            update={
                "model": model.name,
                "fallbacks": () if metadata.model else config.fallbacks,
                "thinking": metadata.thinking or config.thinking,
                "system_prompt": build_system_prompt(
                    self._box, session.info.kind, spec, session.saved_notes, session.metadata.subdirectory
                ),
            }
        )
        session.update_transient_info(
            model=model.name,
            thinking=model.get_effective_thinking_level(session.spec.thinking),
            context_window=model.context_window,
        )

    def _resolve_model(self, model_name: str | None) -> ResolvedModel:
        """Resolve `model_name`, or the default model, and update the banner for errors in `models.toml`."""
        model_name = model_name or self._model_catalog.get_default_model()
        try:
            model = self._model_catalog.resolve_model(model_name)
        except MuntinError:  # the turn that calls the model reports the error
            model = ResolvedModel(model_name, None, supports_images=True, supports_thinking=True)
        registry_error = self._model_catalog.load_registry_error()
        self._event_bus.set_banner(f"models:{self._box.id}", registry_error or "", "error")
        return model
