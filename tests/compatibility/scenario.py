"""The activity recorded in each release's `backup.tar.gz`. It stores every kind of event, grant and job."""

import json

from muntin.core.protocol.channels import AddChannel, AwaitChannel
from muntin.core.protocol.confirms import AnswerConfirm
from muntin.core.protocol.events import CompactionEvent, ContextResetEvent, DeliveryEvent, SubagentResultEvent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes import telegram as fake_telegram
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response
from tests.fakes.web import run_web_server

CREATED_AT = 1_798_786_800  # 2027-01-01T07:00:00Z

MCP_SERVER_SCRIPT = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "notes", "version": "1"}},
    "tools/list": {"tools": [{"name": "append", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "appended"}]},
}
for request in map(json.loads, sys.stdin):
    result = results.get(request["method"])
    body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
"""
CONFIG = f"""owner = ["telegram:1001"]
[agents.main]
tools.confirm = "always"
mcp.notes = {{command = "/usr/bin/python3", args = ["-c", {json.dumps(MCP_SERVER_SCRIPT)}], sandbox = false}}
[agents.work]
web.private_hosts = ["127.0.0.1"]
"""


async def run_command(gateway, *arguments, **options):
    """Run the CLI, assert that it exits with status 0, and return the completed process."""
    process = await gateway.run_cli(*arguments, **options)
    assert process.returncode == 0, (arguments, process.stderr)
    return process


async def create_grant(gateway, prompt, tool_call, option_text=None, agent_id="main", choice="always"):
    """Run `tool_call` and grant it, or the grant option whose text contains `option_text`."""
    gateway.provider.add_responses(prompt, tool_call, make_text_response("Done."))
    receipt = await gateway.send_message(prompt, agent_id=agent_id)
    confirm = await gateway.wait_for_confirm()
    option_id = None
    if option_text:
        (option_id,) = (option.id for option in confirm.grant_options if option_text in option.text)
    await gateway.send_request(AnswerConfirm(confirm.id, choice, grant_option=option_id))
    await gateway.wait_for_turn_end(receipt)


async def populate_jobs(gateway):
    for arguments in (
        "briefing|--cron|0 8 * * *|--tz|Europe/Berlin|--model|lab/large|--thinking|low|--budget|2",
        "poll|--every|6h|--timeout|5m|--tool|exec|--check|true|--deliver|none|--grant|git pull"
        "|--grant|pytest *|--grant|host:example.com|--grant|tool:write",
        "reminder|--at|2027-06-01T09:00|--tz|UTC|--session-target|main",
        "suspended|--every|1m|--paused",
    ):
        await run_command(gateway, "cron", "add", *arguments.split("|"), "--message", "run the job")
    gateway.provider.add_responses("run the job", make_text_response("No incidents."))
    await run_command(gateway, "cron", "run", "briefing", "--wait")
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    add_job = make_tool_call_response("cron", action="add", name="digest", message="run the job", every="1d")
    await create_grant(gateway, "schedule a digest", add_job, choice="once")


async def populate_grants(gateway):
    await create_grant(gateway, "grant exact", make_tool_call_response("exec", command="mkdir -p build"))
    await create_grant(
        gateway, "grant prefix", make_tool_call_response("exec", command="touch one"), "starts with"
    )
    await create_grant(
        gateway, "grant file", make_tool_call_response("write", path="plan.md", content="one\n"), "any change"
    )
    await create_grant(
        gateway, "grant tool", make_tool_call_response("notes__append", text="one"), "any call"
    )
    await create_grant(
        gateway, "grant pause", make_tool_call_response("cron", action="pause", name="suspended")
    )
    await create_grant(
        gateway, "grant directory", make_tool_call_response("exec", command="touch one"), "sandboxed", "work"
    )
    async with run_web_server() as web_server:
        await create_grant(
            gateway,
            "grant host",
            make_tool_call_response("web_fetch", url=web_server.add_page("/", "one")),
            agent_id="work",
        )


async def populate_contacts(gateway):
    async with fake_telegram.FakeTelegram() as telegram:
        account = await gateway.send_request(
            AddChannel("telegram", (fake_telegram.TOKEN,), None, telegram.url)
        )
        while account.state == "connecting":
            account = await gateway.send_request(AwaitChannel(account))
        await run_command(gateway, "channels", "admit", "telegram:2002")
        await run_command(gateway, "channels", "block", "telegram:3003")
        telegram.simulate_message(4004, "request access")
        telegram.simulate_message(2002, "hello from a guest")
        await telegram.wait_for_replies(2002)
        await telegram.wait_until_acknowledged()


async def populate_home(gateway):
    """Run the scenario. It ends with one run waiting for a confirm and one cron run streaming a reply."""
    provider = gateway.provider
    gateway.write_config(CONFIG, agents=("main", "work"))
    await gateway.start()
    provider.add_responses(
        "Which port", make_text_response("Port 8080.", thinking="The owner said so earlier.")
    )
    await gateway.send_and_wait("Which port does staging use?")
    await gateway.send_message("/compact")
    await gateway.wait_for_event(MAIN_SESSION_KEY, CompactionEvent)
    await gateway.send_message("/new")
    await gateway.wait_for_event(MAIN_SESSION_KEY, ContextResetEvent)
    await populate_jobs(gateway)
    await populate_grants(gateway)
    await gateway.send_message("/think low")
    await gateway.send_message("/model lab/large")
    provider.add_responses("count the tests", make_text_response("Three tests."))
    await gateway.send_message("/spawn count the tests")
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    await gateway.send_and_wait("Deploys are on Fridays.")
    await populate_contacts(gateway)
    provider.add_responses(
        "clean up", make_tool_call_response("exec", command="rm -r build"), make_text_response("Cleaned.")
    )
    await gateway.send_message("/spawn clean up")
    await gateway.wait_for_session("clean up", "waiting")
    provider.add_responses(
        "run the job", make_text_response("This reply is incomplete.", barrier=(barrier := StreamBarrier()))
    )
    await run_command(gateway, "cron", "run", "digest")
    await barrier.wait_until_paused()
