"""The schema of an agent's `models.toml`, the built-in providers, and model name resolution."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from ..config.agent import merge_sections
from ..config.loader import ConfigSection, Seconds, format_suggestion, normalize_key, parse_toml
from ..errors import MuntinError
from ..paths import HomePaths, read_user_file
from ..protocol.events import ThinkingLevel
from ..protocol.models import SECRET_PROVIDER
from .headers import validate_headers

ApiFormat = Literal["openai-chat", "openai-responses", "anthropic", "google"]
LOCAL_PROVIDER = "local"  # The provider whose server muntin manages.
# Without a limit, OpenRouter requires enough credit for the model's longest possible reply.
OPENROUTER_MAX_OUTPUT_TOKENS = 32_000


def parse_provider_name(raw_name: str) -> str:
    name = raw_name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name) or name == SECRET_PROVIDER:
        raise ValueError(
            f"{raw_name[:80]!r} is not a valid provider name. Use up to 64 letters, digits, - and _."
        )
    return name


def parse_server_url(raw_url: str) -> str:
    """Validate `raw_url` and return it as a base URL, without any trailing endpoint path."""
    try:
        url = urlsplit(raw_url.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[^\s\0-\x1f]+", raw_url.strip()):
        raise ValueError("not a valid server URL. Use a URL such as http://127.0.0.1:8080/v1.")
    if url.username or url.password or url.query:
        raise ValueError("a server URL takes no password and no ?query. Add a key with: muntin auth add")
    path = re.sub(r"/(chat/completions|responses|messages|models)$", "", url.path.rstrip("/"))
    return f"{url.scheme}://{url.netloc}{path}"


class ModelCapabilities(ConfigSection):
    """Settings that apply to all models of a provider, or to one model."""

    context_window: int | None = Field(None, ge=256, description="In tokens. Else the published one, if any.")
    max_output_tokens: int | None = Field(None, ge=1, description="The longest reply to ask for.")
    supports_thinking: bool = Field(True, description="Whether to send the thinking level.")
    unsupported_thinking_levels: tuple[ThinkingLevel, ...] = Field(
        (), description="Levels that it rejects. The nearest other one is sent."
    )
    supports_thinking_summary: bool = Field(True, description="Whether to ask for a summary of its thinking.")
    max_tokens_parameter: Literal["max_tokens", "max_completion_tokens"] | None = Field(
        None, description="The openai-chat name for max_output_tokens. Else chosen by the model's name."
    )
    supports_images: bool = Field(True, description="Whether to send images.")
    input_usd: float | None = Field(None, ge=0, description="Dollars for a million tokens read.")
    output_usd: float | None = Field(None, ge=0, description="Dollars for a million tokens written.")
    stall_timeout: Seconds = Field(300, gt=0, description="How long a stream may be silent.")

    @model_validator(mode="after")
    def _validate_price_pair(self) -> Self:
        if (self.input_usd is None) != (self.output_usd is None):
            raise ValueError("give both input_usd and output_usd, or neither.")
        return self


class ProviderConfig(ModelCapabilities):
    api: ApiFormat = Field("openai-chat", description="The wire format.")
    base_url: Annotated[str, AfterValidator(parse_server_url)] = Field(
        "", description="The server's address."
    )
    auth: Literal["key", "none"] = Field("key", description="With key, the agent needs one for it.")
    headers: Annotated[dict[str, str], AfterValidator(validate_headers)] = Field(
        {}, description="Sent with every request. ${NAME} is the agent's secret NAME."
    )

    def __hash__(self) -> int:
        """Hash a subset of the fields, since `headers` is not hashable."""
        return hash((self.api, self.base_url, self.max_output_tokens))

    @property
    def unversioned_url(self) -> str:
        """The base URL without its API version suffix."""
        return re.sub(r"/v1(beta)?$", "", self.base_url)


BUILT_IN_PROVIDERS = {
    "anthropic": ProviderConfig.model_construct(api="anthropic", base_url="https://api.anthropic.com"),
    "openai": ProviderConfig.model_construct(api="openai-responses", base_url="https://api.openai.com/v1"),
    "google": ProviderConfig.model_construct(
        api="google", base_url="https://generativelanguage.googleapis.com"
    ),
    "openrouter": ProviderConfig.model_construct(base_url="https://openrouter.ai/api/v1"),
    "deepseek": ProviderConfig.model_construct(base_url="https://api.deepseek.com"),
    "ollama": ProviderConfig.model_construct(base_url="http://127.0.0.1:11434/v1", auth="none"),
    "llamacpp": ProviderConfig.model_construct(base_url="http://127.0.0.1:8080/v1", auth="none"),
    LOCAL_PROVIDER: ProviderConfig.model_construct(
        base_url="http://localhost/v1",
        auth="none",
        context_window=16_384,
        supports_thinking=False,
        supports_images=False,
        input_usd=0,
        output_usd=0,
        stall_timeout=1800,
    ),
}
_BUILT_IN_MODELS = {
    "local/smollm2-360m": ModelCapabilities.model_construct(context_window=8192, max_output_tokens=512)
}
SUGGESTED_MODELS = {
    "anthropic": "claude-sonnet-5-6",
    "openai": "gpt-6.2-sol",
    "google": "gemini-3.8-flash",
    "openrouter": "anthropic/claude-sonnet-5.6",
    "deepseek": "deepseek-flash",
}
BUILT_IN_ALIASES = {
    "sonnet": "anthropic/claude-sonnet-5-6",
    "opus": "anthropic/claude-opus-5-6",
    "haiku": "anthropic/claude-haiku-5-5",
}


@dataclass(frozen=True, slots=True)
class ModelTarget:
    """One model on one server. In `settings`, the model's capabilities override the provider's."""

    provider: str
    model: str
    settings: ProviderConfig

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def is_openrouter(self) -> bool:
        return self.provider == "openrouter" or self.settings.base_url.startswith("https://openrouter.ai/")

    @property
    def output_token_limit(self) -> int | None:
        """The limit on the reply's length to send, or None for the server's default."""
        default_limit = OPENROUTER_MAX_OUTPUT_TOKENS if self.is_openrouter else None
        return self.settings.max_output_tokens or default_limit

    @property
    def uses_max_completion_tokens(self) -> bool:
        """True if the chat completions API of this target takes that name instead of `max_tokens`."""
        if self.settings.max_tokens_parameter:
            return self.settings.max_tokens_parameter == "max_completion_tokens"
        is_openai_model = re.match(r"(gpt-\d|o\d\b)", self.model.rpartition("/")[2], re.IGNORECASE)
        is_custom_server = self.provider not in BUILT_IN_PROVIDERS and not self.is_openrouter
        return self.provider == "openai" or bool(is_openai_model and is_custom_server)

    def with_capabilities(self, **capabilities: object) -> ModelTarget:
        return ModelTarget(self.provider, self.model, self.settings.model_copy(update=capabilities))


class ModelRegistryConfig(ConfigSection):
    providers: dict[Annotated[str, AfterValidator(parse_provider_name)], ProviderConfig] = Field(
        {}, description="Servers to add, and changes to the built-in ones."
    )
    models: dict[str, ModelCapabilities] = Field(
        {}, description="By provider/model, what differs from its provider."
    )
    aliases: dict[Annotated[str, AfterValidator(str.lower)], str] = Field({}, description="Short names.")

    @cached_property
    def all_providers(self) -> dict[str, ProviderConfig]:
        configured_providers = self.providers.items()
        return BUILT_IN_PROVIDERS | {
            name: merge_sections(BUILT_IN_PROVIDERS[name], overrides)
            if name in BUILT_IN_PROVIDERS
            else overrides
            for name, overrides in configured_providers
        }

    def resolve_provider_name(self, raw_name: str) -> str:
        if (name := raw_name.strip().lower()) not in self.all_providers:
            raise MuntinError(
                f"There is no provider {raw_name.strip()[:80]}. {format_suggestion(name, self.all_providers)}"
            )
        return name

    def resolve_target(self, raw_name: str) -> ModelTarget:
        """Resolve `raw_name`, an alias or provider/model, without checking that the server has the model."""
        provider_name, model_name = self._split_model_name(raw_name)
        settings = self.all_providers[provider_name]
        for name, capabilities in (*_BUILT_IN_MODELS.items(), *self.models.items()):
            if self._split_model_name(name) == (provider_name, model_name):
                settings = settings.model_copy(update=capabilities.model_dump(exclude_unset=True))
        return ModelTarget(provider_name, model_name, settings)

    def _split_model_name(self, raw_name: str) -> tuple[str, str]:
        aliases, name = BUILT_IN_ALIASES | self.aliases, raw_name.strip()
        while name.lower() in aliases:
            name = aliases.pop(name.lower())
        provider_name, separator, model_name = name.partition("/")
        if not separator:
            hint = format_suggestion(name[:80], BUILT_IN_ALIASES | self.aliases)
            raise MuntinError(f"There is no model alias {name[:80]!r}. {hint} Or write provider/model.")
        if not re.fullmatch(r"\S{1,200}", model_name.strip()) or not model_name.isprintable():
            raise MuntinError(f"{name[:80]!r} is not a valid model name. Write provider/model.")
        return self.resolve_provider_name(provider_name), model_name.strip()

    @field_validator("providers", mode="before")
    @classmethod
    def _reject_keys_and_duplicates(cls, providers: Any) -> Any:
        tables = providers if isinstance(providers, dict) else {}
        if len({parse_provider_name(raw_name) for raw_name in tables}) < len(tables):
            raise ValueError("two provider names differ only in letter case. Remove one.")
        for name, table in tables.items():
            if isinstance(table, dict) and {"apikey", "key", "token"} & set(map(normalize_key, table)):
                raise ValueError(f"a key does not go in this file. Remove it and run: muntin auth add {name}")
        return providers

    @model_validator(mode="after")
    def _validate_model_names(self) -> Self:
        for name, provider in self.all_providers.items():
            if not provider.base_url:
                raise ValueError(f"providers.{name}: base_url is missing.")
        names_by_config_key = {f"aliases.{alias}": alias for alias in self.aliases} | {
            f"models.{model_name}": model_name for model_name in self.models
        }
        for config_key, name in names_by_config_key.items():
            try:
                self._split_model_name(name)
            except MuntinError as error:
                raise ValueError(f"{config_key}: {error}") from None
        return self


def get_registry_path(home: HomePaths, agent_id: str) -> Path:
    return home.agents_directory / agent_id / "state" / "models.toml"


def read_registry(home: HomePaths, agent_id: str) -> ModelRegistryConfig:
    """Parse the current `models.toml` of `agent_id`, without opening or creating its box."""
    registry_path = get_registry_path(home, agent_id)
    return parse_toml(registry_path, read_user_file(registry_path), ModelRegistryConfig)
