"""The errors of a request to an MCP server, and their descriptions."""

import httpx2
import mcp
from mcp.client import oauth
from mcp.shared._per_request_error import PerRequestError

from ...errors import MuntinError
from ...models.failures import describe_root_cause

# The errors that fail one request and leave the connection open.
REQUEST_ERRORS = (mcp.MCPError, PerRequestError, MuntinError, ValueError, RuntimeError)


class HttpResponseError(MuntinError, PerRequestError):
    """An unacceptable HTTP response. The SDK's transport closes on any error of another base class."""


def find_primary_error(error: BaseException) -> BaseException:
    """Return the most specific error in `error`, which may be an exception group."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup((MuntinError, PerRequestError)) or error).exceptions[0]
    cause = error.__cause__
    return cause if isinstance(cause, MuntinError | PerRequestError | httpx2.RequestError) else error


def describe_error(error: BaseException, login_command: str) -> str:
    if isinstance(error, oauth.AuthorizationRequiredError):
        status_code = 403 if error.reason == "insufficient_scope" else 401
        return f"it requires authorization (status {status_code}). Check its headers, or run: {login_command}"
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not register clients. Register one there with the redirect URI "
            "http://localhost:PORT/callback, and set the server's oauth.client_id and oauth.callback_port."
        )
    if isinstance(error, httpx2.RequestError):
        return f"{describe_root_cause(error)}."
    return str(error) or type(error).__name__
