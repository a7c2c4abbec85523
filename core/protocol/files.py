"""Requests about a session's files."""

from .wire import GatewayRequest


class ListDirectory(GatewayRequest[list[str]], frozen=True):
    """List `directory`, relative to the session's working directory, for @file completion.

    The name of a directory ends with a slash.
    """

    session: str
    directory: str = ""


class FindFiles(GatewayRequest[list[str]], frozen=True):
    """List the paths under the session's working directory that match `query` fuzzily, best first."""

    session: str
    query: str = ""
