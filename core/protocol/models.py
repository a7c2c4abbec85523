"""Requests about providers, API keys and initial model setup. No response contains a key."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from .events import FrozenStruct
from .wire import GatewayRequest


class HostedProvider(NamedTuple):
    """A built-in provider that requires an API key."""

    label: str
    env_names: tuple[str, ...]  # the conventional environment variables for its key


HOSTED_PROVIDERS = {
    "anthropic": HostedProvider("Anthropic", ("ANTHROPIC_API_KEY",)),
    "openai": HostedProvider("OpenAI", ("OPENAI_API_KEY",)),
    "google": HostedProvider("Google Gemini", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "openrouter": HostedProvider("OpenRouter", ("OPENROUTER_API_KEY",)),
    "deepseek": HostedProvider("DeepSeek", ("DEEPSEEK_API_KEY",)),
}


def find_key_env_names(env: Mapping[str, str]) -> dict[str, str]:
    """Map each provider to the variable in `env` that holds its API key, which a client offers to copy."""
    return {
        provider: env_name
        for provider, hosted_provider in HOSTED_PROVIDERS.items()
        for env_name in reversed(hosted_provider.env_names)
        if env.get(env_name, "").strip()
    }


SECRET_PROVIDER = "secret"  # the provider name of a secret that is not a model's API key


class CredentialProfile(FrozenStruct, frozen=True):
    """The metadata of a stored key, without its value."""

    agent: str
    provider: str
    name: str
    store: str  # "keyring" or "file"
    note: str = ""  # why an available keyring did not store it


class AddKey(GatewayRequest[CredentialProfile], frozen=True):
    """Store a key without contacting the provider. It replaces the key of the same `name`."""

    provider: str
    key: str
    name: str = "default"
    agent: str | None = None


class ListKeys(GatewayRequest[list[CredentialProfile]], frozen=True):
    agent: str | None = None


class RemoveKey(GatewayRequest[list[CredentialProfile]], frozen=True):
    """Remove a provider's key `name`, or all its keys if `name` is None."""

    provider: str
    name: str | None = None
    agent: str | None = None


class ListModelNames(GatewayRequest[list[str]], frozen=True):
    """List aliases and model names for `/model` completion, without contacting a provider."""

    agent: str | None = None


class ResolveModel(GatewayRequest[str], frozen=True):
    """Resolve an alias or a model name to provider/model."""

    name: str
    agent: str | None = None


class DetectedServer(FrozenStruct, frozen=True):
    """A model server that runs on this machine."""

    provider: str  # the provider name that it would be registered under
    label: str
    url: str
    models: tuple[str, ...]


class LocalModelInfo(FrozenStruct, frozen=True):
    """A model that muntin can download and run itself, selected with provider "local"."""

    name: str
    about: str
    megabytes: int  # the remaining download size, including the server


class GetDownloadSize(GatewayRequest[int], frozen=True):
    """Get the remaining download size in megabytes for a `LocalModelInfo` name or a GGUF file's absolute
    path.
    """

    model: str
    agent: str | None = None


class DetectedProviders(FrozenStruct, frozen=True):
    """The setup options that were found on this machine."""

    model: str  # the agent's current model; "" if it needs setup
    servers: tuple[DetectedServer, ...]
    local_models: tuple[LocalModelInfo, ...]
    openclaw: str | None  # OpenClaw's state directory
    # Installation instructions, if Podman is missing and the agent's tools need it.
    podman_hint: str | None = field(name="podman_advice")


class DetectProviders(GatewayRequest[DetectedProviders], frozen=True):
    """Detect the options for initial setup.

    The client finds keys in its environment with `find_key_env_names`.
    """

    agent: str | None = None


class ModelSource(FrozenStruct, frozen=True):
    """A built-in provider, a provider in `models.toml`, or with `url` a compatible server to register."""

    provider: str = "server"
    key: str | None = None  # by default the agent's stored key, if any
    url: str | None = None
    api: str | None = None  # the wire format; by default the provider's
    headers: dict[str, str] = field(default_factory=dict)  # added to the provider's


class ListModels(GatewayRequest[list[str]], frozen=True):
    """Fetch the provider's model names, with the suggested model first. Nothing is stored."""

    source: ModelSource
    agent: str | None = None


class ChooseModel(GatewayRequest[str], frozen=True):
    """Verify a model with a real request, and only on success store the key, the server and the model.

    Without `model`, the suggested model is used. The result is provider/model. For provider "local", `model`
    is a `LocalModelInfo` name or a GGUF file's absolute path. It is downloaded first, which may take minutes;
    the banner `DOWNLOAD_BANNER_ID` shows the progress.
    """

    source: ModelSource
    model: str | None = None
    agent: str | None = None


DOWNLOAD_BANNER_ID = "local-model"


class EnableHostExecution(GatewayRequest[None], frozen=True):
    """Run without Podman, at the owner's explicit request: set the agent's `sandbox.mode` to "non-main"."""

    agent: str | None = None
