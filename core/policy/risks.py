"""The risk categories, and the patterns that detect them in commands, code and MCP tool names."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..config.tools import MCP_SEPARATOR
from .action import RiskCategory
from .git_risks import can_discard_work

RISK_DESCRIPTIONS: dict[RiskCategory, str] = {
    "deleting": "deletes files or data",
    "discarding": "can discard uncommitted changes",
    "permissions": "changes permissions",
    "deploying": "deploys or publishes code",
    "exporting": "sends data out",
    "posting": "posts where others can read it",
}

_MAX_INSPECTED_ARGUMENT_CHARS = 500  # per argument, which bounds the matching time
# These take free text, so `git commit -m push` must not count as a push.
_FREE_TEXT_COMMAND_PATTERN = re.compile(r"git (add|commit|mv|stash push)( |$)")
_HTTP_BODY_OPTION_PATTERN = (
    r"-[a-zA-Z]*[dFTK].*|--(data|form|json|upload|config|post|body).*|(-X|--\w+=)?(POST|PUT|PATCH)"
)

# Each row is a program pattern, followed by patterns that must each match one of its arguments.
_COMMAND_RISK_PATTERNS: dict[RiskCategory, tuple[tuple[str, ...], ...]] = {
    "deleting": (
        (r"rm|rmdir|unlink|shred|truncate|wipefs|mkfs.*|rimraf|trash.*|dropdb|userdel",),
        ("dd", "of=.*"),
        ("find", "-delete"),
        ("rsync|tar", "--(delete|remove).*"),
        ("git", "rm|clean|restore|prune|filter-branch|filter-repo"),
        ("git", "reset", "--hard"),
        ("git", "checkout|switch", r"--|\.|-f|--force|--discard-changes"),
        ("git", "branch|tag|update-ref", "-[a-z]*[dD][a-z]*|--delete"),
        ("git", "stash|worktree|reflog", "drop|clear|remove|expire|delete"),
        ("git", "push", r"-[a-z]*[fd][a-z]*|--force.*|--delete|--mirror|[:+].*"),
        ("docker|podman|kubectl|helm|gh|aws|gcloud|gsutil|az", "rmi?|rb|prune|uninstall|delete.*"),
        ("terraform|tofu|pulumi|cdk", "destroy"),
        ("sqlite3|psql|mysql|redis-cli", r"(?i:.*\b(drop|delete|truncate|flushall|flushdb)\b.*)"),
        ("curl|http|xh", "(-X|--request=)?DELETE"),
        ("crontab", "-r"),
    ),
    "permissions": (
        ("chmod|chown|chgrp|chattr|setfacl|setcap|sudo|doas|su|passwd|useradd|usermod|groupmod|visudo",),
        ("install", "-[a-zA-Z]*[mog].*|--(mode|owner|group).*"),
        ("git", "--chmod.*"),
        ("aws|gcloud|gsutil", ".*(iam|acl).*"),
    ),
    "deploying": (
        (r".*(deploy|publish|release).*|ansible.*|vercel|netlify|flyctl|fly|heroku|serverless|wrangler",),
        ("git|docker|podman|buildah|gem|helm", "push"),
        ("twine", "upload"),
        (
            r"npm|pnpm|yarn|bun|cargo|poetry|uv|hatch|flit|make|just|task|rake|mvn|gradlew?|firebase|sam|cdk",
            r"(\w+[:_-])?(deploy|publish|release).*",
        ),
        ("kubectl|helm", "apply|create|replace|patch|rollout|scale|set|install|upgrade|rollback"),
        ("terraform|tofu|pulumi", "apply|up"),
        ("aws|gcloud|az", "deploy.*|update-.*"),
        ("gh", "release|pr|workflow", "create|upload|merge|run"),
    ),
    "exporting": (
        ("scp|sftp|ftp|lftp|ssh|nc|ncat|netcat|socat|telnet|rclone|pg_dump|pg_dumpall|mysqldump|mongodump",),
        ("rsync", ".*:.*"),
        ("curl|wget", _HTTP_BODY_OPTION_PATTERN),
        ("curl|wget|http|https|xh", r".*\0.*"),  # a dynamic URL or header can contain any data
        ("http|https|xh", "POST|PUT|PATCH|[^:]*[=@].*"),
        ("aws|gsutil|gcloud|az", "cp|mv|sync|rsync|upload.*|put-.*"),
    ),
    "posting": (
        ("mail|mailx|sendmail|mutt|msmtp|swaks|toot",),
        ("git", "send-email"),
        ("gh|glab", "create|comment|review|edit|close|reopen|note"),
        ("gh|glab", "api", "-[fFX].*|--(field|raw-field|method|input).*"),
    ),
}

# Patterns for inline source code, such as the argument of `python -c`.
_CODE_RISK_PATTERNS: dict[RiskCategory, str] = {
    "deleting": r"rmtree|unlink|rmdir|\bremove(dirs)?\s*\(|\brm(Sync|_rf)?\b|truncate",
    "permissions": r"chmod|chown",
    "exporting": r"urllib|requests|http\.client|httpx|socket|ftplib|\bfetch\s*\(",
    "posting": r"smtplib",
}

# Keywords for an MCP tool's name, which is the only available evidence of its effect.
_TOOL_NAME_RISK_KEYWORDS: dict[RiskCategory, str] = {
    "deleting": "delete|remove|drop|destroy|purge|erase|wipe|trash",
    "permissions": "chmod|chown|grant|revoke|share|invite",
    "deploying": "deploy|publish|push|merge|rollout",
    "exporting": "upload|export",
    "posting": "post|send|reply|comment|tweet|create",
}


def detect_tool_risk(tool_name: str) -> RiskCategory | None:
    name_tokens = [
        token.lower() for token in re.findall("[A-Z]?[a-z]+", tool_name.partition(MCP_SEPARATOR)[2])
    ]
    if name_tokens[:1] in (["get"], ["list"], ["read"], ["search"]):
        return None
    return next(
        (
            risk
            for risk, keywords in _TOOL_NAME_RISK_KEYWORDS.items()
            if set(keywords.split("|")) & set(name_tokens)
        ),
        None,
    )


def detect_command_risks(argv: Sequence[str]) -> frozenset[RiskCategory]:
    argv = [argument[:_MAX_INSPECTED_ARGUMENT_CHARS] for argument in argv]
    program = PurePosixPath(argv[0]).name
    git_risks: set[RiskCategory] = (
        {"discarding"} if program == "git" and can_discard_work(argv[1:]) else set()
    )
    if _FREE_TEXT_COMMAND_PATTERN.match(" ".join(argv[:3])):
        argv = [program, *(argument for argument in argv if argument.startswith("-"))]
    return frozenset(
        risk
        for risk, rules in _COMMAND_RISK_PATTERNS.items()
        for program_pattern, *argument_patterns in rules
        if re.fullmatch(program_pattern, program)
        and all(
            any(re.fullmatch(argument_pattern, argument, re.S) for argument in argv[1:])
            for argument_pattern in argument_patterns
        )
    ).union(git_risks)


def detect_code_risks(code: str) -> frozenset[RiskCategory]:
    return frozenset(risk for risk, pattern in _CODE_RISK_PATTERNS.items() if re.search(pattern, code))
