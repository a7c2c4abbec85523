"""Access to the system keyring, which outside a desktop session may be absent, locked or unresponsive."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

lazy import keyring
lazy from keyring.backend import KeyringBackend, get_all_keyring
lazy from keyring.backends.null import Keyring as NullKeyring
lazy from keyring.core import init_backend

from ..errors import MuntinError

KEYRING_TIMEOUT_SECONDS = 5.0

_detection_lock = threading.Lock()


class KeyringError(MuntinError):
    """The keyring is unavailable. This does not indicate whether it contains a given value."""


class NoKeyringError(KeyringError):
    """The system has no secure keyring backend."""


async def call_keyring[T](action: Callable[[KeyringBackend], T]) -> T:
    """Run `action` on the keyring backend, and raise `KeyringError` if it fails or times out.

    It runs on a daemon thread that is abandoned on timeout, so it never blocks process exit.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_action() -> None:
        try:
            future.set_result(action(_select_backend()))
        except Exception as error:
            future.set_exception(_translate_error(error))

    threading.Thread(target=run_action, name="keyring", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(future), KEYRING_TIMEOUT_SECONDS)
    except TimeoutError:
        raise KeyringError("the keyring does not answer, and may be waiting to be unlocked") from None


def _select_backend() -> KeyringBackend:
    """Return a secure backend. If none is known, detect again: a keyring may start after the gateway."""
    if backend := _find_secure_backend():
        return backend
    if not isinstance(keyring.get_keyring(), NullKeyring):  # That backend means that the user disabled it.
        with _detection_lock:
            bus_path = Path(os.environ.get("XDG_RUNTIME_DIR", "/"), "bus")
            if bus_path.is_socket():
                os.environ.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus_path}")
            vars(get_all_keyring).pop("saved_result", None)  # the cache of `jaraco.functools.once`
            init_backend()
    if backend := _find_secure_backend():
        return backend
    raise NoKeyringError("the gateway can reach no keyring")


def _find_secure_backend() -> KeyringBackend | None:
    """Return the highest-priority secure backend. The backends of keyrings.alt are not secure."""
    default_backend = keyring.get_keyring()
    backends: list[KeyringBackend] = getattr(default_backend, "backends", [default_backend])
    for backend in backends:
        if backend.priority >= 1 and not type(backend).__module__.startswith("keyrings.alt"):
            return backend
    return None


def _translate_error(error: Exception) -> KeyringError:
    if isinstance(error, KeyringError):
        return error
    if type(error).__name__ == "KeyringLocked":
        return KeyringError("the keyring is locked")
    return KeyringError(f"the keyring failed with {type(error).__name__}")
