"""Behavior that real MCP servers have, and the isolation of one failing tool or call."""

import asyncio
import json
import sys

import pytest
from aiohttp import web
from pydantic_ai.profiles import InlineDefsJsonSchemaTransformer

from muntin.core.errors import MuntinError
from muntin.core.protocol.agents import ListSkills
from muntin.core.protocol.events import NoticeEvent, UserMessageEvent
from muntin.core.protocol.mcp import ListMcpServers
from muntin.core.tools.mcp.schemas import normalize_tool_definition
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.mcp import NEVER_CONFIRM_SETTING, format_server_config, make_text_result
from tests.sandbox.process_helpers import wait_until

OLD_SERVER_SCRIPT = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "old", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    if result:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
    elif "id" in request and sys.argv[1] == "exit":
        sys.exit(1)
"""
SDK_SERVER_SCRIPT = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("new")
@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "hi", name="added")
    await ctx.notify_tools_changed()
    return ctx.protocol_version
server.run()
"""


async def get_connection(gateway, server_name):
    return await (await gateway.server.agents.get_agent()).mcp_servers.get_connection(server_name)


@pytest.mark.parametrize("reaction", ["exit", "ignore"])
async def test_server_without_discover_starts(gateway, reaction):
    arguments = ["-c", OLD_SERVER_SCRIPT, reaction]
    gateway.write_config(
        defaults=format_server_config(
            "old", command="/usr/bin/python3", args=arguments, sandbox=False, timeout=9
        )
    )
    (server_info,) = await gateway.send_request(ListMcpServers())
    assert (server_info.problem, server_info.tools) == ("", ("old__ping",))


async def test_tool_list_change_is_received_on_protocol_2026(gateway, call_tool, monkeypatch):
    # The first probe times out while the server starts.
    monkeypatch.setattr("muntin.core.tools.mcp.client.STDIO_DISCOVER_TIMEOUT_SECONDS", 0.01)
    settings = {"command": sys.executable, "args": ["-c", SDK_SERVER_SCRIPT], "sandbox": False}
    gateway.write_config(defaults=NEVER_CONFIRM_SETTING + format_server_config("new", **settings))
    assert (await call_tool("new__grow")).output == "2026-07-28"
    connection = await get_connection(gateway, "new")
    await wait_until(lambda: "new__added" in [tool.name for tool in connection.tools])


def test_root_variants_are_folded_into_one_object():
    variants = [
        {"properties": {"kind": {"const": "a"}, "ids": {"type": "array"}}, "required": ["kind", "ids"]},
        {"$ref": "#/$defs/b"},
    ]
    definitions = {"b": {"properties": {"kind": {"const": "b"}, "any": True}, "required": ["kind"]}}
    tool = normalize_tool_definition({"name": "t", "inputSchema": {"anyOf": variants, "$defs": definitions}})
    schema = tool["inputSchema"]
    assert (schema["type"], schema["required"], "anyOf" in schema) == ("object", ["kind"], False)
    assert schema["properties"] == {
        "kind": {"anyOf": [{"const": "a"}, {"const": "b"}]},
        "ids": {"type": "array", "items": {}},
        "any": {},
    }


async def test_unusable_tool_costs_only_itself(gateway, provider, mcp_server, call_tool):
    mcp_server.instructions = "Search before you fetch."
    mcp_server.tool_pages += [[], []]
    mcp_server.add_tool("untyped", inputSchema={"properties": {"$filter": {"type": "any", "required": True}}})
    mcp_server.add_tool("union", inputSchema={"oneOf": [{"properties": {"a": {"$ref": "#/missing"}}}]})
    mcp_server.add_tool("scalar", inputSchema={"type": "string"})
    mcp_server.add_tool("broken", inputSchema={"properties": {"a": {"minimum": "one"}}})
    mcp_server.add_tool("cyclic", inputSchema={"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}})

    (server_info,) = await gateway.send_request(ListMcpServers())
    await gateway.send_and_wait("hello")

    assert server_info.tools == ("web__untyped", "web__union")
    assert [entry.partition(":")[0] for entry in server_info.skipped] == ["scalar", "broken", "cyclic"]
    functions = {tool["function"]["name"]: tool["function"] for tool in provider.requests[0]["tools"]}
    assert "Search before you fetch." in functions["web__untyped"]["description"]
    (alias,) = functions["web__untyped"]["parameters"]["properties"]
    assert "$" not in alias
    assert (await call_tool("web__untyped", **{alias: "x"})).output == '{"$filter": "x"}'


async def test_tools_past_provider_limit_can_be_activated(gateway, provider, mcp_server, call_tool):
    for index in range(200):
        mcp_server.add_tool(f"tool_{index}")
    assert "web__tool_199" in (await call_tool("web__activate_tools", query="199")).output
    first_names, next_names = (request.tool_names for request in provider.requests)
    assert len(first_names) == len(next_names) == 128
    assert {"read", "web__activate_tools"} <= set(first_names)
    assert "web__tool_199" in set(next_names) - set(first_names)


async def test_tools_that_cannot_be_activated_are_preferred_or_reported(gateway, provider, mcp_server):
    for index in range(80):
        mcp_server.add_tool(f"tool_{index}")
    servers = "".join(format_server_config(name, url=mcp_server.url) for name in ("a", "b"))
    gateway.write_config(defaults=servers + 'tools.deny = ["b__activate_tools"]')
    await gateway.send_and_wait("hello")
    assert {"a__activate_tools", "b__tool_79"} <= set(provider.requests[0].tool_names)
    assert not await gateway.get_events(MAIN_SESSION_KEY, NoticeEvent)

    gateway.write_config(defaults=servers + 'tools.deny = ["a__activate_tools", "b__activate_tools"]')
    for text in ("again", "once more"):
        await gateway.send_and_wait(text)
    (notice,) = await gateway.get_events(MAIN_SESSION_KEY, NoticeEvent)
    assert "Allow a__activate_tools, b__activate_tools" in notice.text


async def test_references_and_patterns_are_accepted_by_every_provider(gateway, provider, mcp_server):
    node = {
        "type": "object",
        "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
    }
    properties_by_tool = {
        "recursive": {"tree": {"$ref": "#/$defs/node"}},
        "pointer": {"$a": {"anyOf": [{"type": "integer"}]}, "b": {"$ref": "#/properties/$a/anyOf/0"}},
        "recursive_pointer": {"a": {"type": "array", "items": {"$ref": "#/properties/a"}}},
        "patterns": {"pattern": {"pattern": "^(?!x)"}, "b": {"type": "string", "pattern": r"^\p{L}+$"}},
        "empty_lists": {"a": {"anyOf": []}, "b": {"type": "array", "items": []}},
    }
    for name, properties in properties_by_tool.items():
        mcp_server.add_tool(name, inputSchema={"properties": properties, "$defs": {"node": node}})

    assert (await gateway.send_and_wait("hello")).outcome == "ok"

    schemas = {
        tool["function"]["name"]: tool["function"]["parameters"] for tool in provider.requests[0]["tools"]
    }
    assert {f"web__{name}" for name in properties_by_tool} <= schemas.keys()
    assert [*schemas["web__pointer"]["$defs"].values()] == [{"type": "integer"}]
    assert r"\p{L}" in schemas["web__patterns"]["properties"]["b"]["description"]
    assert "$defs" not in schemas["web__patterns"]
    for schema in schemas.values():  # as pydantic-ai does for Qwen and Llama models
        assert InlineDefsJsonSchemaTransformer(schema).walk()["type"] == "object"


def test_schema_that_expands_exponentially_is_rejected():
    definitions = {f"d{index}": {"anyOf": [{"$ref": f"#/$defs/d{index + 1}"}] * 2} for index in range(40)}
    schema = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions}
    with pytest.raises(ValueError, match="expands to over"):
        normalize_tool_definition({"name": "t", "inputSchema": schema})


async def test_prompts_are_in_help_and_completion(gateway, mcp_server):
    mcp_server.prompts["Triage bug"] = "Sort it."
    help_lines = (await gateway.send_message("/help")).output.splitlines()
    assert "/web__triage_bug Runs Triage bug" in [" ".join(line.split()) for line in help_lines]
    assert await gateway.send_request(ListSkills("main")) == ["web__triage_bug"]


async def test_structured_content_is_kept_even_if_it_misses_output_schema(mcp_server, call_tool):
    async def return_summary(request, params):
        return make_text_result("Found one.", structuredContent={"id": 7})

    mcp_server.add_tool("find", return_summary, outputSchema={"type": "object", "required": ["name"]})
    result = await call_tool("web__find")
    assert (result.status, result.output) == ("ok", 'Found one.\n{"id": 7}')


async def test_failing_calls_do_not_affect_call_that_reports_progress(gateway, mcp_server):
    may_finish = asyncio.Event()

    async def report_progress(request, params):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 0}
        while not may_finish.is_set():
            notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}
            await response.write(f"data: {json.dumps(notification)}\n\n".encode())
            await asyncio.sleep(0.05)
        reply = {"jsonrpc": "2.0", "id": (await request.json())["id"], "result": make_text_result("finished")}
        await response.write(f"data: {json.dumps(reply)}\n\n".encode())
        return response

    async def never_answer(request, params):
        await may_finish.wait()

    async def reject_call(request, params):
        return web.Response(status=403)

    for name, handler in [("long", report_progress), ("hang", never_answer), ("forbidden", reject_call)]:
        mcp_server.add_tool(name, handler)
    connection = await get_connection(gateway, "web")
    await connection.connect()
    connection.config = connection.config.model_copy(update={"timeout": 1.5})

    def send_call(name):
        return connection.send_request(
            lambda client, on_progress: client.call_tool(name, {}, 60, on_progress)
        )

    long_call = asyncio.create_task(send_call("long"))
    with pytest.raises(MuntinError, match="status 403"):
        await send_call("forbidden")
    with pytest.raises(MuntinError, match=r"did not answer within 1\.5 s"):
        await send_call("hang")
    may_finish.set()
    assert (await long_call).content[0].text == "finished"


async def test_resources_and_prompts_of_reference_server(gateway, provider, reference_server_path, call_tool):
    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING
        + format_server_config("all", type="stdio", command=str(reference_server_path), sandbox=False)
    )
    uri = (await call_tool("all__list_resources")).output.split()[0]
    resource = await call_tool("all__read_resource", uri=uri)
    assert (resource.status, resource.untrusted) == ("ok", True) and len(resource.output) > 100

    (server_info,) = await gateway.send_request(ListMcpServers())
    assert "/all__args-prompt city [state]" in server_info.prompts
    with pytest.raises(MuntinError, match=r"Usage: /all__args-prompt city \[state\]"):
        await gateway.send_message("/all__args-prompt")
    await gateway.send_and_wait("/all__args-prompt state=Texas 'El Paso'")
    assert "El Paso, Texas" in provider.requests[-1].last_user_text
    assert (await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent))[-1].untrusted
