"""Each wire format, against aimock, an independently written mock server."""

import json
import re
import shutil
import subprocess

import pytest

from muntin.core.paths import write_private_file

FIXTURES = [
    {"match": {"hasToolResult": True}, "response": {"content": "The note says plum, and nothing more."}},
    {
        "match": {"userMessage": "read the note"},
        "response": {
            "reasoning": "I need the file.",
            "toolCalls": [{"name": "read", "arguments": '{"path":"note"}'}],
        },
    },
]


@pytest.fixture(scope="module")
def aimock_url(tmp_path_factory):
    fixtures_path = tmp_path_factory.mktemp("aimock") / "fixtures.json"
    fixtures_path.write_text(json.dumps({"fixtures": FIXTURES}))
    program = shutil.which("llmock") or pytest.fail("aimock is not on PATH. Run the tests with scripts/test.")
    command = [
        program,
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--fixtures",
        fixtures_path,
        "--chunk-size",
        "4",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(match[0] for line in server.stdout if (match := re.search(r"http://[\d.:]+", line)))
        finally:
            server.kill()


@pytest.mark.filterwarnings("ignore:FUNCTION_CALL is not")  # aimock's nonstandard finish reason
@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("openai-chat", "deepseek-reasoner"),
        ("openai-responses", "gpt-5"),
        ("anthropic", "claude-sonnet-5-6"),
        ("google", "gemini-3.8-flash"),
    ],
)
async def test_tool_call_turn_succeeds_for_each_api(conversation, aimock_url, api, model):
    conversation.write_models_config(f'[providers.mock]\napi = "{api}"\nbase_url = "{aimock_url}/v1"')
    await conversation.credential_store.add_credential("mock", "default", "sk-mock")

    first_reply = await conversation.request_reply("read the note", f"mock/{model}", "high")
    second_reply = await conversation.request_reply(None, f"mock/{model}", "high")

    assert [(tool_call.name, json.loads(tool_call.arguments)) for tool_call in first_reply.calls] == [
        ("read", {"path": "note"})
    ]
    assert first_reply.thinking == "I need the file."
    assert (
        second_reply.text
        == "".join(conversation.get_progress_messages("text"))
        == "The note says plum, and nothing more."
    )
    assert second_reply.usage.total_tokens > 0
    assert not conversation.get_progress_messages("warning") + conversation.get_progress_messages("discard")


@pytest.mark.parametrize("provider_name", ["openai", "anthropic", "google", "openrouter", "deepseek"])
async def test_builtin_provider_continues_conversation_from_another_provider(
    conversation, aimock_url, provider_name
):
    write_private_file(
        conversation.model_catalog.registry_file.path,
        f'providers.{provider_name}.base_url = "{aimock_url}/v1"\n'
        f'providers.first = {{ api = "anthropic", base_url = "{aimock_url}", auth = "none" }}',
    )
    await conversation.credential_store.add_credential(provider_name, "default", "sk-mock")
    await conversation.request_reply("read the note", "first/claude-sonnet-5-6", "high")

    reply = await conversation.request_reply(None, conversation.model_catalog.get_default_model(), "medium")

    assert reply.text == "The note says plum, and nothing more."
    assert reply.usage.priced_usd > 0
