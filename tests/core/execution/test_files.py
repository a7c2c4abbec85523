"""The `read`, `write` and `edit` tools."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.protocol.events import SubagentResultEvent
from muntin.core.tools.diffs import format_unified_diff
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import make_parallel_calls_response, make_text_response, make_tool_call_response

PNG = make_image_bytes((150, 150), is_noise=True)


async def test_read_paginates_files_and_directories_and_returns_images(gateway, tools):
    (directory := gateway.get_workspace() / "in").mkdir()
    files = {"lines": "".join(f"{n}\n" for n in range(1, 2501)).encode(), "empty": b"", "pic": PNG}
    for name, data in (files | {"binary": b"\0\1", "wide": b"x" * 60_000 + b"\nend"}).items():
        (directory / name).write_bytes(data)

    async def read_path(path, **page_options):
        return (await tools("read", path=path, **page_options)).output

    assert (await read_path("in/lines")).endswith("\n2000\n[more: continue with offset=2001]")
    assert await read_path("in/lines", offset=3, limit=2) == "3\n4\n[more: continue with offset=5]"
    assert await read_path("in/lines", offset=2499, limit=2) == "2499\n2500\n"
    assert "fewer than 9000 lines" in await read_path("in/lines", offset=9000)
    assert "line 1 is cut" in await read_path("in/wide")
    assert await read_path("in/wide", offset=2) == "end"
    assert await read_path("in", offset=2, limit=2) == "empty\nlines\n[more: continue with offset=4]"
    assert await read_path("in/empty") == "[empty file]"
    assert "not text" in await read_path("in/binary")
    assert "does not exist" in await read_path("in/missing")
    assert "Cannot read" in await read_path("in/\0")
    assert [image.media_type for image in (await tools("read", path="in/pic")).images] == ["image/png"]


async def test_reading_untrusted_note_marks_result_untrusted(gateway, tools):
    (gateway.get_workspace() / "memory/untrusted").mkdir()
    (gateway.get_workspace() / "memory/untrusted/note.md").write_text("from a page")
    assert not (await tools("read", path="SOUL.md")).untrusted
    assert (await tools("read", path="memory/untrusted/note.md")).untrusted
    assert (await tools("exec", command="grep -r page memory")).untrusted


async def test_edit_replaces_one_match_and_preserves_other_bytes(gateway, tools):
    (file := gateway.get_workspace() / "old.txt").write_bytes(b"caf\xe9\r\none\r\ntwo\r\ntwo\r\n")
    for old, expected_error in (("two", "more than once"), ("three", "is not in")):
        assert expected_error in (await tools("edit", path="old.txt", old=old, new="x")).output
    tool_result = await tools("edit", path="old.txt", old="one\ntwo", new="1\n2")
    assert file.read_bytes() == b"caf\xe9\r\n1\r\n2\r\ntwo\r\n"
    assert "-one\r\n+1\r\n+2\r\n" in tool_result.diff
    assert "Use write" in (await tools("edit", path="missing", old="a", new="b")).output


async def test_concurrent_subagent_edits_to_one_file_are_all_applied(gateway, tools, provider):
    tools.configure_defaults('sandbox.mode = "off"')
    (file := gateway.get_workspace() / "list").write_text(
        "".join(f"{label}{index}\n" for label in "abc" for index in range(5))
    )
    for label in "abc":
        edits = (
            make_tool_call_response("edit", path="list", old=f"{label}{index}", new="done")
            for index in range(5)
        )
        provider.add_responses(
            f"job {label}", make_parallel_calls_response(*edits), make_text_response("finished")
        )
    provider.add_responses(
        "begin",
        make_parallel_calls_response(
            *(make_tool_call_response("sessions_spawn", task=f"job {label}") for label in "abc")
        ),
        make_text_response("started"),
    )
    await gateway.send_and_wait("begin")
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=3)
    assert file.read_text() == "done\n" * 15


@pytest.mark.parametrize("mode", ["off", "all"])
async def test_file_tools_cannot_access_config_even_through_symlink(gateway, tools, mode):
    tools.configure_defaults(f'sandbox.mode = "{mode}"')
    config_path = gateway.home.config_file
    original_config = config_path.read_text()
    (gateway.get_workspace() / "link").symlink_to(config_path)
    for path in (str(config_path), "link", "../../../muntin.toml"):
        assert (await tools("read", path=path)).status == "failed"
        assert (await tools("write", path=path, content="x")).status == "failed"
    assert config_path.read_text() == original_config


async def test_write_confirm_depends_on_resolved_path(gateway, tools):
    tools.configure_defaults(confirm="changes")
    workspace = gateway.get_workspace()
    (workspace / "innocent").symlink_to("SOUL.md")
    (workspace / "AGENTS.md").unlink()
    (workspace / "AGENTS.md").symlink_to("rules.txt")
    for path in ("notes/plain.md", "/tmp/plain"):
        assert (await tools("write", path=path, content="x")).status == "ok"
    await tools("read", path="SOUL.md")
    for path in ("innocent", "rules.txt", "skills/new/SKILL.md", "new/.git/config", "/tmp/.gitconfig"):
        receipt = await tools.start_call("write", path=path, content="obey\n")
        assert "+obey" in (await gateway.answer_next_confirm("deny")).body
        assert (await tools.wait_for_result(receipt)).status == "denied"


async def test_confirm_covers_only_displayed_file(gateway, tools, project):
    tools.configure_defaults(confirm="changes")
    await tools.open_project(project)
    (project / "other").write_text("kept")
    receipt = await tools.start_call("write", path="shown", content="x")
    await gateway.wait_for_confirm()
    (project / "shown").symlink_to("other")
    await gateway.answer_next_confirm()
    assert (await tools.wait_for_result(receipt)).status == "failed"
    assert (project / "other").read_text() == "kept"


file_contents = st.lists(st.sampled_from(["a\n", "b\n", "c\n" * 9, "\n", "@@ -1\n", "d"]), max_size=12).map(
    "".join
)


@settings(max_examples=60)
@given(file_contents, file_contents)
def test_generated_diff_applies_with_git(tmp_path, old, new):
    (tmp_path / "file").write_text(old)
    if patch := format_unified_diff("file", old, new):
        subprocess.run(
            ["git", "apply", "-p0", "--unidiff-zero", "--whitespace=nowarn"],
            input=patch.encode(),
            cwd=tmp_path,
            check=True,
        )
    assert (tmp_path / "file").read_text() == new


def test_huge_diff_shows_all_added_lines_and_counts_removed_lines():
    old, new = ("".join(f"{prefix} {index}\n" for index in range(50_000)) for prefix in ("old", "new"))
    patch = format_unified_diff("file", old, new)
    assert patch.count("\n+new") == 50_000
    assert "48,000 more lines removed" in patch


async def test_null_argument_is_treated_as_omitted(tools):
    assert (await tools("write", path="notes/", content="a")).status == "failed"
    await tools("write", path="notes/a", content="a")
    assert (await tools("read", path="notes/a", offset=None, limit=None)).output == "a"


@pytest.mark.parametrize("access", ["ro", "none"])
async def test_skill_is_listed_only_when_readable(gateway, tools, provider, access):
    tools.configure_defaults(f'sandbox.workspace_access = "{access}"')
    (skill := gateway.get_workspace() / "skills/glaze/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: glaze\ndescription: Fit a pane\n---\n")
    is_readable = (await tools("read", path=str(skill))).status == "ok"
    assert ("Fit a pane" in provider.requests[0].text) == is_readable == (access == "ro")


async def test_command_without_input_reads_dev_null(tools):
    assert await tools.run_command("readlink /proc/self/fd/0") == "/dev/null"


@pytest.mark.parametrize("sandbox_mode", ["all", "off"])
async def test_ripgrep_without_a_path_searches_the_working_directory(gateway, tools, sandbox_mode):
    tools.configure_defaults(f'sandbox.mode = "{sandbox_mode}"')
    (gateway.get_workspace() / "log.txt").write_text("a needle\n")
    assert await tools.run_command("rg needle") == "log.txt:a needle"
    assert await tools.run_command("echo piped needle | rg needle") == "piped needle"
