"""Credential storage with a real gnome-keyring on a private D-Bus, and with no keyring."""

import asyncio
import os
import signal
import subprocess
from contextlib import closing

import keyring
import pytest
import secretstorage
from keyring.backends import SecretService, fail, null

from muntin.core.boxes import system_keyring
from muntin.core.boxes.credentials import CredentialStore
from muntin.core.errors import MuntinError
from muntin.core.paths import HomePaths

DBUS_CONFIG_TEMPLATE = """<busconfig><listen>unix:dir={directory}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


@pytest.fixture
def set_keyring_backend(monkeypatch):
    return lambda backend: monkeypatch.setattr(keyring.core, "_keyring_backend", backend)


@pytest.fixture
async def gnome_keyring(home, set_keyring_backend, monkeypatch):
    """The daemon's process. Its bus activates no services, so no unlock prompt can appear."""
    (home.data_directory / "bus.conf").write_text(DBUS_CONFIG_TEMPLATE.format(directory=home.data_directory))
    command = ["dbus-daemon", "--print-address", "--config-file", home.data_directory / "bus.conf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bus:
        address = bus.stdout.readline().strip()
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
        with subprocess.Popen(
            ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"],
            stdin=subprocess.PIPE,
            env={"PATH": os.defpath, "HOME": str(home.data_directory), "DBUS_SESSION_BUS_ADDRESS": address},
        ) as daemon:
            try:
                daemon.stdin.write(b"test")
                daemon.stdin.close()
                while not SecretService.Keyring.viable:
                    await asyncio.sleep(0.02)
                set_keyring_backend(SecretService.Keyring())
                monkeypatch.setattr(system_keyring, "KEYRING_TIMEOUT_SECONDS", 60)
                yield daemon
            finally:
                daemon.kill()
                bus.kill()


def list_keyring_secrets():
    with closing(secretstorage.dbus_init()) as bus:
        return sorted(item.get_secret() for item in secretstorage.get_default_collection(bus).get_all_items())


async def test_keyring_entries_are_isolated_per_home_and_agent(gnome_keyring, home):
    owners = [
        (home, "main"),
        (home, "work"),
        (HomePaths.from_directory(home.data_directory / "other"), "main"),
    ]
    for index, owner in enumerate(owners):
        assert (
            await CredentialStore(*owner).add_credential("openai", "default", f"sk-{index}")
        ).store == "keyring"
    await CredentialStore(home, "work").add_credential("secret", "TOKEN", "t0ken")

    assert [await CredentialStore(*owner).read_credential("openai", "default") for owner in owners] == [
        "sk-0",
        "sk-1",
        "sk-2",
    ]
    assert "sk-0" not in CredentialStore(home, "main").path.read_text()
    await CredentialStore(home, "work").clear_credentials()
    assert list_keyring_secrets() == [b"sk-0", b"sk-2"]
    assert await CredentialStore(home, "work").read_secret("TOKEN") is None


async def test_locked_keyring_raises_error_and_add_falls_back_to_file(gnome_keyring, home):
    await CredentialStore(home, "main").add_credential("openai", "default", "sk-1")
    with closing(secretstorage.dbus_init()) as bus:
        secretstorage.get_default_collection(bus).lock()
    credential_store = CredentialStore(home, "main")

    with pytest.raises(MuntinError, match="the keyring is locked"):
        await credential_store.read_credential("openai", "default")
    with pytest.raises(MuntinError, match="the keyring is locked"):
        await credential_store.clear_credentials()
    assert len(credential_store.list_profiles()) == 1

    replacement_profile = await credential_store.add_credential("openai", "default", "sk-2")
    assert (replacement_profile.store, replacement_profile.note) == ("file", "the keyring is locked")
    assert await credential_store.read_credential("openai", "default") == "sk-2"


async def test_unresponsive_keyring_raises_timeout_error(gnome_keyring, home, monkeypatch):
    await CredentialStore(home, "main").add_credential("openai", "default", "sk-1")
    monkeypatch.setattr(system_keyring, "KEYRING_TIMEOUT_SECONDS", 0.1)
    gnome_keyring.send_signal(signal.SIGSTOP)

    with pytest.raises(MuntinError, match="the keyring does not answer"):
        await CredentialStore(home, "main").read_credential("openai", "default")
    assert await CredentialStore(home, "main").read_credential("anthropic", "default") is None


class PlainTextKeyring(null.Keyring):
    __module__ = "keyrings.alt.file"
    priority = 1


@pytest.mark.parametrize("backend", [fail.Keyring, null.Keyring, PlainTextKeyring])
async def test_key_is_stored_in_private_file_without_secure_keyring(home, set_keyring_backend, backend):
    set_keyring_backend(backend())
    credential_store = CredentialStore(home, "main")

    profile, _ = await asyncio.gather(
        credential_store.add_credential("openai", "a", "sk-1"),
        credential_store.add_credential("secret", "PEM", "two\nlines\n"),
    )

    assert (profile.store, profile.note) == ("file", "")
    assert (
        credential_store.path.stat().st_mode & 0o777,
        credential_store.path.parent.stat().st_mode & 0o777,
    ) == (0o600, 0o700)
    assert await CredentialStore(home, "main").read_credential("openai", "a") == "sk-1"
    assert await CredentialStore(home, "main").read_secret("PEM") == "two\nlines"


async def test_corrupt_key_file_is_reported_and_not_overwritten(home):
    credential_store = CredentialStore(home, "main")
    await credential_store.add_credential("openai", "a", "sk-1")
    credential_store.path.write_text('{"openai": {"a": "sk-1"')

    with pytest.raises(MuntinError, match=r"keys\.json is damaged"):
        await credential_store.add_credential("openai", "b", "sk-2")
    assert "sk-1" in credential_store.path.read_text()


async def test_keyring_that_starts_after_first_use_is_detected(
    gnome_keyring, home, set_keyring_backend, monkeypatch
):
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND", raising=False)
    monkeypatch.setattr(keyring.backend.get_all_keyring, "saved_result", [fail.Keyring()], raising=False)
    set_keyring_backend(fail.Keyring())

    assert (
        await CredentialStore(home, "main").add_credential("openai", "default", "sk-a")
    ).store == "keyring"
