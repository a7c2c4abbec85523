"""Prevent the provider SDKs from reading the gateway's environment variables."""

import os

# Even with an explicit API key, the SDKs read headers, URLs and account ids from these variables.
_PROVIDER_ENV_PREFIXES = (
    "ANTHROPIC_",
    "AZURE_OPENAI_",
    "DEEPSEEK_",
    "GEMINI_",
    "GOOGLE_",
    "OLLAMA_",
    "OPENAI_",
    "OPENROUTER_",
)


def clear_provider_env() -> None:
    """Remove all provider variables from the environment of this process, and so of its children."""
    for name in [name for name in os.environ if name.startswith(_PROVIDER_ENV_PREFIXES)]:
        del os.environ[name]
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
