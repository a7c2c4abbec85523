"""Remove credentials from the URLs in a registry setting."""

import re

# The URL keeps its host, so an install fails there, and does not fall back to a public registry.
TOKEN_PLACEHOLDER = "TOKEN-REMOVED"
# Whitespace separates URLs. Go also uses `,` and `|`, which a password or a query may contain.
_URL_SEPARATOR_PATTERN = re.compile(r"(\s+|[,|](?=[\w+]+://|(?:direct|off)(?:[,|\s]|$)))")
_URL_PATTERN = re.compile(r"(?P<scheme>.*?://)?(?P<user>.*@)?(?P<address>[^?#]*).*")
_SCOPED_PATH_PATTERN = re.compile(r"(.*?://(?:[^/]*@)?[^/:@]+(?::\d+)?/(?:[^@?#]*/)?)@")
_TOKEN_SEGMENT_PATTERN = re.compile(
    r"(?i:.*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*)"  # a UUID
    r"|.*(?<![A-Za-z\d])(?=[A-Za-z]*\d)[A-Za-z\d]{16}.*"  # a long alphanumeric run with a digit
    r"|(?=(.*?[a-z\d][A-Z]){3}).{16,}"  # frequent changes of case
)
_TOKEN_POSITION_PATTERN = re.compile(
    r"(?i)(/(?:t|tokens?|auth|priv|(?:api-?)?key)/"  # conda, MyGet, packagecloud
    r"|^dl\.cloudsmith\.io/(?!public/|basic/)|^[\w.-]+\.fury\.io/(?=[^/]+/(?!simple/?$)[^/]))[^/]+"
)


def strip_url_credentials(text: str) -> str:
    """Remove the user information, query and fragment of each URL in `text`, and any token in its path.

    A path segment is a token if it looks random, or is at a position at which a known registry expects one.
    """
    return "".join(map(_strip_credentials, _URL_SEPARATOR_PATTERN.split(text)))


def _strip_credentials(url: str) -> str:
    if "://" not in url and not re.match(r"(?!git@)[^/]+@[\w-]+\.|[\w-]+(\.[\w-]+)+(:\d+)?/", url):
        return url  # not even a URL without a scheme, which Go and conda accept
    url = _SCOPED_PATH_PATTERN.sub("\\1\0", url)  # the `@` of `/@scope` does not end the user information
    match = _URL_PATTERN.fullmatch(url)
    assert match
    if match["user"] and re.match(r"[^/:@]+(:\d+)?(/[^@]*)?\?|.*@[^@]*/[^@]*\?", match["user"]):
        return _strip_credentials(re.sub(r"(://(?:[^/]*@)?[^?]*)\?.*|\?.*", r"\1", url))  # `@` in the query
    address = _TOKEN_POSITION_PATTERN.sub(rf"\g<1>{TOKEN_PLACEHOLDER}", match["address"])
    host, *segments = address.split("/")
    segments = [TOKEN_PLACEHOLDER if _TOKEN_SEGMENT_PATTERN.fullmatch(part) else part for part in segments]
    return (match["scheme"] or "") + "/".join([host, *segments]).replace("\0", "@")
