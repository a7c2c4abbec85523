"""The secret values in `.env` files. Settings such as `PORT=3000` are not secrets, and stay readable."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ..text_encoding import decode_text
from .secret_masks import PrefixedSecret, Secret, WordSecret

_MIN_SUBSTRING_CHARS = 6  # a shorter value occurs inside other words by chance
_ASSIGNMENT_PATTERN = re.compile(
    r"""^[ \t]*(?:\#[ \t]*)?(?:export[ \t]+)?(?P<prefix>(?P<name>[A-Za-z_][\w.-]*)[ \t]*(?:=|:[ ])[ \t]*)
    (?:(?P<quote>["'`])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)|(?P<bare>[^\n]*))""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_SECRET_NAME_PATTERN = re.compile(
    r"(?i)secret|passw|passphrase|credential|private|mnemonic|seed_?phrase"
    r"|(key|token|salt|pepper|(?<!by)(?<!com)pass)s?(?![a-z])"
    r"|(?<![a-z])(pwd?|pat|pin|auth|jwt|cookie|bearer|signature)(?![a-z])"
)
_PASSWORD_NAME_PATTERN = re.compile(r"(?i)secret|pass|pwd|mnemonic|phrase|(?<![a-z])(pw|pin)(?![a-z])")
# Unlike CACHE_KEY or JWT_AUDIENCE, these name a credential whatever the value is.
_CREDENTIAL_NAME_PATTERN = re.compile(
    r"(?i)(api|access|admin|app|auth|client|encryption|license|master|private|signing)[_.-]?key"
    r"|(token|credential|salt|pepper|(?<![a-z])pat)s?[_\d]*$"
)
_PLACEHOLDER_VALUE_PATTERN = re.compile(
    r"(?i).{1,2}|x+|\W+|0+|1234(5(67?)?)?|change[_-]?(me|it|this)|replace[_-]?me|placeholder|example|sample"
    r"|dummy|fake|todo|tbd|unset|empty|redacted|foo|bar|foobar|default|required|optional|(en|dis)abled"
    r"|(my|your|test|dev|db)?[_-]?(pass|passwd|password|pwd|secret|token|key|api[_-]?key)"
    r"|admin|root|user|guest|app|dev|development|local|localhost|test|testing|demo|docker"
    r"|postgres|postgresql|mysql|mariadb|mongo|mongodb|redis|rabbitmq|minio|minioadmin|elastic|neo4j"
)
_SETTING_NAME_PATTERN = re.compile(
    r"(?i)[_.](path|file|dir|url|uri|host|domain|port|name|type|user|username|email|provider|method|mode|header"
    r"|prefix|algorithm|enabled|ttl|timeout|expiry|expiration|expires(_in)?|length|size|limit|model|region"
    r"|backend|driver|engine|hasher|manager|policy|scheme|source|storage|store|strategy|field|version)$"
    r"|(?<![a-z])(max|min|num)(?![a-z])"
)
_NON_SECRET_PATTERN = re.compile(
    r"(?i)true|false|yes|no|on|off|null|none|\d{0,3}|\$\{?\w+\}?|\$\(.*\)|\[\w+\]"
)
_URL_PASSWORD_PATTERN = re.compile(r"(://[^\s:/@]*:)([^\s/]+|(?!\d+/)[^\s@]+)@")
_URL_USER_PATTERN = re.compile(r"://([^\s:/@]+):[^\s@/]*@")
_URL_PARAMETER_PATTERN = re.compile(r"(?i)([?&;]\w*(?:key|token|secret|password|pwd|sig)=)([^&;\s]+)")
_RANDOM_TOKEN_PATTERN = re.compile(
    r"(?=[a-zA-Z]*+\d)(?=\d*+[a-zA-Z])[a-zA-Z\d]{16}"
    r"|^(sk-|[sr]k_(live|test)_|hf_|gh[opsu]_|github_pat_|glpat-|xox[a-z]-|SG\.|AIza)[\w.-]{20}"
    r"|/T[A-Z\d]+/B[A-Z\d]+/\w{16}"  # a Slack webhook
)
_ADDRESS_PATTERN = re.compile(r"(\w+://[\w.-]+|localhost|\d+(\.\d+){3})(:\d+)?(/[a-z\d./_-]*)?")
_IDENTIFIER_PATTERN = re.compile(r"([A-Z]?[a-z]{2,14}(?![a-z])[_.-]?)++")
# How `env`, YAML, JSON, Python and Node.js print a variable, up to its value.
_ASSIGNMENT_FORMATS = ("{}=", '{}="', "{}='", "{}: ", '{}: "', "{}: '", '{}": "', '{}":"', "{}': '")


def register_env_secrets(data: bytes, secrets: dict[str, Secret]) -> None:
    """Add the secrets in the `.env` file `data` to `secrets`. A name with a second value becomes `NAME#2`."""
    for name, secret in _parse_env_secrets(data):
        if secret not in secrets.values():
            unique_name, suffix = name, 1
            while unique_name in secrets:
                unique_name = f"{name}#{(suffix := suffix + 1)}"
            secrets[unique_name] = secret


@lru_cache(maxsize=256)
def _parse_env_secrets(data: bytes) -> list[tuple[str, Secret]]:
    text = decode_text(data)
    matches = list(_ASSIGNMENT_PATTERN.finditer(text))
    public_values = {_get_value(match) for match in matches if not _is_secret_name(match["name"])}
    public_values.update(_URL_USER_PATTERN.findall(text))
    secrets = [
        (match["name"], secret)
        for match in matches
        for secret in _iter_assignment_secrets(match, public_values)
    ]
    if b"\r\n" in data:
        secrets += [
            (name, secret.replace("\n", "\r\n")) for name, secret in secrets if isinstance(secret, str)
        ]
    return secrets


def _get_value(match: re.Match[str]) -> str:
    return match["quoted"] if match["quote"] else re.split(r"(?:^|\s)#", match["bare"])[0].strip()


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME_PATTERN.search(name)) and not _SETTING_NAME_PATTERN.search(name)


def _iter_assignment_secrets(match: re.Match[str], public_values: set[str]) -> Iterator[Secret]:
    """Yield the secrets in one assignment, as written in the file and as a program receives them."""
    name, prefix = match["name"], match["prefix"] + (match["quote"] or "")
    value = _get_value(match)
    if _NON_SECRET_PATTERN.fullmatch(value):
        return
    is_secret_name = _is_secret_name(name)
    is_password_name = is_secret_name and bool(_PASSWORD_NAME_PATTERN.search(name))
    if not is_password_name and _ADDRESS_PATTERN.fullmatch(value):
        is_secret_name = False  # such as AUTH_SERVER=127.0.0.1
    is_prose = not prefix.rstrip("\"'` \t").endswith("=") and " " in value  # such as "# Key: ask an admin"
    if is_prose:
        return
    embedded_secrets = _URL_PASSWORD_PATTERN.findall(value) + _URL_PARAMETER_PATTERN.findall(value)
    is_path = value.startswith(("/", "./", "~/")) and ("." in value or len(value) < 20)
    if embedded_secrets and not is_secret_name:
        for embedded_prefix, embedded_value in embedded_secrets:
            if not _NON_SECRET_PATTERN.fullmatch(embedded_value):
                yield _build_secret((embedded_prefix,), embedded_value, public_values)
    elif not is_path and (is_secret_name or _RANDOM_TOKEN_PATTERN.search(value)):
        prefixes = (prefix, *(template.format(name) for template in _ASSIGNMENT_FORMATS))
        is_credential = is_password_name or _CREDENTIAL_NAME_PATTERN.search(name)
        if not is_credential and (_IDENTIFIER_PATTERN.fullmatch(value) or _is_short_or_plain(value)):
            yield PrefixedSecret(prefixes, value)  # such as CACHE_KEY=user_cache
        else:
            yield _build_secret(prefixes, value, public_values)
        if match["quote"] == '"' and "\\" in value:
            unescaped_value = re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), value)
            yield _build_secret(prefixes, unescaped_value, public_values)


def _is_short_or_plain(value: str) -> bool:
    is_plain_word = len(value) < 12 and bool(re.fullmatch(r"[A-Z]?[a-z_-]+|\d{1,7}", value))
    return is_plain_word or len(value) < _MIN_SUBSTRING_CHARS


def _build_secret(prefixes: tuple[str, ...], value: str, public_values: set[str]) -> Secret:
    """Return the credential `value` to be masked everywhere, or after `prefixes` if it is a placeholder.

    A plain word in `public_values`, such as a password that equals the user name, counts as a placeholder.
    """
    if _is_short_or_plain(value) and (value in public_values or _PLACEHOLDER_VALUE_PATTERN.fullmatch(value)):
        return PrefixedSecret(prefixes, value)
    return WordSecret(value) if len(value) < _MIN_SUBSTRING_CHARS else value
