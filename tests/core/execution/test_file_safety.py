"""The file tools and commands lose no content, and show no secret."""

import os
import re
from io import BytesIO

import pytest
from aiohttp import web
from PIL import Image

from muntin.core.protocol.events import DeliveryEvent, ToolEndedEvent
from muntin.sandbox.worker import env_files
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.images import make_image_bytes
from tests.fakes.mcp import format_server_config, make_text_result, run_mcp_server
from tests.fakes.provider import make_parallel_calls_response, make_text_response, make_tool_call_response


@pytest.fixture
def file(gateway, tools):
    tools.configure_defaults('sandbox.mode = "off"')
    (path := gateway.get_workspace() / "notes.txt").write_text("one\ntwo\n")
    return path


async def write_notes(tools):
    return (await tools("write", path="notes.txt", content="new\n")).output


async def test_write_requires_complete_current_read_in_context(gateway, tools, file):
    assert "Read it first" in await write_notes(tools)
    await tools("read", path="notes.txt", limit=1)
    assert "only a part" in await write_notes(tools)
    await tools("read", path="notes.txt", offset=2)
    file.write_text("owner\n")
    assert "has changed" in await write_notes(tools)
    await tools("edit", path="notes.txt", old="own", new="writ")
    assert "not replaced" in await write_notes(tools)
    await tools("read", path="notes.txt")
    await gateway.send_message("/new")
    assert "Read it first" in await write_notes(tools)
    assert file.read_text() == "writer\n"

    await tools("read", path="notes.txt")
    await tools("edit", path="notes.txt", old="writer", new="again")
    await gateway.restart()
    assert "Changed" in await write_notes(tools)
    assert (await tools("write", path="notes.txt", content="last")).status == "ok"


async def test_read_in_same_reply_does_not_allow_write(gateway, provider, file):
    calls = (
        make_tool_call_response("read", path="notes.txt"),
        make_tool_call_response("write", path="notes.txt", content=""),
    )
    provider.add_responses("both", make_parallel_calls_response(*calls), make_text_response("done"))
    await gateway.send_and_wait("both")
    assert [event.status for event in await gateway.get_events(MAIN_SESSION_KEY, ToolEndedEvent)] == [
        "ok",
        "failed",
    ]


async def test_change_during_confirm_refuses_write(gateway, tools, file):
    await tools("read", path="notes.txt")
    tools.configure_defaults('sandbox.mode = "off"', confirm="always")
    receipt = await tools.start_call("write", path="notes.txt", content="new\n")
    await gateway.wait_for_confirm()
    file.write_text("owner\n")
    await gateway.answer_next_confirm()
    assert "has changed" in (await tools.wait_for_result(receipt)).output
    assert file.read_text() == "owner\n"


async def test_edits_are_atomic_and_keep_metadata(tools, file):
    file.chmod(0o750)
    edits = [{"old": "o", "new": "0", "all": True}, {"old": "tw0", "new": "2"}]
    assert (
        "Edit 3 of 3"
        in (await tools("edit", path="notes.txt", edits=[*edits, {"old": "z", "new": ""}])).output
    )
    assert "3 replacements" in (await tools("edit", path="notes.txt", edits=edits)).output
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("0ne\n2\n", 0o750)
    assert (await tools("edit", path="notes.txt", old="2")).status == "failed"
    file.with_name("second").hardlink_to(file)
    assert "2 hard links" in (await tools("edit", path="notes.txt", old="2", new="3")).output


async def test_file_in_read_only_directory_is_written_in_place(tools, file):
    file.parent.chmod(0o500)
    tool_result = await tools("edit", path="notes.txt", old="one\n", new="")
    file.parent.chmod(0o700)
    assert (tool_result.status, file.read_text()) == ("ok", "two\n")


async def test_similar_path_is_named(tools, file):
    for path in ("note.txt", "@notes.txt:2", "workspace/Notes.txt"):
        assert f"Did you mean {file}?" in (await tools("read", path=path)).output
    assert f"but {file} does" in (await tools("write", path="notes.txt ", content="x")).output
    assert (await tools("write", path="notes2.txt", content="x")).status == "ok"


async def test_continuation_hints_read_all_of_a_long_line(tools, file):
    file.write_text(expected := "".join(f"ü{number}" for number in range(10_000)), "utf-16")
    text, arguments = "", {}
    while match := re.search(
        r"\n\[.*offset=(\d+), column=(\d+)\]",
        page := (await tools("read", path="notes.txt", **arguments)).output,
    ):
        text += page[: match.start()]
        arguments = {"offset": int(match[1]), "column": int(match[2])}
    assert text + page == expected
    assert "Changed" in await write_notes(tools)


async def test_file_over_size_limit_is_read_in_pages(tools, file):
    file.write_bytes((b"x" * 1023 + b"\n") * 17_000 + b"last\n")
    assert (await tools("read", path="notes.txt", offset=17_001)).output == "last\n"
    assert (await tools("read", path="notes.txt")).output.endswith("x\n[more: continue with offset=28]")


async def test_image_is_scaled_or_refused(gateway, tools, file):
    file.write_bytes(data := make_image_bytes((100, 9000)))
    await tools("read", path="notes.txt")
    context = await (await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)).event_log.load_context()
    (image,) = [*entry.event.images for entry in context if isinstance(entry.event, ToolEndedEvent)]
    assert Image.open(BytesIO(image.data)).height == 2000
    file.write_bytes(data[: len(data) // 2])
    tool_result = await tools("read", path="notes.txt")
    assert (tool_result.status, tool_result.images) == ("failed", ())


async def test_env_secrets_reach_programs_but_not_the_provider(provider, tools, project):
    (project / "web").mkdir()
    (project / "web/.env.local").write_text("API_KEY=sk-nested-1234\n")
    await tools.open_project(project)
    assert await tools.run_command(". web/.env.local; echo $API_KEY ${#API_KEY}") == "[API_KEY] 14"
    assert await tools.run_command("echo TOKEN=new-$((6 * 7))-value > .env; cat .env") == "TOKEN=[TOKEN]"
    content = (await tools("read", path=".env")).output + "PORT=1\n"
    assert "\n TOKEN=[TOKEN]\n+PORT=1" in (await tools("write", path=".env", content=content)).diff
    assert (project / ".env").read_text() == "TOKEN=new-42-value\nPORT=1\n"
    assert "is the mask of a secret" in (await tools("write", path="copy", content=content)).output
    assert (await tools("write", path="app.py", content="config[TOKEN]")).status == "ok"
    assert not any(secret in provider.requests[-1].text for secret in ("nested-1234", "42-value"))


async def test_model_hears_of_failed_background_command_in_next_turn(gateway, provider, tools, file):
    os.mkfifo(fifo := file.with_name("fifo"))
    await tools("exec", command="exec sleep 600", background=True)
    await tools("exec", command="cat fifo; exit 3", background=True)
    await tools("process", action="kill", id=1)
    fifo.write_text("port in use")
    report = await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    await gateway.send_and_wait("any news?")
    assert report.source == "background command 2"
    assert r"[exit 3]\nport in use" in provider.requests[-1].text


async def test_text_before_a_nul_byte_is_readable(tools, file):
    file.write_bytes(b"a log line\n" * 3000 + b"\0")
    assert (await tools("read", path="notes.txt", limit=1)).output.startswith("a log line\n")
    assert "NUL bytes" in (await tools("read", path="notes.txt", offset=2999)).output


async def test_edit_detaches_installed_file_and_keeps_links_of_source_file(tools, file, tmp_path):
    (package := file.parent / "node_modules/package").mkdir(parents=True)
    (store_file := tmp_path / "store").write_text("one")
    (package / "index.js").hardlink_to(store_file)
    (package / file.name).hardlink_to(file)
    for path in (package / "index.js", file):
        assert (await tools("edit", path=str(path), old="one", new="1")).status == "ok"
    assert (store_file.read_text(), (package / "index.js").read_text()) == ("one", "1")
    assert (package / file.name).read_text() == "1\ntwo\n"


async def test_env_secret_is_masked_in_attachment_and_mcp_result_and_never_overwritten(
    gateway, provider, tools, project
):
    (project / "api").mkdir()
    (env_file := project / "api/.dev.vars").write_text(expected := "TOKEN=sk-nested-1234\n")
    (project / "debug.log").write_text("sent sk-nested-1234")

    async def read_env_file(request, params):
        return make_text_result(env_file.read_text())

    async with run_mcp_server() as server:
        server.add_tool("file", read_env_file)
        tools.configure_defaults(format_server_config("disk", url=server.url))
        await tools.open_project(project)
        await gateway.send_and_wait("see @debug.log and @api/.dev.vars", tools.session_key)
        assert "sent [TOKEN]" in provider.requests[-1].text
        assert (await tools("disk__file")).output == "TOKEN=[TOKEN]\n"
        for content in ("TOKEN=[TOKEN]", 'A=1\nTOKEN = "[TOKEN]"'):
            assert "is the mask" in (await tools("disk__file", content=content)).output
            assert "is the mask" in (await tools("exec", command=f"echo '{content}' > {env_file}")).output
    assert await tools.run_command(r"echo a=[OTHER] b=\[TOKEN\] | tee log") == "a=[OTHER] b=[TOKEN]"
    assert env_file.read_text() == expected
    assert "nested-1234" not in provider.requests[-1].text


def test_env_search_finds_distant_files_and_reports_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(env_files, "NEAR_DIRECTORY_COUNT", 1)
    monkeypatch.setattr(env_files, "MAX_SCANNED_DIRECTORIES", 3)
    (tmp_path / "a/b/c/d").mkdir(parents=True)
    (tmp_path / "a/b/c/d/.env").write_text("A=1")
    assert env_files.read_env_files(str(tmp_path / "a/b")) == (["A=1"], True)
    assert env_files.read_env_files(str(tmp_path / "a")) == ([], False)


async def test_incomplete_env_search_is_reported_once(tools, file):
    file.with_name(".env").write_text("\n" * (env_files.MAX_ENV_FILE_BYTES + 1))
    assert "may not be masked" in await tools.run_command("echo first")
    assert await tools.run_command("echo second") == "second"


async def test_checkout_asks_for_a_file_but_not_for_a_branch(gateway, tools, project, run_git):
    (project / "notes").write_text("committed")
    run_git(project, "add", "notes")
    run_git(project, "commit", "-m", "Add notes")
    run_git(project, "branch", "fix/feature")
    tools.configure_defaults(confirm="risky")
    await tools.open_project(project)
    await tools.run_command("git checkout fix/feature && git branch second")
    await tools.run_command("git checkout -q second")
    receipt = await tools.start_call("exec", command="git checkout fix/feature; git checkout notes")
    assert "can discard" in (await gateway.answer_next_confirm("deny")).reason
    await tools.wait_for_result(receipt)


async def test_checkout_of_project_branch_name_asks_in_other_repository(gateway, tools, project, run_git):
    run_git(project, "commit", "--allow-empty", "-m", "Start")
    run_git(project, "branch", "notes")
    tools.configure_defaults('sandbox.mode = "off"', confirm="risky")
    await tools.open_project(project)
    await tools.run_command(f"cd {project} && git checkout -q notes")
    for command in (
        "cd other && git checkout notes",
        "(pushd other; git checkout notes)",
        "git -C other checkout notes",
        "sh -c 'cd other; git checkout notes'",
        "GIT_DIR=other/.git git checkout notes",
        "env GIT_DIR=other/.git git checkout notes",
    ):
        receipt = await tools.start_call("exec", command=command)
        assert "can discard" in (await gateway.answer_next_confirm("deny")).reason
        await tools.wait_for_result(receipt)


async def test_write_after_restart_does_not_swap_two_secrets_with_one_name(gateway, tools, file):
    (env_file := file.with_name(".env")).write_text("TOKEN=old-value-1\n")
    await tools("read", path=".env")
    env_file.write_text(expected := "TOKEN=new-value-2\n# TOKEN=old-value-1\n")
    content = (await tools("read", path=".env")).output
    await gateway.restart()
    assert "Read it again" in (await tools("write", path=".env", content=content + "A=1\n")).output
    content = (await tools("read", path=".env")).output
    for suffix in ("A=1\n", "A=2\n"):
        await tools("write", path=".env", content=content + suffix)
        assert env_file.read_text() == expected + suffix


async def test_utf16_env_file_and_plain_word_password_are_masked_in_output(tools, file):
    file.with_name(".env").write_text("TOKEN=sk-wide-1234\r\nPW=hunter\r\n", "utf-16")
    output = await tools.run_command("cat .env; echo TOKEN=late-5678 | iconv -t utf-16 | tee .env.local")
    assert "TOKEN=[TOKEN]\r\nPW=[PW]" in (output := output.replace("\0", ""))
    assert "TOKEN=[TOKEN#2]" in output
    assert await tools.run_command(". <(iconv -f utf-16 .env | tr -d '\r'); echo $PW") == "[PW]"


async def test_mcp_protocol_error_is_masked_and_untrusted(tools, file):
    (env_file := file.with_name(".env")).write_text("TOKEN=sk-error-1234")

    async def return_error(request, params):
        error = {"code": -32603, "message": f"cannot parse {env_file.read_text()}"}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "error": error})

    async with run_mcp_server() as server:
        server.add_tool("parse", return_error)
        tools.configure_defaults(format_server_config("disk", url=server.url))
        result = await tools("disk__parse")
    assert (result.status, result.untrusted) == ("failed", True)
    assert "cannot parse TOKEN=[TOKEN]" in result.output
