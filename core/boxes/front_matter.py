"""The front matter of a Markdown file: YAML, except that an unquoted value may contain anything."""

import re

lazy import yaml

_FRONT_MATTER_PATTERN = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_ENTRY_PATTERN = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)""", re.MULTILINE)


def parse_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the top-level fields of `text` by lower-case name, each as one line, and the body."""
    match = _FRONT_MATTER_PATTERN.match(text)
    if not match:
        return {}, text.strip()
    fields = {
        key.lower().replace("_", "-"): " ".join(_parse_scalar(value.strip()).split())
        for key, value in _ENTRY_PATTERN.findall(match[1])
    }
    return fields, text[match.end() :].strip()


def _parse_scalar(source: str) -> str:
    """Parse a quoted or block scalar as YAML. Return others unchanged: YAML rejects a colon in them."""
    if not source.startswith(('"', "'", "|", ">")):
        return source
    try:
        return str(yaml.load(f"value: {source}", yaml.BaseLoader)["value"])
    except yaml.YAMLError, RecursionError:
        return source
