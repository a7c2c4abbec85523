"""First-run setup and API keys, through the gateway and the installed command."""

import pytest

from muntin.core.errors import MuntinError
from muntin.core.paths import write_private_file
from muntin.core.protocol import models as model_requests
from muntin.core.protocol.models import ModelSource
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_error_response


def get_models_file_path(gateway, agent_id="main"):
    return gateway.home.agents_directory / agent_id / "state" / "models.toml"


@pytest.fixture
async def unconfigured_gateway(stopped_gateway, provider):
    """A gateway with no model. Anthropic and Ollama point to the fake provider, and no llama.cpp runs."""
    write_private_file(stopped_gateway.home.config_file, "# my notes\n")
    write_private_file(
        get_models_file_path(stopped_gateway),
        f'providers.anthropic.base_url = "{provider.origin}"\n'
        f'providers.ollama.base_url = "{provider.url}"\n'
        f'providers.llamacpp.base_url = "{provider.origin}/absent"\n',
    )
    return await stopped_gateway.start()


def read_home_without_keys(home):
    files = (path for path in home.data_directory.rglob("*") if path.is_file() and path.name != "keys.json")
    return b"".join(path.read_bytes() for path in files)


async def test_first_run_detects_servers_openclaw_and_missing_podman(
    unconfigured_gateway, provider, tmp_path, monkeypatch
):
    (tmp_path / "openclaw.json").write_text("{}")
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))

    detected = await unconfigured_gateway.send_request(model_requests.DetectProviders())

    assert detected.model == ""
    assert detected.servers == (
        model_requests.DetectedServer("ollama", "Ollama", provider.url, ("small", "large")),
    )
    assert detected.openclaw == str(tmp_path)
    assert "install podman" in detected.podman_hint
    assert all(model.megabytes > 500 for model in detected.local_models)
    assert not provider.requests


async def test_chosen_server_is_verified_and_saved_with_key_and_context_window(
    unconfigured_gateway, provider
):
    provider.accepted_keys, provider.models = (
        {"sk-lab"},
        [{"id": "text-embed"}, {"id": "big", "max_model_len": 32768}],
    )
    source = ModelSource("Lab", ' "sk-lab"\n', provider.origin.removeprefix("http://"))

    with pytest.raises(MuntinError, match="needs a key"):
        await unconfigured_gateway.send_request(
            model_requests.ChooseModel(ModelSource(url=provider.url), "big")
        )
    assert await unconfigured_gateway.send_request(model_requests.ListModels(source)) == ["big"]
    assert await unconfigured_gateway.send_request(model_requests.ChooseModel(source)) == "lab/big"

    assert (await unconfigured_gateway.send_and_wait("hello")).reply == "ok"
    assert (
        unconfigured_gateway.sessions[MAIN_SESSION_KEY].model,
        unconfigured_gateway.sessions[MAIN_SESSION_KEY].context_window,
    ) == ("lab/big", 32768)
    assert "# my notes" in unconfigured_gateway.home.config_file.read_text()
    assert b"sk-lab" not in read_home_without_keys(unconfigured_gateway.home)


@pytest.mark.parametrize("invalid_field", ["key", "model"])
async def test_failed_model_choice_stores_nothing(unconfigured_gateway, provider, invalid_field):
    provider.accepted_keys = {"sk-right"}
    provider.add_responses("", make_error_response(404, "no such model"))
    original_contents = (
        get_models_file_path(unconfigured_gateway).read_text(),
        unconfigured_gateway.home.config_file.read_text(),
    )
    source = ModelSource("lab", "sk-wrong" if invalid_field == "key" else "sk-right", provider.url)

    with pytest.raises(MuntinError, match="refused the key" if invalid_field == "key" else "no such model"):
        await unconfigured_gateway.send_request(model_requests.ChooseModel(source, "small"))

    assert (
        get_models_file_path(unconfigured_gateway).read_text(),
        unconfigured_gateway.home.config_file.read_text(),
    ) == original_contents
    assert await unconfigured_gateway.send_request(model_requests.ListKeys()) == []


async def test_stored_key_is_not_sent_to_new_url(unconfigured_gateway, provider):
    await unconfigured_gateway.send_request(model_requests.AddKey("openai", "sk-canary"))
    await unconfigured_gateway.send_request(model_requests.AddKey("anthropic", "sk-canary"))

    await unconfigured_gateway.send_request(
        model_requests.ChooseModel(ModelSource("anthropic", url=provider.url), "small")
    )
    await unconfigured_gateway.send_and_wait("hello")

    assert [request.api_key for request in provider.requests] == ["none", "none"]


async def test_environment_key_is_offered_and_copied_only_with_from_env(unconfigured_gateway, provider):
    env = {"ANTHROPIC_API_KEY": "sk-env"}

    offer_result = await unconfigured_gateway.run_cli("setup", env=env)
    assert "--provider anthropic --from-env" in offer_result.stdout
    assert await unconfigured_gateway.send_request(model_requests.ListKeys()) == []

    result = await unconfigured_gateway.run_cli("setup", "--model", "haiku", "--from-env", "--json", env=env)
    assert result.json["model"].startswith("anthropic/claude-haiku")
    assert (await unconfigured_gateway.send_and_wait("hello")).reply == "ok"
    assert [request.api_key for request in provider.requests] == ["sk-env", "sk-env"]


async def test_auth_add_enables_chat_without_contacting_provider(unconfigured_gateway, provider):
    assert "muntin setup" in (await unconfigured_gateway.send_and_wait("too soon")).error

    add_result = await unconfigured_gateway.run_cli("auth", "add", "Anthropic", input="\ufeffsk-piped\r\n")
    assert (add_result.returncode, provider.requests) == (0, [])

    assert (await unconfigured_gateway.send_and_wait("hello")).reply == "ok"
    assert provider.requests[0].api_key == "sk-piped"
    list_result = await unconfigured_gateway.run_cli("auth", "list", "--json")
    assert [(row["agent"], row["provider"], row["store"]) for row in list_result.json] == [
        ("main", "anthropic", "file")
    ]
    assert "sk-piped" not in add_result.stdout + list_result.stdout
    assert (await unconfigured_gateway.run_cli("auth", "rm", "anthropic")).returncode == 0
    assert (await unconfigured_gateway.send_and_wait("again")).outcome == "failed"


async def test_agent_does_not_use_key_of_another_agent(gateway, provider):
    gateway.write_config(
        "[agents.home]\n[agents.work]", agents=("home", "work"), provider_settings='auth = "key"'
    )
    await gateway.send_request(model_requests.AddKey("lab", "sk-canary", agent="home"))

    turn_end = await gateway.send_and_wait("hello", agent_id="work")

    assert "work has no key for lab. Run: muntin auth add lab --agent work" in turn_end.error
    assert not provider.requests
    assert (await gateway.send_and_wait("hello", agent_id="home")).reply == "ok"
    assert b"sk-canary" not in read_home_without_keys(gateway.home)


async def test_model_choice_for_one_agent_does_not_change_others(gateway):
    gateway.write_config("[agents.home]\n[agents.Work]", agents=("home", "work"))

    await gateway.send_request(model_requests.ChooseModel(ModelSource("lab"), "large", "work"))
    await gateway.send_request(model_requests.EnableHostExecution("work"))

    roster = gateway.server.config_store.config.resolved_agents
    assert [(agent_config.model, agent_config.sandbox.mode) for agent_config in roster.values()] == [
        ("lab/small", "all"),
        ("lab/large", "non-main"),
    ]


@pytest.mark.parametrize(
    ("request_", "expected_error"),
    [
        (model_requests.AddKey("antropic", "sk-1"), "Did you mean anthropic?"),
        (model_requests.AddKey("openai", " \n"), "empty"),
        (model_requests.AddKey("openai", "sk-1\r\nX-Evil: 1"), "line breaks"),
        (model_requests.AddKey("openai", "k" * 20_000), "at most"),
        (model_requests.AddKey("lab", "sk-1"), "takes no key"),
        (model_requests.RemoveKey("openai"), "has no key for openai"),
        (model_requests.ListModels(ModelSource(url="ftp://x")), "Not a valid server URL"),
        (model_requests.ListModels(ModelSource("openai")), "has no key for openai"),
        (model_requests.ChooseModel(ModelSource("local"), "qwen-4b"), "Did you mean qwen3-4b?"),
        (model_requests.ChooseModel(ModelSource("local"), __file__), "not a GGUF file"),
        (model_requests.GetDownloadSize("~/absent.gguf"), "There is no file /"),
    ],
)
async def test_invalid_setup_request_error_names_cause(gateway, request_, expected_error):
    with pytest.raises(MuntinError) as exc_info:
        await gateway.send_request(request_)
    assert expected_error in str(exc_info.value)


async def test_model_chosen_during_download_is_not_overwritten(unconfigured_gateway, monkeypatch):
    async def choose_model_during_fetch(directory, model, on_progress):
        await unconfigured_gateway.send_request(model_requests.ChooseModel(ModelSource("ollama"), "large"))
        return model

    monkeypatch.setattr("muntin.core.gateway.handlers.models.install_local_model", choose_model_during_fetch)
    with pytest.raises(MuntinError, match="ollama/large was chosen meanwhile"):
        await unconfigured_gateway.send_request(model_requests.ChooseModel(ModelSource("local"), "qwen3-4b"))
    assert (await unconfigured_gateway.send_request(model_requests.DetectProviders())).model == "ollama/large"


async def test_setup_saves_api_and_headers_and_probes_with_tool_and_level(unconfigured_gateway, provider):
    options = ["--url", provider.url, "--api", "anthropic", "--header", "anthropic-workspace-id: w1"]
    result = await unconfigured_gateway.run_cli("setup", "--model", "small", *options)
    assert result.returncode == 0, result.stderr
    await unconfigured_gateway.send_and_wait("hello")

    assert len(provider.requests) == 2
    for request in provider.requests:
        assert "/messages" in request.path and request.headers["anthropic-workspace-id"] == "w1"
        assert request.tool_names and "thinking" in request


async def test_model_without_tool_support_fails_setup(unconfigured_gateway, provider):
    provider.add_responses("", make_error_response(400, "gemma does not support tools"))
    with pytest.raises(MuntinError, match="can call tools"):
        await unconfigured_gateway.send_request(model_requests.ChooseModel(ModelSource("ollama"), "gemma"))


async def test_literal_credential_in_header_is_rejected(unconfigured_gateway, provider):
    source = ModelSource(url=provider.url, headers={"Authorization": "Bearer sk-literal"})
    with pytest.raises(MuntinError, match="holds a credential"):
        await unconfigured_gateway.send_request(model_requests.ChooseModel(source, "small"))
