"""Worker behavior that is the same in a container and on the host."""

import asyncio
import os

import pytest

from muntin.sandbox.errors import SandboxError, WorkerLostError
from tests.sandbox.process_helpers import (
    build_lock_command,
    is_file_locked,
    run_command,
    start_and_wait_for_output,
    wait_until,
)


async def test_command_returns_ordered_output_and_exit_status(worker, working_directory):
    command = 'echo "$PWD"; echo two >&2; echo "$WORD"; cat; exit 3'
    assert await run_command(worker, command, working_directory, env={"WORD": "\x10\x11é"}) == (
        3,
        f"{working_directory}\ntwo\n\x10\x11é\n",
    )
    assert await run_command(worker, 'echo "[$WORD]"; yes | head -1') == (0, "[]\ny\n")
    assert (await run_command(worker, "kill -9 $$"))[0] == -9
    status, output = await run_command(worker, ["no-such-program"])
    assert status == 127
    assert "no-such-program" in output


async def test_interactive_process_reads_stdin_and_separates_stdout_from_stderr(worker, working_directory):
    stdout_chunks, stderr = asyncio.Queue(), bytearray()
    argv = ["sh", "-c", "echo warning >&2; while read line; do echo got $line; done"]
    process = worker.start_process(
        argv, working_directory, stdout_chunks.put_nowait, on_stderr=stderr.extend, stdin=True
    )
    process.write_stdin("one\n")
    assert await stdout_chunks.get() == b"got one\n"
    assert process.is_running
    process.write_stdin(None)
    assert await process.wait_for_exit_code() == 0
    assert stderr == b"warning\n"


async def test_kill_terminates_only_that_process_tree(worker, working_directory):
    other_process = await start_and_wait_for_output(worker, build_lock_command("other"), working_directory)
    detached_command = f"trap '' TERM; (setsid env -i /usr/bin/{build_lock_command('detached')} &); sleep 600"
    process = await start_and_wait_for_output(worker, detached_command, working_directory)
    assert is_file_locked(working_directory / "detached")
    await process.kill()
    assert not is_file_locked(working_directory / "detached")
    assert other_process.is_running
    assert is_file_locked(working_directory / "other")


async def test_background_process_outlives_command_and_stops_when_worker_closes(worker, working_directory):
    background_command = "flock left sh -c 'touch ready; while echo noise; do sleep 0.1; done'"
    command = f"{background_command} & until [ -e ready ]; do sleep 0.01; done"
    assert (await run_command(worker, command, working_directory))[0] == 0
    assert is_file_locked(working_directory / "left")
    await worker.close()
    await wait_until(lambda: not is_file_locked(working_directory / "left"))
    with pytest.raises(WorkerLostError):
        await run_command(worker, "true")


async def test_process_with_unread_stdin_does_not_block_other_commands(worker, working_directory):
    process = await start_and_wait_for_output(worker, "echo up; sleep 600", working_directory, stdin=True)
    process.write_stdin("x" * 1_000_000)
    assert await run_command(worker, "echo fine") == (0, "fine\n")
    await process.kill()
    assert worker.is_alive


async def test_concurrent_commands_have_separate_output_and_leak_no_descriptors(worker):
    results = await asyncio.gather(*(run_command(worker, f"seq {line_count}") for line_count in range(1, 41)))
    assert [len(output.split()) for _, output in results] == list(range(1, 41))
    assert await run_command(worker, "ls /proc/self/fd | wc -l") == (0, "4\n")


async def test_write_replaces_file_content_and_preserves_mode(worker, working_directory):
    path = working_directory / "new/deep/ü.sh"
    await worker.write_file(str(path), "one\ntwo\nthree")
    path.chmod(0o750)
    await worker.write_file(str(path), "1\r\n2\n\udcff")
    assert path.read_bytes() == b"1\r\n2\n\xff"
    assert path.stat().st_mode & 0o777 == 0o750
    assert path.stat().st_uid == os.geteuid()
    assert await worker.read_file(str(path), 100, skip_line_count=1) == b"2\n\xff"
    assert await worker.read_file(str(path), 100, skip_line_count=3) == b""
    assert (await worker.list_directory(str(working_directory / "new"), 0, 10)).names == ["deep/"]
    assert (await worker.list_directory(str(path.parent), 0, 10)).names == ["ü.sh"]


async def test_read_with_large_line_offset_returns_expected_lines(host_worker, working_directory):
    (working_directory / "long").write_text("".join(f"{line_index}\n" for line_index in range(500_000)))
    assert (
        await host_worker.read_file(str(working_directory / "long"), 14, skip_line_count=400_000)
        == b"400000\n400001\n"
    )


async def test_read_rejects_fifo_without_blocking(worker, working_directory):
    os.mkfifo(working_directory / "pipe")
    with pytest.raises(SandboxError, match="not a regular file"):
        await worker.read_file(str(working_directory / "pipe"), 10)


async def test_host_worker_rejects_paths_and_symlinks_outside_roots(host_worker, working_directory, tmp_path):
    (outside_directory := tmp_path / "outside").mkdir()
    (outside_directory / "secret").write_text("secret")
    (working_directory / "door").symlink_to(outside_directory)
    (working_directory / "file").symlink_to(outside_directory / "secret")
    for path in (
        outside_directory / "secret",
        working_directory / "../outside",
        working_directory / "door/secret",
        working_directory / "file",
    ):
        with pytest.raises(SandboxError, match="outside"):
            await host_worker.resolve_path(path)
        for operation in (
            host_worker.read_file(str(path), 10),
            host_worker.write_file(str(path), "x"),
            host_worker.list_directory(str(path), 0, 9),
        ):
            with pytest.raises(SandboxError):
                await operation
    with pytest.raises(SandboxError, match="Read-only"):
        await host_worker.write_file(str(working_directory / "guarded/hook"), "x")
    assert [(file.name, file.read_text()) for file in outside_directory.iterdir()] == [("secret", "secret")]
