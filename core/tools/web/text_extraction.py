"""Conversion of a downloaded page to text for the model."""

import re
import sys
from html import unescape
from pathlib import Path
from tempfile import TemporaryFile

from w3lib.encoding import html_to_unicode

from ....sandbox.subprocess_output import capture_output
from ...errors import MuntinError
from .download import DownloadedPage

CONVERSION_TIMEOUT_SECONDS = 10
_CONVERTER_SCRIPT = Path(__file__).with_name("converter.py")
_HTML_MEDIA_TYPES = ("text/html", "application/xhtml+xml")
_BINARY_MEDIA_TYPE_PREFIXES = ("image/", "audio/", "video/", "application/pdf")
_MARKUP_PATTERN = re.compile(r"(?is)<(script|style)\b.*?(?:</\1\s*>|\Z)|<[^<>]*>")


async def extract_text(page: DownloadedPage, url: str) -> str:
    """Return the text of `page`, resolving its links against `url`.

    HTML becomes Markdown without navigation and footers, or plain text if the converter exceeds a limit.
    """
    # As in browsers: a BOM, the header, a meta tag or XML declaration, and then detection.
    _, text = html_to_unicode(page.charset and f"text/html; charset={page.charset}", page.body, url=url)
    if "\0" in text[:8192] or page.media_type.startswith(_BINARY_MEDIA_TYPE_PREFIXES):
        raise MuntinError("The response is not text. Download it with a command if you need it.")
    if page.media_type not in _HTML_MEDIA_TYPES:
        return text
    with TemporaryFile() as file:
        file.write(text.encode(errors="replace"))
        file.seek(0)
        markdown = await capture_output(
            sys.executable,
            "-P",
            _CONVERTER_SCRIPT,
            url,
            stdin=file,
            timeout_seconds=CONVERSION_TIMEOUT_SECONDS,
        )
    return " ".join(unescape(_MARKUP_PATTERN.sub(" ", text)).split()) if markdown is None else markdown
