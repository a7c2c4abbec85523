"""Commands at a terminal, and against a suspended gateway."""

import asyncio
import os
import signal

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import AddJob, JobSettings, ListJobs
from muntin.tui.cli import client
from tests.driver import MUNTIN_EXECUTABLE


async def test_cron_rm_at_terminal_removes_job_only_if_confirmed(gateway):
    await gateway.send_request(AddJob("news", JobSettings(every="1d", message="Go")))
    for answer, expected_job_count in ((b"n\n", 1), (b"y\n", 0)):
        controller_fd, terminal_fd = os.openpty()
        os.write(controller_fd, answer)
        process = await asyncio.create_subprocess_exec(
            MUNTIN_EXECUTABLE, "cron", "rm", "news", stdin=terminal_fd
        )
        await process.wait()
        os.close(controller_fd)
        os.close(terminal_fd)
        assert len(await gateway.send_request(ListJobs())) == expected_job_count


async def test_command_reports_suspended_gateway(stopped_gateway, monkeypatch):
    stopped_gateway.use_subprocess = True
    pid = (await stopped_gateway.start()).hello.pid
    monkeypatch.setattr(client, "IDLE_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(client, "MAX_SUSPENDED_SECONDS", 0.1)
    with client.connect_gateway() as connected_client:
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(MuntinError, match=f"may go on when it resumes.*kill -CONT {pid}"):
            connected_client.send_request(ListJobs())
    with pytest.raises(MuntinError, match="Nothing was sent"):
        client.connect_gateway()
