"""User-facing exceptions and their formatting."""


class MuntinError(Exception):
    """A failure whose message states the cause and the fix. It is shown without a traceback."""


class UsageError(MuntinError):
    """A malformed request. A CLI command exits with status 2."""


def format_error(error: MuntinError | OSError) -> str:
    """Format `error` as a sentence. An `OSError` includes its file name and omits its errno."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def format_internal_error(error: Exception) -> str:
    """Format the user-facing message for an unexpected `error`, which the caller has logged."""
    return f"muntin had an internal error ({type(error).__name__}). Run: muntin logs"
