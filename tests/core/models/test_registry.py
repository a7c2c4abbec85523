import pytest

from muntin.core.errors import MuntinError
from muntin.core.paths import write_private_file


def write_models_file(chat, text):
    write_private_file(chat.model_catalog.registry_file.path, text)


async def test_model_name_resolves_aliases_case_and_whitespace(conversation):
    conversation.write_models_config('context_window = 9000\n[aliases]\nQuick = "lab/Small"\nbest = "opus"')

    assert conversation.model_catalog.resolve_model(
        " LAB/Small "
    ) == conversation.model_catalog.resolve_model("quick")
    assert (
        conversation.model_catalog.resolve_model("QUICK").name,
        conversation.model_catalog.resolve_model("quick").context_window,
    ) == (
        "lab/Small",
        9000,
    )
    assert conversation.model_catalog.resolve_model("best").name.startswith("anthropic/claude-opus")
    assert (
        conversation.model_catalog.resolve_model("openrouter/qwen/qwen3:free").name
        == "openrouter/qwen/qwen3:free"
    )
    assert conversation.model_catalog.resolve_model("openai/gpt-5").context_window == 400_000
    assert not conversation.provider.requests


@pytest.mark.parametrize("name", ["anthropic", "openai", "google", "openrouter", "deepseek"])
async def test_first_key_selects_default_model_with_known_context_window(conversation, name):
    assert conversation.model_catalog.get_default_model() == ""

    await conversation.credential_store.add_credential(name, "default", "sk-1")

    model = conversation.model_catalog.resolve_model(conversation.model_catalog.get_default_model())
    assert model.name.startswith(f"{name}/")
    assert model.context_window >= 100_000
    assert model.name in conversation.model_catalog.list_model_names()


@pytest.mark.parametrize(
    ("name", "expected_hint"),
    [
        ("sonet", "Did you mean sonnet?"),
        ("antropic/claude", "Did you mean anthropic?"),
        ("gpt-5", "provider/model"),
        ("lab/", "provider/model"),
        ("lab/a\x1b[2J", "provider/model"),
        ("", "muntin setup"),
    ],
)
async def test_unknown_model_name_is_rejected_with_suggestion(conversation, name, expected_hint):
    with pytest.raises(MuntinError) as exc_info:
        conversation.model_catalog.resolve_model(name)
    assert expected_hint in str(exc_info.value)


async def test_models_file_with_bom_and_crlf_is_parsed(conversation):
    url = f"{conversation.provider.url}/chat/completions/"
    write_models_file(
        conversation,
        f'\ufeff[Providers.Lab]\r\nAPI = "OpenAI_Chat"\r\nbaseUrl = " {url} "\r\nAuth = "None"\r\n',
    )

    assert (await conversation.request_reply("go")).text == "ok"


@pytest.mark.parametrize(
    ("text", "expected_hint"),
    [
        (
            '[providers.lab]\nbase_ulr = "http://a"',
            "providers.lab.base_ulr: unknown key. Did you mean base_url?",
        ),
        ('[providers.lab]\napi = "openai-chta"', "Did you mean openai-chat?"),
        ('[providers.lab]\nauth = "none"', "providers.lab: base_url is missing"),
        ('[providers.lab]\nbase_url = "localhost:8080"', "not a valid server URL"),
        ('[providers.lab]\nbase_url = "http://a:port"', "not a valid server URL"),
        ('[providers.lab]\nbase_url = "https://me:canary@a"', "takes no password"),
        ('[providers.openai]\napiKey = "canary"', "muntin auth add openai"),
        ("[providers.openai]\ninput_usd = 1", "both input_usd and output_usd"),
        ('[aliases]\na = "b"\nb = "a"', "aliases.a"),
        ('[aliases]\nquick = "opnai/x"', "Did you mean openai?"),
        ("[providers", "not valid TOML"),
    ],
)
async def test_invalid_models_file_is_reported_and_last_valid_is_retained(conversation, text, expected_hint):
    conversation.model_catalog.resolve_model("lab/small")

    write_models_file(conversation, text)

    assert "models.toml" in conversation.model_catalog.load_registry_error()
    assert expected_hint in conversation.model_catalog.load_registry_error()
    assert "canary" not in conversation.model_catalog.load_registry_error()
    assert conversation.model_catalog.resolve_model("lab/small").name == "lab/small"
