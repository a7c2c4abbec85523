"""The gateway's current config, and one agent's view of it."""

from collections.abc import Callable
from pathlib import Path

from ..errors import MuntinError
from .agent import AgentConfig
from .loader import ReloadingConfigFile
from .schema import MuntinConfig


class ConfigStore:
    """Holds the last valid `muntin.toml`. Only `reload_config` accesses the file.

    Entry points call `reload_config`: each request, inbound message, cron slot, turn, model step, tool call
    and proxy connection. An edit therefore takes effect even where the file cannot be watched.
    """

    def __init__(self, path: Path) -> None:
        self._file = ReloadingConfigFile(path, MuntinConfig, keep_copy=True)
        self._config: MuntinConfig | None = None
        self._agent_configs: dict[str, AgentConfig] = {}
        self._change_listeners: list[Callable[[MuntinConfig], None]] = []
        self._error_listeners: list[Callable[[str | None], None]] = []

    @property
    def config(self) -> MuntinConfig:
        """The last valid config. Raises `MuntinError` if there is none, since defaults may be unsafe."""
        if self._config is None:
            raise MuntinError(self.error or f"{self._file.path} has not been loaded.")
        return self._config

    @property
    def error(self) -> str | None:
        """The reason why the file was invalid at the last reload, or None if it was valid."""
        return self._file.error

    def get_agent_config(self, agent_id: str) -> AgentConfig:
        """Return the config of `agent_id`, or its last config if the file no longer names that agent."""
        return self._agent_configs[agent_id]

    def on_change(self, listener: Callable[[MuntinConfig], None]) -> None:
        """Call `listener` with each new valid config, from within `reload_config`."""
        self._change_listeners.append(listener)

    def on_error_change(self, listener: Callable[[str | None], None]) -> None:
        """Call `listener` with the new value of `error` whenever it changes."""
        self._error_listeners.append(listener)

    def reload_config(self) -> MuntinConfig:
        """Parse the file if its `stat` has changed, notify the listeners, and return `config`.

        An invalid file sets `error` and keeps the last valid config. Raise `MuntinError` if there is none.
        """
        previous_error = self.error
        try:
            config = self._file.get_config()
        finally:
            if self.error != previous_error:
                for error_listener in self._error_listeners:
                    error_listener(self.error)
        if config is not self._config:
            self._config = config
            self._agent_configs |= config.resolved_agents
            for change_listener in self._change_listeners:
                change_listener(config)
        return config


class AgentConfigView:
    """Gives one agent's services that agent's config, and no other part of the file."""

    def __init__(self, store: ConfigStore, agent_id: str) -> None:
        self._store = store
        self.agent_id = agent_id

    @property
    def config(self) -> AgentConfig:
        """The agent's config at the last reload, or its last config if the agent was removed."""
        return self._store.get_agent_config(self.agent_id)

    def reload_config(self) -> AgentConfig:
        """Reload the file if it has changed, and return `config`."""
        self._store.reload_config()
        return self.config
