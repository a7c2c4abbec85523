import gzip
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from muntin.core.boxes.credentials import CredentialStore
from muntin.core.channels.connection import get_account_credential_store
from muntin.core.errors import MuntinError
from muntin.core.paths import HomePaths
from muntin.core.protocol.backup import CreateBackup, RestoreBackup
from muntin.core.protocol.channels import AdmitContact, ListContacts
from muntin.core.protocol.config import GetConfig
from muntin.core.protocol.cron import AddJob, JobSettings, ListJobs
from muntin.core.protocol.events import TurnEndedEvent, UserMessageEvent
from tests.driver import MAIN_SESSION_KEY, GatewayHarness
from tests.fakes.provider import StreamBarrier, make_text_response


@pytest.fixture
async def target_gateway(provider, tmp_path):
    """A second, empty home."""
    harness = GatewayHarness(HomePaths.from_directory(tmp_path / "elsewhere"), provider)
    harness.home.config_file.unlink()
    shutil.rmtree(harness.home.agents_directory)
    yield await harness.start()
    await harness.stop()


@pytest.fixture
def archive_path(tmp_path):
    return str(tmp_path / "backup.tar.gz")


def snapshot_directory(directory):
    return {
        str(path.relative_to(directory)): path.readlink()
        if path.is_symlink()
        else path.is_dir() or path.read_bytes()
        for path in directory.rglob("*")
    }


async def test_restore_of_live_backup_preserves_data_and_resumes_turn(
    gateway, target_gateway, provider, archive_path
):
    workspace, barrier = gateway.get_workspace(), StreamBarrier()
    await gateway.send_and_wait("remember the walrus")
    await gateway.send_request(AddJob("brief", JobSettings(every="1d", message="Brief me")))
    await gateway.send_request(AdmitContact("telegram:7"))
    (workspace / os.fsdecode(b"caf\xe9.sh")).touch(0o700)
    (workspace / "hard").hardlink_to(workspace / "SOUL.md")
    (workspace / "out").symlink_to(gateway.home.config_file)
    provider.add_responses("slowly", make_text_response("one two", barrier=barrier))
    receipt = await gateway.send_message("slowly")
    await barrier.wait_until_paused()

    assert (await gateway.run_cli("backup", archive_path)).stdout == f"{archive_path}\n"
    barrier.resume_stream()
    assert (await target_gateway.run_cli("restore", archive_path)).stdout == "Restored main.\n"

    assert (await target_gateway.wait_for_turn_end(receipt)).reply == "one two"
    assert [
        record.text for record in await target_gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)
    ] == ["remember the walrus", "slowly"]
    assert snapshot_directory(target_gateway.get_workspace()) == snapshot_directory(workspace)
    assert os.access(target_gateway.get_workspace() / os.fsdecode(b"caf\xe9.sh"), os.X_OK)
    assert [job.name for job in await target_gateway.send_request(ListJobs())] == ["brief"]
    assert [record.sender for record in await target_gateway.send_request(ListContacts("admitted"))] == [
        "telegram:7"
    ]
    assert target_gateway.home.config_file.read_text() == gateway.home.config_file.read_text()


@pytest.mark.parametrize("include_secrets", [False, True])
async def test_backup_includes_secrets_only_when_requested(
    gateway, target_gateway, provider, archive_path, include_secrets
):
    gateway.write_config(f'[channels.telegram]\nbase_url = "{provider.origin}"')
    await CredentialStore(gateway.home, "main").add_credential("openai", "default", "sk-canary")
    await get_account_credential_store(gateway.home, "telegram", "default").add_credential(
        "telegram", "spare", "1:canary"
    )
    await gateway.send_request(CreateBackup(archive_path, secrets=include_secrets))
    await target_gateway.send_request(RestoreBackup(archive_path))
    with gzip.open(archive_path) as archive_file:
        assert archive_file.read().count(b"canary") == 2 * include_secrets
    assert Path(archive_path).stat().st_mode & 0o777 == 0o600
    assert (
        bool(await CredentialStore(target_gateway.home, "main").read_credential("openai", "default"))
        == include_secrets
    )
    assert (
        bool(
            await get_account_credential_store(target_gateway.home, "telegram", "default").read_credential(
                "telegram", "spare"
            )
        )
        == include_secrets
    )


async def test_restore_imports_tokens_when_existing_config_is_retained(
    gateway, target_gateway, provider, archive_path
):
    gateway.write_config(f'[channels.telegram]\nbase_url = "{provider.origin}"')
    await get_account_credential_store(gateway.home, "telegram", "default").add_credential(
        "telegram", "spare", "1:abc"
    )
    await gateway.send_request(CreateBackup(archive_path, secrets=True))
    target_gateway.write_config()
    await target_gateway.send_request(RestoreBackup(archive_path))
    assert "telegram" not in target_gateway.home.config_file.read_text()
    assert (
        await get_account_credential_store(target_gateway.home, "telegram", "default").read_credential(
            "telegram", "spare"
        )
        == "1:abc"
    )


async def test_restore_over_used_box_requires_replace_and_preserves_keys(gateway, archive_path):
    await gateway.send_and_wait("before")
    await gateway.send_request(CreateBackup(archive_path))
    await gateway.send_and_wait("after")
    (gateway.get_workspace() / "later.txt").write_text("precious")
    await CredentialStore(gateway.home, "main").add_credential("openai", "default", "sk-new")
    with pytest.raises(MuntinError, match="--replace"):
        await gateway.send_request(RestoreBackup(archive_path))
    assert len(await gateway.get_events(MAIN_SESSION_KEY, TurnEndedEvent)) == 2

    await gateway.send_request(RestoreBackup(archive_path, replace=True))
    assert [item.text for item in await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)] == ["before"]
    assert [
        item.read_text() for item in gateway.home.agents_directory.glob(".replaced/*/workspace/later.txt")
    ] == ["precious"]
    assert await CredentialStore(gateway.home, "main").read_credential("openai", "default") == "sk-new"


async def test_restore_of_single_agent_preserves_its_settings(gateway, target_gateway, archive_path):
    gateway.write_config(
        "[agents.main]\n[agents.work]", defaults='tools.allow = "read"', agents=("main", "work")
    )
    await gateway.send_and_wait("private")
    await gateway.send_request(CreateBackup(archive_path, "work"))
    target_gateway.home.config_file.write_text('# mine\n[defaults]\nthinking = "max"\n')
    await target_gateway.send_request(RestoreBackup(archive_path))
    assert await target_gateway.send_request(GetConfig("tools.allow", "work")) == ["read"]
    assert await target_gateway.send_request(GetConfig("thinking", "main")) == "max"
    assert await target_gateway.get_events(MAIN_SESSION_KEY) == []


async def test_backup_rejects_existing_path_and_path_inside_box(gateway):
    for path, expected_error in [
        (gateway.home.config_file, "exists already"),
        (gateway.get_workspace() / "b.tgz", "inside a box"),
    ]:
        with pytest.raises(MuntinError, match=expected_error):
            await gateway.send_request(CreateBackup(str(path)))


def make_tar_entry(name, entry_type=tarfile.REGTYPE, link_target="", **attributes):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = entry_type, link_target
    for key, value in attributes.items():
        setattr(info, key, value)
    return info


WORKSPACE = "agents/main/workspace"
MALICIOUS_ARCHIVES = {
    "climbs out": lambda outside_directory: [make_tar_entry(f"{WORKSPACE}/../../../../planted")],
    "absolute": lambda outside_directory: [make_tar_entry(f"{outside_directory}/planted")],
    "through a link": lambda outside_directory: [
        make_tar_entry(f"{WORKSPACE}/a", tarfile.SYMTYPE, outside_directory),
        make_tar_entry(f"{WORKSPACE}/a/planted"),
    ],
    "link through a link": lambda outside_directory: [
        make_tar_entry(f"{WORKSPACE}/a", tarfile.SYMTYPE, outside_directory),
        make_tar_entry(f"{WORKSPACE}/a/planted", tarfile.SYMTYPE, "x"),
    ],
    "workspace is a link": lambda outside_directory: [
        make_tar_entry(WORKSPACE, tarfile.SYMTYPE, outside_directory)
    ],
    "scratch is a link": lambda outside_directory: [
        make_tar_entry("agents/main/scratch/abc", tarfile.SYMTYPE, outside_directory)
    ],
    "link in the state": lambda outside_directory: [
        make_tar_entry("agents/main/state/models.toml", tarfile.SYMTYPE, outside_directory)
    ],
    "hard link": lambda outside_directory: [
        make_tar_entry(f"{WORKSPACE}/a", tarfile.LNKTYPE, f"{outside_directory}/backup.tar.gz")
    ],
    "pipe": lambda outside_directory: [make_tar_entry(f"{WORKSPACE}/a", tarfile.FIFOTYPE)],
    "larger than the disk": lambda outside_directory: [make_tar_entry(f"{WORKSPACE}/a", size=1 << 60)],
    "endless header": lambda outside_directory: [make_tar_entry("x", tarfile.XHDTYPE, size=1 << 32)],
    "no database": lambda outside_directory: [],
}


@pytest.mark.parametrize("case_name", MALICIOUS_ARCHIVES)
async def test_restore_of_malicious_archive_changes_nothing(gateway, archive_path, tmp_path, case_name):
    manifest = {"format": 1, "agents": ["main"], "config": "", "contacts": [], "keys": {}, "tokens": {}}
    text = json.dumps(manifest).encode()
    with gzip.open(archive_path, "wb") as file:
        file.write(make_tar_entry("manifest.json", size=len(text)).tobuf() + text.ljust(512, b"\0"))
        if case_name != "no database":
            file.write(make_tar_entry("agents/main/box.db").tobuf())
        file.write(
            b"".join(tar_entry.tobuf() for tar_entry in MALICIOUS_ARCHIVES[case_name](str(tmp_path)))
            + bytes(1024)
        )
    original_files = snapshot_directory(gateway.get_workspace())
    with pytest.raises(MuntinError, match="Nothing was restored"):
        await gateway.send_request(RestoreBackup(archive_path, replace=True))
    assert snapshot_directory(gateway.get_workspace()) == original_files
    assert not [
        *tmp_path.glob("planted"),
        *gateway.home.data_directory.rglob("planted"),
        *gateway.home.agents_directory.glob(".*"),
    ]


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: data[:-20], lambda data: data[:-8] + bytes(8), lambda data: b"", lambda data: b"text"],
)
async def test_restore_rejects_corrupt_archive(gateway, tmp_path, corrupt_data):
    archive_path = tmp_path / "backup.tar.gz"
    await gateway.send_request(CreateBackup(str(archive_path)))
    archive_path.write_bytes(corrupt_data(archive_path.read_bytes()))
    with pytest.raises(MuntinError, match="not a muntin backup, or is damaged"):
        await gateway.send_request(RestoreBackup(str(archive_path), replace=True))


async def test_agent_restored_into_empty_home_becomes_default(gateway, target_gateway, archive_path):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    await gateway.send_request(CreateBackup(archive_path, "work"))
    await target_gateway.send_request(RestoreBackup(archive_path))

    assert (await target_gateway.send_and_wait("hello")).outcome == "ok"
    assert list(await target_gateway.send_request(GetConfig("agents"))) == ["work"]
