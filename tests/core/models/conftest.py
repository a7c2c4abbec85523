import pytest

from muntin.core.boxes.credentials import CredentialStore
from muntin.core.clock import WallClock
from muntin.core.models.catalog import ModelCatalog
from muntin.core.models.client import ModelClient
from muntin.core.models.conversation import ModelPrompt, ToolResultMessage, ToolSchema, UserMessage
from muntin.core.paths import write_private_file

READ_TOOL_SCHEMA = ToolSchema(
    "read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}
)


class AutoAdvanceClock(WallClock):
    """A clock that skips each sleep and records its duration."""

    def __init__(self):
        self.timestamp, self.sleep_durations = 1_800_000_000.0, []

    def get_time(self):
        return self.timestamp

    async def sleep_until(self, timestamp):
        self.sleep_durations.append(timestamp - self.timestamp)
        self.timestamp = timestamp


class ConversationDriver:
    """One agent's model client and a message history, maintained as the agent loop would."""

    def __init__(self, home, provider):
        self.home, self.provider = home, provider
        self.credential_store, self.clock = CredentialStore(home, "main"), AutoAdvanceClock()
        self.messages, self.progress_events = [], []
        self.write_models_config()
        self.create_model_services()

    def create_model_services(self):
        self.model_catalog = ModelCatalog(self.home, "main", self.credential_store)
        self.model_client = ModelClient(self.model_catalog, self.credential_store, self.clock)

    def write_models_config(self, extra_toml=""):
        """Write `models.toml`, with `extra_toml` appended to the table `[providers.lab]`."""
        url = self.provider.url
        write_private_file(
            self.home.agents_directory / "main" / "state" / "models.toml",
            f"""
            providers.claude = {{ api = "anthropic", base_url = "{url}", auth = "none" }}
            providers.paid.base_url = "{url}"
            providers.anthropic.base_url = "{url}"
            providers.deepseek.base_url = "{url}"
            providers.openrouter.base_url = "{url}"
            providers.ollama.base_url = "{url}"
            [providers.lab]
            base_url = "{url}"
            auth = "none"
            {extra_toml}
            """,
        )

    async def request_reply(self, text=None, model="lab/small", thinking="off", images=(), **prompt_options):
        """Append `text`, or if it is None the results of the last reply's calls, and request a reply."""
        if text is None:
            self.messages += [
                ToolResultMessage(call, "result", images=images) for call in self.messages[-1].event.calls
            ]
        else:
            self.messages.append(UserMessage(text, images))
        prompt = ModelPrompt(
            model, thinking, "Be brief.", tuple(self.messages), (READ_TOOL_SCHEMA,), **prompt_options
        )
        reply = await self.model_client.complete_with_fallbacks(
            prompt, lambda kind, text: self.progress_events.append((kind, text))
        )
        self.messages.append(reply)
        return reply.event

    def get_progress_messages(self, kind):
        return [text for event_kind, text in self.progress_events if event_kind == kind]


@pytest.fixture
async def conversation(home, provider):
    conversation = ConversationDriver(home, provider)
    yield conversation
    await conversation.model_client.close()
    assert not provider.validation_errors
