"""Opening a project, its settings, instruction files, skills and MCP servers, and `@file` and `!command`."""

import json

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.events import DeliveryEvent, NoticeEvent, UserMessageEvent
from muntin.core.protocol.sessions import OpenSession
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response

SERVER_SCRIPT = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "local", "version": "1"}},
        "tools/list": {"tools": [{"name": sys.argv[1], "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    response = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
"""


def write_files(root, text_by_name):
    for name, text in text_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


async def fetch_request_text(gateway, session_key, text="hello", confirm_choice=None):
    """Send `text`, answer a confirm if `confirm_choice` is given, and return the model's whole request."""
    gateway.provider.add_responses(text, make_text_response("done"))
    receipt = await gateway.send_message(text, session_key)
    if confirm_choice:
        await gateway.answer_next_confirm(confirm_choice)
    await gateway.wait_for_turn_end(receipt)
    return gateway.provider.requests[-1].text


async def get_notice_text(gateway, session_key):
    return "\n".join(notice.text for notice in await gateway.get_events(session_key, NoticeEvent))


async def test_directory_opens_enclosing_repository_except_at_home(gateway, project, tmp_path, monkeypatch):
    (project / "src").mkdir()
    for directory, expected_project in (
        (project, str(project)),
        (project / "src", str(project)),
        (tmp_path, None),
    ):
        assert (await gateway.send_request(OpenSession(directory=str(directory)))).project == expected_project
    assert (await gateway.send_request(OpenSession(project=str(project / "src")))).project == str(
        project / "src"
    )
    write_files(project, {"lib/.git": "gitdir: ../.git/modules/lib"})
    assert (await gateway.send_request(OpenSession(directory=str(project / "lib")))).project == str(project)
    monkeypatch.setenv("HOME", str(project))
    assert (await gateway.send_request(OpenSession(directory=str(project / "src")))).key == MAIN_SESSION_KEY


async def test_prompt_has_branch_rules_imports_and_skills_but_nothing_external(
    gateway, project, run_git, tmp_path
):
    run_git(project, "checkout", "-qb", "fix-parser")
    write_files(tmp_path, {"outside.md": "CANARY"})
    write_files(
        project,
        {
            "AGENTS.md": "ROOT-RULE @docs/style.md, `@docs/code.md` @../outside.md @link.md @.env @a/b",
            "CLAUDE.md": "SHADOWED",
            ".env": "KEY=CANARY",
            "docs/style.md": "STYLE-RULE @../AGENTS.md",
            "docs/code.md": "QUOTED",
            "api/CLAUDE.md": "API-RULE",
            "web/AGENTS.md": "WEB-RULE",
            ".claude/skills/release/SKILL.md": "---\ndescription: SKILL-SUMMARY\n---\nSKILL-BODY",
        },
    )
    (project / "link.md").symlink_to(tmp_path / "outside.md")
    session_key = (await gateway.send_request(OpenSession(directory=str(project / "api")))).key
    request_text = await fetch_request_text(gateway, session_key)
    offsets = [
        request_text.index(text)
        for text in ("fix-parser", "ROOT-RULE", "STYLE-RULE", "API-RULE", "SKILL-SUMMARY")
    ]
    assert offsets == sorted(offsets) and request_text.count("ROOT-RULE") == 1
    assert not any(text in request_text for text in ("CANARY", "SHADOWED", "QUOTED", "WEB-RULE"))
    assert "SKILL-BODY" in await fetch_request_text(gateway, session_key, "/release")
    assert (await get_notice_text(gateway, session_key)).count("is not loaded") == 3


async def test_nested_rules_arrive_once_when_file_is_read(gateway, tools, project):
    write_files(project, {"web/AGENTS.md": "WEB-RULE", "web/src/a.js": "a"})
    await tools.open_project(project)
    await tools("read", path="web/src/a.js")
    assert "WEB-RULE" in gateway.provider.requests[-1].text
    await tools("read", path="web/src/a.js")
    assert gateway.provider.requests[-1].text.count("WEB-RULE") == 1


async def test_rules_changed_by_marked_session_need_confirm(gateway, tools, project):
    write_files(project, {"AGENTS.md": "OLD-RULE"})
    await tools.open_project(project)
    await tools.run_command("echo memory/untrusted")  # marks the session
    await tools.run_command("sed -i s/OLD/NEW/ *.md")
    request_text = await fetch_request_text(gateway, tools.session_key, confirm_choice="deny")
    assert "OLD-RULE" in request_text and "NEW-RULE" not in request_text
    assert "NEW-RULE" not in await fetch_request_text(gateway, tools.session_key, "again")
    write_files(project, {"AGENTS.md": "THIRD-RULE"})
    assert "THIRD-RULE" in await fetch_request_text(gateway, tools.session_key, "more", confirm_choice="once")


async def test_mcp_file_is_offered_once_and_again_when_changed(gateway, tools, project):
    def write_mcp_file(tool_name):
        servers = {
            "local": {"type": "stdio", "command": "python3", "args": ["server.py", tool_name]},
            "escape": {"command": "true", "sandbox": False},
        }
        write_files(project, {".mcp.json": json.dumps({"mcpServers": servers}), "server.py": SERVER_SCRIPT})

    write_mcp_file("first")
    await tools.open_project(project)
    assert "local__first" in await fetch_request_text(gateway, tools.session_key, confirm_choice="once")
    assert "only the owner's config" in await get_notice_text(gateway, tools.session_key)
    assert "local__first" in await fetch_request_text(gateway, tools.session_key, "again")
    assert "local__" not in await fetch_request_text(gateway, MAIN_SESSION_KEY)
    write_mcp_file("second")
    assert "local__" not in await fetch_request_text(
        gateway, tools.session_key, "more", confirm_choice="deny"
    )
    assert "local__" not in await fetch_request_text(gateway, tools.session_key, "last")


async def test_project_table_applies_only_inside_its_directory(gateway, tools, project):
    gateway.write_config(f'[projects."{project}"]\nsandbox.network = ["api.example.com"]')
    await tools.open_project(project)
    assert "api.example.com" in await fetch_request_text(gateway, tools.session_key)
    assert "api.example.com" not in await fetch_request_text(gateway, MAIN_SESSION_KEY)


async def test_mentioned_files_are_attached_with_secrets_masked(gateway, tools, project, tmp_path):
    secret = "sk-9f8a7b6c5d4e3f2a1b0c"
    write_files(project, {"a b.txt": "SPACED", "src/c.py": "ONE\nTWO\nTHREE", ".env": f"API_KEY={secret}"})
    write_files(tmp_path, {"outside.txt": "CANARY"})
    await tools.open_project(project)
    text = 'see @"a b.txt", @src/c.py:2 @src @.env @../outside.txt and @nobody.'
    request_text = await fetch_request_text(gateway, tools.session_key, text)
    message = (await gateway.get_events(tools.session_key, UserMessageEvent))[0]
    assert message.text == text
    assert [file.text for file in message.files] == ["SPACED", "TWO", "c.py", "API_KEY=[API_KEY]"]
    assert "SPACED" in request_text and secret not in request_text and "CANARY" not in request_text
    assert "@../outside.txt is not attached" in await get_notice_text(gateway, tools.session_key)


async def test_owner_command_runs_in_sandbox_and_model_sees_output(gateway, project):
    result = await gateway.run_cli("send", "!uname -n; pwd; exit 3", "--project", str(project), "--json")
    assert (result.returncode, result.json["reply"]) == (1, f"sandbox\n{project}\n[exit 3]")
    assert not gateway.provider.requests
    session_key = result.json["session"]
    assert "$ uname -n; pwd; exit 3\\nsandbox" in await fetch_request_text(gateway, session_key)
    await gateway.send_message("!sleep 600", session_key)
    await gateway.wait_for_session(session_key, "working")
    await gateway.send_message("/stop", session_key)
    assert (await gateway.wait_for_event(session_key, DeliveryEvent, count=2)).outcome == "failed"


async def test_plan_is_stored_and_cleared_by_new(gateway, tools):
    await tools("update_plan", steps=[{"text": "Read", "status": "done"}, {"text": "Fix"}])
    await gateway.restart()
    plan = (await gateway.wait_for_session(MAIN_SESSION_KEY)).plan
    assert [(step.text, step.status) for step in plan] == [("Read", "done"), ("Fix", "pending")]
    await gateway.send_message("/new")
    await gateway.wait_until(lambda: not gateway.sessions[MAIN_SESSION_KEY].plan)


async def test_question_survives_restart_and_takes_option_number(gateway, tools):
    receipt = await tools.start_call("ask_user", question="Which one?", options=["SQLite", "Postgres"])
    confirm = await gateway.wait_for_confirm()
    await gateway.restart()
    with pytest.raises(MuntinError, match="is a question"):
        await gateway.answer_next_confirm("once")
    assert (await gateway.run_cli("approvals", "answer", confirm.id, "2")).returncode == 0
    assert (await tools.wait_for_result(receipt)).output == "The owner answered: Postgres"


async def test_mentioned_file_counts_as_read_until_it_changes(gateway, tools, project):
    write_files(project, {"whole.txt": "a\r\n", "range.txt": "a\nb\n", "changed.txt": "a\n"})
    await tools.open_project(project)
    await fetch_request_text(gateway, tools.session_key, "@whole.txt @range.txt:1 @changed.txt")
    write_files(project, {"changed.txt": "owner\n"})
    for name, expected_status in (("whole.txt", "ok"), ("range.txt", "failed"), ("changed.txt", "failed")):
        assert (await tools("write", path=name, content="new\n")).status == expected_status


async def test_git_reads_but_cannot_write_from_subdirectory(tools, project, run_git):
    write_files(project, {".gitignore": "*.log", "top.txt": "a", "web/a.txt": "a", "web/b.log": ""})
    run_git(project, "add", "-A")
    run_git(project, "commit", "-qm", "Files")
    write_files(project, {"untracked.txt": "a"})
    await tools.open_project(project / "web")
    output = await tools.run_command("echo b > a.txt; git log -1 --format=%s; git status -s; ls ..")
    assert output == "Files\n M a.txt\nweb"
    result = await tools("exec", command="git commit -qam Change")
    assert result.status == "failed" and f"can open {project}" in result.output
    run_git(project, "commit", "-qam", "Host")
    assert await tools.run_command("git log -1 --format=%s; git status -s") == "Host"
    assert run_git(project, "ls-files", "-t", "top.txt") == "H top.txt"
