"""Error translation for the `sandbox` package, which cannot import `MuntinError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...sandbox.errors import SandboxError
from ..errors import MuntinError


@contextmanager
def translate_sandbox_errors(message_prefix: str = "") -> Iterator[None]:
    """Re-raise a `SandboxError`, after `message_prefix`, or an `OSError` as `MuntinError`."""
    try:
        yield
    except SandboxError as error:
        raise MuntinError(f"{message_prefix}{str(error).rstrip('.')}.") from None
    except OSError as error:
        raise MuntinError(f"Cannot use {error.filename}: {error.strerror}.") from None
