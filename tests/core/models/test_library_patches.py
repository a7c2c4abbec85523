"""Each test fails if a library upgrade makes one of muntin's patches ineffective."""

from openai.resources.chat.completions import AsyncCompletions
from pydantic_ai.models.openai import OpenAIChatModel


async def test_openai_sdk_receives_messages_and_tools_in_extra_body(conversation, monkeypatch):
    sdk_arguments, original_create = {}, AsyncCompletions.create

    def record_create(self, **arguments):
        sdk_arguments.update(arguments)
        return original_create(self, **arguments)

    monkeypatch.setattr(AsyncCompletions, "create", record_create)

    await conversation.request_reply("go")

    assert sdk_arguments["messages"] == []
    assert "tools" not in sdk_arguments
    (request,) = conversation.provider.requests
    assert request["messages"][-1] == {"role": "user", "content": "go"}
    assert request.tool_names == ["read"]


async def test_pydantic_ai_adapts_tool_schema_once_for_repeated_requests(conversation, monkeypatch):
    adapted_tools, original_customize = [], OpenAIChatModel.customize_request_parameters

    def record_customize(self, parameters):
        adapted_tools.extend(tool.name for tool in parameters.function_tools)
        return original_customize(self, parameters)

    monkeypatch.setattr(OpenAIChatModel, "customize_request_parameters", record_customize)

    await conversation.request_reply("first")
    await conversation.request_reply("second")

    assert adapted_tools == ["read"]
