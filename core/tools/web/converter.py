"""A program that converts the HTML on stdin to Markdown. Its argument is the page's URL.

A crafted page can make the converter allocate gigabytes, so it runs as a subprocess with a memory limit.
"""

import resource
import sys

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

MAX_MEMORY_BYTES = 384 << 20
MAX_MARKDOWN_CHARS = 10_000_000
_EXCLUDED_SELECTORS = ["head", "svg", "nav", "footer", "button", "select"]


def main(url: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    options = ConversionOptions(
        base_url=url,
        bullets="-",
        compact_tables=True,
        exclude_selectors=_EXCLUDED_SELECTORS,
        extract_metadata=False,
        hidden_content="reachable",
        preprocessing=PreprocessingOptions(enabled=False),  # it drops forms, which can be the whole page
        skip_images=True,
    )
    result = convert(sys.stdin.buffer.read().decode(), options)
    markdown = (result.content or "").replace(f"]({url}#", "](#")
    if len(markdown) > MAX_MARKDOWN_CHARS or any("depth" in warning.message for warning in result.warnings):
        sys.exit(1)
    sys.stdout.buffer.write(markdown.encode())


if __name__ == "__main__":
    main(sys.argv[1])
