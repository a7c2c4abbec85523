import getpass
import os

import pytest
from podman.domain.containers_manager import ContainersManager
from podman.errors import APIError

from muntin.core.commands import doctor
from muntin.core.execution.failure_hints import describe_group_access
from muntin.core.protocol.doctor import RunDiagnostics


async def test_doctor_starts_container_and_reports_each_check(gateway):
    result = await gateway.run_cli("doctor", "--json")
    checks = {check["name"]: check for check in result.json}
    assert result.returncode == 0
    assert checks["container"]["status"] == "ok"
    assert {"subuid", "runtime", "storage", "limits", "linger", "selinux", "keyring"} <= checks.keys()


async def test_doctor_without_podman_fails_with_install_command(gateway, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    result = await gateway.run_cli("doctor")
    assert result.returncode == 1
    assert "apt install podman" in result.stdout


async def test_rejected_cgroup_limits_fall_back_to_rlimits_with_doctor_warning(gateway, tools, monkeypatch):
    original_create = ContainersManager.create

    def reject_pids_limit(self, **options):
        if "pids_limit" in options:
            raise APIError("create", explanation="the requested cgroup controller `pids` is not available")
        return original_create(self, **options)

    monkeypatch.setattr(ContainersManager, "create", reject_pids_limit)
    tools.configure_defaults("sandbox.processes = 77", 'sandbox.memory = "256 MiB"')
    assert await tools.run_command("ulimit -u; ulimit -d") == "77\n262144"
    (limits,) = (check for check in await gateway.send_request(RunDiagnostics()) if check.name == "limits")
    assert limits.status == "warn"
    assert limits.detail.startswith("Podman refuses cgroup limits, so memory is limited for each process")


@pytest.mark.parametrize(("linger_value", "expected_status"), [("no", "warn"), ("yes", "ok")])
async def test_linger_check_warns_only_when_linger_is_off(
    tmp_path, monkeypatch, linger_value, expected_status
):
    (tmp_path / "loginctl").write_text(f"#!/bin/sh\necho Linger={linger_value}")
    (tmp_path / "loginctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (await doctor.check_linger()).status == expected_status


def test_missing_subuid_range_reports_fix_command(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    (tmp_path / "subuid").write_text(f"{getpass.getuser()}:100000:65536\n")
    assert "usermod --add-subuids" in doctor.check_subuid(tmp_path).fix
    (tmp_path / "subgid").write_text("4242:100000:65536\n")
    assert doctor.check_subuid(tmp_path).status == "ok"


async def test_doctor_fails_for_image_that_is_not_pulled(gateway):
    gateway.write_config(defaults='sandbox.image = "localhost/absent"')
    (check,) = (check for check in await gateway.send_request(RunDiagnostics()) if check.name == "image")
    assert check.status == "fail"
    assert "podman pull localhost/absent" in check.detail


@pytest.mark.parametrize(
    ("free_blocks", "free_inodes", "expected_status"),
    [(1 << 20, 9, "ok"), (1 << 14, 9, "warn"), (0, 9, "fail"), (1 << 20, 0, "fail")],
)
def test_disk_check_counts_blocks_and_inodes(
    tmp_path, monkeypatch, free_blocks, free_inodes, expected_status
):
    usage = os.statvfs_result(
        (4096, 4096, 1 << 21, free_blocks, free_blocks, 99, free_inodes, free_inodes, 0, 255)
    )
    monkeypatch.setattr(os, "statvfs", lambda path: usage)
    assert doctor.check_disk_space([tmp_path]).status == expected_status


def test_project_writable_through_supplementary_group_gets_hint(tmp_path, monkeypatch):
    assert describe_group_access(tmp_path) is None
    stat_result = tmp_path.stat()
    monkeypatch.setattr(os, "geteuid", lambda: stat_result.st_uid + 1)
    monkeypatch.setattr(os, "getegid", lambda: stat_result.st_gid + 1)
    monkeypatch.setattr(os, "getgroups", lambda: [stat_result.st_gid])
    assert "setfacl" in describe_group_access(tmp_path)
