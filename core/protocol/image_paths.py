"""The syntax of image paths in a message, which a remote client and the gateway both parse."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

MAX_IMAGE_FILE_BYTES = 50_000_000
MAX_BARE_PATH_LINES = 5  # a longer message is usually a pasted log or diff, whose paths are not attachments
_MAX_BARE_PATH_CHARS = 10_000
_IMAGE_SUFFIX = re.compile(r"\.(?:png|jpe?g|gif|webp)\b", re.IGNORECASE)
# Terminals quote a dropped file's path, escape its spaces, or write it as a file URL.
_PATH_TOKEN = re.compile(
    r"""(?<![^\s(])(?P<mention>@?)(?:(["'`])(?P<quoted>[^\n]{1,1000}?)\2|(?P<bare>(?:\\.|[^\s\\(]){1,1000}))"""
)


def find_image_paths(text: str) -> dict[str, bool]:
    """Return each image path in `text`, and whether an `@` precedes it."""
    if not _IMAGE_SUFFIX.search(text):
        return {}
    allows_bare_paths = text.count("\n") < MAX_BARE_PATH_LINES and len(text) <= _MAX_BARE_PATH_CHARS
    paths: dict[str, bool] = {}
    for match in _PATH_TOKEN.finditer(text):
        if not (match["mention"] or allows_bare_paths):
            continue
        path = match["quoted"] or re.sub(r"\\(.)", r"\1", match["bare"]).rstrip(".,;:!?)")
        if path.startswith("file:///"):
            path = unquote(urlsplit(path).path)
        if _IMAGE_SUFFIX.fullmatch(Path(path).suffix) and "://" not in path and "\0" not in path:
            paths[path] = paths.get(path) or bool(match["mention"])
    return paths
