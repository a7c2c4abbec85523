"""`muntin setup` and `muntin models`: configure a model from options, and list the available models."""

import os
from pathlib import Path

import click
from msgspec.structs import astuple

from ...core.errors import MuntinError, UsageError
from ...core.protocol import models as model_protocol
from ...core.protocol.models import DOWNLOAD_BANNER_ID, HOSTED_PROVIDERS, ModelSource, find_key_env_names
from ...core.protocol.pushes import BannerPush, Push
from ...core.protocol.sessions import AttachClient
from .auth import read_key
from .client import connect_gateway, send_request
from .options import agent_option, format_examples, json_option, require_confirmation, yes_option
from .output import print_json, print_stderr, print_stdout


@click.command(
    "setup",
    epilog=format_examples(
        "muntin setup                                   show what was found",
        "muntin setup --provider anthropic --from-env",
        "pass show openai | muntin setup --model openai/gpt-6.2-sol --key-stdin",
        "muntin setup --url http://10.0.0.7:8000/v1 --provider lab",
        "muntin setup --local qwen3-4b --yes",
    ),
)
@click.option("--provider", metavar="NAME", help="A known provider, or with --url a name for the server.")
@click.option("--model", metavar="MODEL", help="One of its models; alone, provider/model or an alias.")
@click.option("--url", metavar="URL", help="A server of your own choice.")
@click.option(
    "--api",
    type=click.Choice(["openai-chat", "openai-responses", "anthropic", "google"], case_sensitive=False),
    help="The server's wire format.",
)
@click.option(
    "--header", "header_lines", metavar="'NAME: VALUE'", multiple=True, help="Send it with every request."
)
@click.option("--key-stdin", is_flag=True, help="Read the key from stdin, or a hidden prompt.")
@click.option("--from-env", is_flag=True, help="Copy the provider's key from the environment.")
@click.option(
    "--local", "local_model", metavar="NAME|FILE", help="Download and run a model here, or run a GGUF file."
)
@click.option("--without-podman", is_flag=True, help="Run the main session's commands on this host.")
@yes_option
@agent_option
@json_option
def set_up_model(
    provider: str | None,
    model: str | None,
    url: str | None,
    api: str | None,
    header_lines: tuple[str, ...],
    key_stdin: bool,
    from_env: bool,
    local_model: str | None,
    without_podman: bool,
    assume_yes: bool,
    agent_id: str | None,
    as_json: bool,
) -> None:
    """Choose an agent's model. It is tried with a real request, and nothing is stored unless that works."""
    if local_model and (provider or model or url or key_stdin or from_env):
        raise UsageError("--local goes with no other provider, model or key.")
    if (api or header_lines) and not (provider or model or url):
        raise UsageError("--api and --header go with --url, --provider or --model.")
    headers = {
        name.strip(): value.strip() for name, _, value in (line.partition(":") for line in header_lines)
    }
    if key_stdin and from_env:
        raise UsageError("Give --key-stdin or --from-env, not both.")
    if not (provider or model or url or local_model or without_podman):
        if key_stdin or from_env:
            raise UsageError("Say whose key it is, with --provider.")
        _print_setup_options(send_request(model_protocol.DetectProviders(agent_id)), as_json)
        return
    selected_model = None
    if local_model:
        selected_model = _select_local_model(local_model, assume_yes, agent_id)
    elif provider or model or url:
        if not (provider or url):
            provider, _, model = send_request(model_protocol.ResolveModel(model or "", agent_id)).partition(
                "/"
            )
        provider_name = provider or ModelSource().provider
        key = None
        if key_stdin:
            key = read_key(f"Key for {provider_name}")
        elif from_env:
            key = _read_key_from_env(provider_name)
        selected_model = send_request(
            model_protocol.ChooseModel(ModelSource(provider_name, key, url, api, headers), model, agent_id)
        )
    if without_podman:
        send_request(model_protocol.EnableHostExecution(agent_id))
        print_stderr("The main session's commands now run on this host, outside any sandbox.")
    if as_json:
        print_json({"model": selected_model})
    elif selected_model:
        print_stdout(f"{selected_model} answered, and is now the model. Start with: muntin")


def _read_key_from_env(provider: str) -> str:
    provider_name = provider.strip().lower()
    if provider_name not in HOSTED_PROVIDERS:
        raise UsageError(f"--from-env is for {', '.join(HOSTED_PROVIDERS)}. For {provider}, use --key-stdin.")
    if not (env_name := find_key_env_names(os.environ).get(provider_name)):
        raise MuntinError(
            f"{HOSTED_PROVIDERS[provider_name].env_names[0]} is not set. Set it, or use --key-stdin."
        )
    return os.environ[env_name]


def _select_local_model(model: str, assume_yes: bool, agent_id: str | None) -> str:
    if model.lower().endswith(".gguf") or Path(model).expanduser().is_file():
        model = str(Path(model).expanduser().resolve())
    if megabytes := send_request(model_protocol.GetDownloadSize(model, agent_id)):
        require_confirmation(f"This downloads about {megabytes:,} MB. Go on?", assume_yes)

    def print_progress(push: Push) -> None:
        if isinstance(push, BannerPush) and push.id == DOWNLOAD_BANNER_ID and push.text:
            print_stderr(push.text)

    with connect_gateway() as client:
        client.send_request(AttachClient())
        try:
            return client.send_request(
                model_protocol.ChooseModel(ModelSource("local"), model, agent_id), on_push=print_progress
            )
        except KeyboardInterrupt:
            print_stderr("It goes on in the background. To stop it, run: muntin gateway stop")
            raise


def _print_setup_options(detection_result: model_protocol.DetectedProviders, as_json: bool) -> None:
    env_names = find_key_env_names(os.environ)
    if as_json:
        print_json(
            dict(zip(detection_result.__struct_encode_fields__, astuple(detection_result), strict=True))
            | {"variables": env_names}
        )
        return
    setup_options = {
        f"setup --provider {name} --from-env": f"copy the key in ${env_name}"
        for name, env_name in env_names.items()
    }
    setup_options |= {
        f"setup --provider {candidate.provider}": f"use {candidate.label}, at {candidate.url}"
        for candidate in detection_result.servers
    }
    if detection_result.openclaw:
        setup_options["import openclaw"] = f"bring over what is in {detection_result.openclaw}"
    setup_options["setup --provider NAME --key-stdin"] = f"give a key for {', '.join(HOSTED_PROVIDERS)}"
    setup_options["setup --url URL"] = "use an OpenAI-compatible server"
    setup_options |= {
        f"setup --local {candidate.name}": f"{candidate.about} ({candidate.megabytes:,} MB)"
        for candidate in detection_result.local_models
    }
    setup_options["demo"] = "watch a tour, with no key"
    print_stdout(
        f"The model is {detection_result.model}. To change it:"
        if detection_result.model
        else "There is no model yet. Choose one:"
    )
    for command, description in setup_options.items():
        print_stdout(f"  muntin {command:<{max(map(len, setup_options))}}  {description}")
    if detection_result.podman_hint:
        print_stdout(f"Tools need Podman, which is not installed. {detection_result.podman_hint}")
        print_stdout("To run the main session's commands on this host instead: muntin setup --without-podman")


@click.command("models", epilog=format_examples("muntin models", "muntin models openrouter | grep qwen"))
@click.argument("provider", required=False)
@agent_option
@json_option
def list_models(provider: str | None, agent_id: str | None, as_json: bool) -> None:
    """List the models that a provider offers; with no provider, the names that the agent knows."""
    if provider is None:
        model_names = send_request(model_protocol.ListModelNames(agent_id))
    else:
        model_names = [
            f"{provider.strip().lower()}/{name}"
            for name in send_request(model_protocol.ListModels(ModelSource(provider), agent_id))
        ]
    if as_json:
        print_json(model_names)
    elif model_names:
        print_stdout("\n".join(model_names))
    else:
        print_stderr("There are none. To choose a model, run: muntin setup")
