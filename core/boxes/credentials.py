"""One agent's credentials: provider API keys, and named secrets such as a channel's token.

`keys.json` indexes all of them, and contains a value only if the keyring could not store it. Listing
therefore needs no keyring, and a keyring failure is never reported as a missing key.
"""

import asyncio
import re
from pathlib import Path

import msgspec
lazy from keyring.backend import KeyringBackend

from ..errors import MuntinError, UsageError
from ..paths import HomePaths, read_user_file, write_private_file
from ..protocol.models import SECRET_PROVIDER, CredentialProfile
from .system_keyring import KeyringError, NoKeyringError, call_keyring

MAX_SECRET_CHARS = 16_000

# Maps provider and profile name to the value, or to None if the value is in the keyring.
CredentialIndex = dict[str, dict[str, str | None]]


class CredentialStore:
    """Stores credentials in the system keyring, with a private file as the fallback."""

    def __init__(self, home: HomePaths, agent_id: str, directory: Path | None = None) -> None:
        """Use the box of `agent_id`, or `directory` for agent-independent secrets, such as a channel's."""
        directory = directory or home.agents_directory / agent_id
        self.path = directory / "state" / "keys.json"
        self._agent_id = agent_id
        self._keyring_service = f"muntin {directory}"
        self._cached_values: dict[tuple[str, str], str] = {}
        self._write_lock = asyncio.Lock()

    def list_profiles(self, provider: str | None = None) -> list[CredentialProfile]:
        """List the stored profiles, oldest first, without values. Named secrets have `SECRET_PROVIDER`."""
        return [
            CredentialProfile(self._agent_id, stored_provider, name, "keyring" if value is None else "file")
            for stored_provider, names in self._read_index().items()
            for name, value in names.items()
            if provider in (None, stored_provider)
        ]

    async def read_credential(self, provider: str, name: str) -> str | None:
        """Return the value, or None if none is stored. Raise `MuntinError` if the keyring fails."""
        names = self._read_index().get(provider, {})
        if name not in names:
            return None
        return (
            names[name]
            or self._cached_values.get((provider, name))
            or await self._read_from_keyring(provider, name)
        )

    async def add_credential(self, provider: str, name: str, value: str) -> CredentialProfile:
        """Store `value` in the keyring, or else in `keys.json`, replacing any value of the same `name`."""
        value = validate_secret(value) if provider == SECRET_PROVIDER else validate_api_key(value)
        if not re.fullmatch(r"[\w.:@+/ -]{1,200}", name):
            raise UsageError(f"{name[:200]!r} is not a valid key name. Use letters, digits, - and _.")
        async with self._write_lock:
            index, file_value, note = self._read_index(), None, ""
            try:
                await call_keyring(
                    lambda backend: backend.set_password(self._keyring_service, f"{provider}/{name}", value)
                )
                self._cached_values[provider, name] = value
            except KeyringError as error:
                file_value, note = value, "" if isinstance(error, NoKeyringError) else str(error)
            index.setdefault(provider, {})[name] = file_value
            self._write_index(index)
        return CredentialProfile(self._agent_id, provider, name, "file" if file_value else "keyring", note)

    async def remove_credential(self, provider: str, name: str) -> None:
        """Delete a credential. If its value is in a keyring that fails, keep it listed and raise."""

        def delete_password(backend: KeyringBackend) -> None:
            if backend.get_password(self._keyring_service, f"{provider}/{name}") is not None:
                backend.delete_password(self._keyring_service, f"{provider}/{name}")

        async with self._write_lock:
            index = self._read_index()
            in_keyring = index.get(provider, {}).pop(name, "") is None
            try:
                # The keyring may also hold an older value of a key that is now in the file.
                await call_keyring(delete_password)
            except KeyringError as error:
                if in_keyring:
                    raise self._build_unavailable_error(provider, name, error) from None
            self._cached_values.pop((provider, name), None)
            self._write_index(index)

    async def clear_credentials(self) -> None:
        for profile in self.list_profiles():
            await self.remove_credential(profile.provider, profile.name)

    async def read_secret(self, name: str) -> str | None:
        return await self.read_credential(SECRET_PROVIDER, name)

    async def _read_from_keyring(self, provider: str, name: str) -> str:
        try:
            value = await call_keyring(
                lambda backend: backend.get_password(self._keyring_service, f"{provider}/{name}")
            )
        except KeyringError as error:
            raise self._build_unavailable_error(provider, name, error) from None
        if not value:
            command_arguments = (
                f"{name} --secret" if provider == SECRET_PROVIDER else f"{provider} --name {name}"
            )
            raise MuntinError(
                f"The keyring no longer holds {self._agent_id}'s {provider} key {name!r}. "
                f"Run: muntin auth add {command_arguments} --agent {self._agent_id}"
            )
        self._cached_values[provider, name] = value
        return value

    def _build_unavailable_error(self, provider: str, name: str, error: KeyringError) -> KeyringError:
        return KeyringError(
            f"{self._agent_id}'s {provider} key {name!r} is in the keyring, but {error}. "
            "Unlock it, or add the key again to keep it in a private file instead."
        )

    def _read_index(self) -> CredentialIndex:
        try:
            return msgspec.json.decode(read_user_file(self.path) or "{}", type=CredentialIndex)
        except msgspec.DecodeError:
            raise MuntinError(f"{self.path} is damaged. Move it away, then add the keys again.") from None

    def _write_index(self, index: CredentialIndex) -> None:
        text = msgspec.json.encode({provider: names for provider, names in index.items() if names})
        try:
            write_private_file(self.path, text.decode())
        except OSError as error:
            raise MuntinError(f"Cannot write {self.path}: {error.strerror}.") from None


def validate_secret(raw_value: str) -> str:
    value = raw_value.strip().removeprefix("\ufeff")
    if not value:
        raise UsageError("The key is empty.")
    if len(value) > MAX_SECRET_CHARS or "\0" in value:
        raise UsageError(f"That is not a key: a key is text of at most {MAX_SECRET_CHARS:,} characters.")
    return value


def validate_api_key(raw_value: str) -> str:
    """Return `raw_value` as a valid HTTP header value, without surrounding whitespace or quotes."""
    value = validate_secret(raw_value).strip("\"'")
    if not re.fullmatch(r"[!-~]+", value):
        raise UsageError("That is not a key: it has spaces, line breaks or letters that are not ASCII.")
    return value
