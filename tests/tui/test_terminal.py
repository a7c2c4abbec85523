"""The installed command on real terminals."""

import asyncio
import os
import pty
import re
import signal
import subprocess
from contextlib import closing

import pytest

from muntin.core import launcher
from muntin.core.paths import write_private_file
from muntin.core.protocol.events import UserMessageEvent
from muntin.core.protocol.sessions import LoadDraft
from tests.driver import MAIN_SESSION_KEY, MUNTIN_EXECUTABLE, TIMEOUT_SECONDS
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response
from tests.terminals import TmuxDriver, run_sshd

pytestmark = pytest.mark.usefixtures("isolated_env")


@pytest.fixture
def tmux(home):
    with TmuxDriver(home) as tmux:
        yield tmux


async def test_multiline_paste_and_ime_input_are_sent_only_on_enter(gateway, tmux):
    tmux.start_muntin(size=(80, 24))
    await tmux.wait_for_text("You are talking to")
    tmux.send_keys("one", "C-j")
    await tmux.wait_for_text("❯ one")
    for paste_flags, last_line in ((["-p"], "three"), ([], "five")):
        tmux.run_command("load-buffer", "-", input=f"and\n{last_line}\n")
        tmux.run_command("paste-buffer", *paste_flags)
        await tmux.wait_for_text(last_line)
    tmux.send_keys("-l", "\x1b[0;;28450:23383u")
    await tmux.wait_for_text("漢字")
    tmux.send_keys("Enter")
    assert (
        await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)
    ).text == "one\nand\nthree\nand\nfive\n漢字"
    tmux.send_keys("C-p")
    await tmux.wait_for_text("Commands")
    tmux.send_keys("Escape", "x")
    await tmux.wait_for_text("main ❯ x")
    tmux.send_keys("C-x", "d")
    assert await tmux.wait_for_exit_status() == 0


async def test_external_editor_updates_draft_and_restores_screen(gateway, tmux):
    tmux.start_muntin(VISUAL="sed -i s/rough/polished/")
    await tmux.wait_for_text("You are talking to")
    tmux.send_keys("rough words", "C-x", "e")
    await tmux.wait_for_text("❯ polished words", "You are talking to")
    tmux.send_keys("!")
    await tmux.wait_for_text("❯ polished words!")


async def test_ascii_mode_with_no_color_emits_only_uncolored_ascii(gateway, tmux):
    gateway.write_config("[ui]\nascii = true")
    tmux.start_muntin(NO_COLOR="1", size=(120, 30))
    await tmux.wait_for_text("You are talking to")
    tmux.send_keys("/spawn look", "Enter")
    await tmux.wait_for_text("1 look", "done")
    assert tmux.get_format_variable("window_bell_flag") == "1"
    for keys, text in ((["C-x", "w"], "Sessions"), (["C-x", "?"], "At a confirm")):
        assert tmux.text.isascii()
        tmux.send_keys(*keys)
        await tmux.wait_for_text(text)
    assert tmux.text.isascii() and not re.search(r"[\[;][34]8;", tmux.run_command("capture-pane", "-p", "-e"))


async def test_no_color_emits_only_text_attribute_codes(gateway, tmux):
    gateway.write_config(defaults='sandbox.mode = "off"')
    gateway.provider.add_responses("make it", make_text_response("# Plan\n```py\nif made: pass\n```"))
    gateway.provider.add_responses("go on", make_tool_call_response("exec", command="touch made"))
    await gateway.send_and_wait("make it")
    await gateway.send_message("go on")
    tmux.start_muntin(NO_COLOR="1")
    await tmux.wait_for_text("if made: pass", "1 to confirm")
    tmux.send_keys("C-p")
    await tmux.wait_for_text("Commands")
    sgr_codes = set(
        ";".join(re.findall(r"\x1b\[([\d;]*)m", tmux.run_command("capture-pane", "-p", "-e"))).split(";")
    )
    assert {"1", "7"} <= sgr_codes <= {"0", "1", "3", "4", "7", "39", "49"}


async def test_unknown_agent_prints_one_line_and_exits_1(gateway, tmux):
    tmux.start_muntin("--agent", "nobody")
    assert await tmux.wait_for_exit_status() == 1
    assert "muntin: There is no agent nobody" in tmux.text and "Traceback" not in tmux.text


async def test_screen_saves_draft_and_exits_when_terminal_closes(gateway):
    gateway.provider.add_responses(
        "go", make_text_response("one two three four", barrier=(barrier := StreamBarrier()))
    )
    receipt = await gateway.send_message("go")
    master_fd, slave_fd = pty.openpty()
    # In a new session the process has no controlling terminal, so it receives no SIGHUP.
    with subprocess.Popen(
        [MUNTIN_EXECUTABLE], stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, start_new_session=True
    ) as screen_process:
        try:
            os.close(slave_fd)
            for expected_output, input_bytes in ((b"one two", b"@"), (b"@", b"")):
                while expected_output not in await asyncio.to_thread(os.read, master_fd, 1 << 20):
                    pass
                os.write(master_fd, input_bytes)
            os.close(master_fd)
            await asyncio.to_thread(screen_process.wait, TIMEOUT_SECONDS)
        finally:
            screen_process.kill()
    barrier.resume_stream()
    assert (await gateway.wait_for_turn_end(receipt)).reply == "one two three four"
    assert (await gateway.send_request(LoadDraft(MAIN_SESSION_KEY))).draft == "@"


async def test_screen_restarts_crashed_gateway_immediately_and_stopped_gateway_on_send(stopped_gateway, tmux):
    stopped_gateway.provider.add_responses("hello", make_text_response("Hi there."))
    tmux.start_muntin()
    try:
        await tmux.wait_for_text("You are talking to")
        tmux.send_keys("hel")
        os.kill(initial_pid := launcher.find_gateway_pid(stopped_gateway.home), signal.SIGKILL)
        await tmux.wait_until(
            lambda: launcher.find_gateway_pid(stopped_gateway.home) not in (None, initial_pid)
        )
        await tmux.wait_for_text_absent("Reconnecting")
        launcher.stop_gateway(stopped_gateway.home)
        await tmux.wait_for_text("The gateway has stopped", "❯ hel")
        assert not launcher.find_gateway_pid(stopped_gateway.home)
        tmux.send_keys("lo", "Enter")
        await tmux.wait_for_text("Hi there.")
        tmux.send_keys("C-q")
        await tmux.wait_for_exit_status()
    finally:
        launcher.stop_gateway(stopped_gateway.home)


async def test_host_option_renders_locally_over_ssh_and_reconnects_without_loss(gateway, tmux, tmp_path):
    gateway.provider.add_responses(
        "go", make_text_response("one two three four", barrier=(barrier := StreamBarrier()))
    )
    write_private_file(tmp_path / "near" / "muntin.toml", "")
    with run_sshd(tmp_path, gateway.home) as search_path:
        tmux.start_muntin("--host", "far", PATH=search_path, MUNTIN_HOME=tmp_path / "near")
        await tmux.wait_for_text("You are talking to", " far ")
        tmux.send_keys("go", "Enter")
        await tmux.wait_for_text("one two")
        tmux.send_keys("kept")
        os.kill(int((tmp_path / "ssh.pid").read_text()), signal.SIGKILL)
        barrier.resume_stream()
        await tmux.wait_for_text("one two three four", "idle", "❯ kept")
        assert tmux.text.count("one two") == 1
        tmux.send_keys("C-q")
        assert await tmux.wait_for_exit_status() == 0
    assert [file.name for file in (tmp_path / "near").iterdir()] == ["muntin.toml"]

    tmux.disconnect_client()
    tmux.start_muntin("--host", "far", PATH=search_path)
    assert await tmux.wait_for_exit_status() == 1
    assert "Cannot reach muntin on far" in tmux.text and "Connection refused" in tmux.text


async def test_host_option_carries_sandbox_server_to_local_port(gateway, tmux, tmp_path):
    gateway.write_config(defaults='tools.confirm = "never"')
    command = "cd /tmp && echo served > page && python3 -m http.server 3000"
    gateway.provider.add_responses(
        "serve", make_tool_call_response("exec", command=command, background=True), make_text_response("up")
    )
    with run_sshd(tmp_path, gateway.home) as search_path:
        tmux.start_muntin("--host", "far", PATH=search_path, MUNTIN_HOME=tmp_path / "near")
        await tmux.wait_for_text("You are talking to")
        tmux.send_keys("serve", "Enter")
        await tmux.wait_for_text("http://127.0.0.1:")
        local_port = int(re.search(r"http://127\.0\.0\.1:(\d+)", tmux.text)[1])
        assert local_port != gateway.sessions[MAIN_SESSION_KEY].ports[0].host_port
        reader, writer = await asyncio.open_connection("127.0.0.1", local_port)
        with closing(writer):
            writer.write(b"GET /page HTTP/1.0\r\n\r\n")
            assert (await reader.read()).endswith(b"served\n")
        tmux.send_keys("C-q")
        assert await tmux.wait_for_exit_status() == 0


async def test_russian_layout_keys_and_alt_enter_work_after_malformed_sequences(gateway, tmux):
    tmux.start_muntin(size=(80, 24))
    await tmux.wait_for_text("You are talking to")
    tmux.send_keys("-l", "junk\x1b[1089::99;5u\x1b[9999999uone")
    tmux.send_keys("M-Enter", "two")
    await tmux.wait_for_text("two")
    tmux.send_keys("Enter")
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)).text == "one\ntwo"
    tmux.send_keys("-l", "\x1b[1095::120;5u\x1b[1074::100;;1074u")  # ctrl+x, then d
    assert await tmux.wait_for_exit_status() == 0
