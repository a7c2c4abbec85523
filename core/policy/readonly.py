"""The programs that are known to be read-only, and the arguments under which they are."""

import re
from collections.abc import Callable, Sequence

from .shell_parser import DYNAMIC_TEXT_MARKER

Argv = Sequence[str]
ArgumentPredicate = Callable[[Argv], bool]


def build_option_denylist(short_flags: str, options: str = "") -> ArgumentPredicate:
    """Build a predicate that rejects `short_flags` and `options`, even when clustered or abbreviated."""

    def is_denied_argument(argument: str) -> bool:
        option_name = argument.partition("=")[0]
        if option_name.startswith((DYNAMIC_TEXT_MARKER, "-")) and DYNAMIC_TEXT_MARKER in option_name:
            return True
        if option_name.startswith("--"):
            return option_name != "--" and any(option.startswith(option_name) for option in options.split())
        return argument in options.split() or (
            argument.startswith("-") and any(flag in argument for flag in short_flags)
        )

    return lambda arguments: not any(map(is_denied_argument, arguments))


def build_pattern_allowlist(pattern: str) -> ArgumentPredicate:
    """Build a predicate that accepts arguments that match `pattern` when each is followed by a newline."""
    return lambda arguments: (
        not any("\n" in argument for argument in arguments)
        and re.fullmatch(pattern, "".join(f"{argument}\n" for argument in arguments)) is not None
    )


def map_names_to_predicate(names: str, predicate: ArgumentPredicate) -> dict[str, ArgumentPredicate]:
    return dict.fromkeys(names.split(), predicate)


def _accept_any_arguments(arguments: Argv) -> bool:
    return True


_FILE_LIST_PATTERN = r"(?:[^-\0\n].*\n)*"
_OPTIONAL_FILE_PATTERN = r"(?:[^-\0\n][^\0\n]*\n)?"
_SED_ADDRESS_PATTERN = r"(?:\d+|\$|/[^/\\[\0\n]*/)"
_SED_REGEX_PATTERN = r"(?:[^/\\[\0\n]|\\[^\0\n]|\[\^?[^][/\\\0\n^][^][/\\\0\n]*\])*"
_SED_COMMAND_PATTERN = (
    rf"(?:{_SED_ADDRESS_PATTERN}(?:,(?:{_SED_ADDRESS_PATTERN}|\+\d+))?)? ?"
    rf"(?:[pdq=]|s/{_SED_REGEX_PATTERN}/(?:[^/\\\0\n]|\\[^\0\n])*/[gipI\d]*)"
)
# awk writes only by redirecting a print, and runs a command only through these tokens.
_AWK_PROGRAM_PATTERN = r"(?!-|.*(?:system|getline|@|print.*(?:>(?!=)|\|)))[^\0\n]+\n"
_GIT_DENIED_OPTIONS = "--output --ext-diff --open-files-in-pager --help"
_GIT_LIST_OPTIONS_PATTERN = (
    r"(?:(?:-[arvl]+|--(?:all|remotes|verbose|list|show-current|(?:sort|format)=.*))\n)*"
)

_READ_ONLY_GIT_SUBCOMMANDS: dict[str, ArgumentPredicate] = {
    **map_names_to_predicate(
        "status log diff show blame shortlog describe rev-parse rev-list ls-files ls-tree cat-file "
        "show-ref for-each-ref merge-base diff-tree check-ignore count-objects name-rev version "
        "--version",
        build_option_denylist("", _GIT_DENIED_OPTIONS),
    ),
    "grep": build_option_denylist("O", _GIT_DENIED_OPTIONS),
    "branch": build_pattern_allowlist(
        rf"{_GIT_LIST_OPTIONS_PATTERN}(?:(?:--list|--contains|--merged|--no-merged)\n{_OPTIONAL_FILE_PATTERN})?"
    ),
    "tag": build_pattern_allowlist(rf"(?:(?:-l|--list)\n{_FILE_LIST_PATTERN})?(?:--sort=.*\n)?"),
    "remote": build_pattern_allowlist(rf"(?:-v\n)?|get-url\n{_FILE_LIST_PATTERN}"),
    "stash": build_pattern_allowlist(r"(?:list|show)\n(?:(?:-p|--stat)\n)*"),
    "reflog": build_pattern_allowlist(r"(?:show\n)?(?:(?:-|-n\n)\d+\n)?"),
    "submodule": build_pattern_allowlist(r"status\n"),
    "symbolic-ref": build_pattern_allowlist(r"(?:--short\n)?HEAD\n"),
    "worktree": build_pattern_allowlist(r"list\n"),
    "config": build_pattern_allowlist(
        r"(?:--(?:global|local|show-origin)\n)*(?:-l\n|--list\n|(?:--get\n)?\w+\.[\w.]+\n)"
    ),
}


def _is_read_only_git_command(arguments: Argv) -> bool:
    while arguments and (
        arguments[0] == "--no-pager"
        or (arguments[0] == "-C" and DYNAMIC_TEXT_MARKER not in "".join(arguments[1:2]))
    ):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    return (
        bool(arguments)
        and arguments[0] in _READ_ONLY_GIT_SUBCOMMANDS
        and _READ_ONLY_GIT_SUBCOMMANDS[arguments[0]](arguments[1:])
    )


READ_ONLY_PROGRAMS: dict[str, ArgumentPredicate] = {
    **map_names_to_predicate(
        ": basename cat cd cksum cmp column comm cut df diff dirname du echo egrep exit expand expr "
        "false fgrep fold free getconf grep groups head hexdump id jq locale ls lsb_release lscpu md5sum "
        "nl nproc od paste printenv ps pwd readlink realpath rev seq sha1sum sha256sum sha512sum sleep "
        "stat strings tac tail tr true tty type uname uptime wc whereis which whoami yes zcat",
        _accept_any_arguments,
    ),
    **map_names_to_predicate(
        "python python3 cargo rustc uv curl", build_pattern_allowlist(r"(?:--version|-V)\n")
    ),
    **map_names_to_predicate("node npm gcc cc make", build_pattern_allowlist(r"(?:--version|-v)\n")),
    **map_names_to_predicate("java ruby", build_pattern_allowlist(r"--version\n")),
    **map_names_to_predicate(
        "pip pip3", build_pattern_allowlist(r"(?:--version|-V|list|freeze)\n|show\n(?:\w[\w.-]*\n)+")
    ),
    **map_names_to_predicate("env mount umask wait", build_pattern_allowlist("")),
    "awk": build_pattern_allowlist(
        rf"(?:-F\n?[^\0\n]+\n|-v\n\w+=[^\0\n]*\n)*{_AWK_PROGRAM_PATTERN}{_FILE_LIST_PATTERN}"
    ),
    "base64": build_option_denylist("o", "--output"),
    "date": build_pattern_allowlist(
        r"(?:(?:-u|-R|-I\w*|--utc|--iso-8601\S*|--date=.*|-d\n[^\0\n]*|\+.*)\n)*"
    ),
    "fd": build_option_denylist("xX", "--exec --exec-batch"),
    "file": build_option_denylist("Cz", "--compile --uncompress"),
    "find": build_option_denylist("", "-delete -exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf"),
    "git": _is_read_only_git_command,
    "hostname": build_pattern_allowlist(r"(?:-[fsiI]\n)?"),
    "printf": lambda arguments: (
        bool(arguments) and not re.search(r"^-|\0|%[^a-zA-Z%]*[hjlLtz]*n", arguments[0])
    ),
    "read": build_pattern_allowlist(r"(?:-r\n)?(?:[a-z_]+\n)+"),
    "rg": build_option_denylist("z", "--pre --hostname-bin --search-zip"),
    "sed": build_pattern_allowlist(
        rf"(?:-[nEr]+\n)*(?:-e\n)?{_SED_COMMAND_PATTERN}(?:(?:; ?|\n-e\n){_SED_COMMAND_PATTERN})*;?\n"
        rf"{_FILE_LIST_PATTERN}"
    ),
    "set": build_pattern_allowlist(r"(?:[-+][eux]+\n|[-+][eux]*o\npipefail\n)*"),
    "sort": build_option_denylist("oT", "--output --compress-program --temporary-directory"),
    # An archive name with a colon refers to a remote host.
    "tar": build_pattern_allowlist(r"-?(?=\w*t)[tvzjJ]+f\n[^-:\0\n][^:\0\n]*\n"),
    "test": build_option_denylist("", "-v -R"),
    "tree": build_option_denylist("oR"),
    "ulimit": build_pattern_allowlist(r"(?:-[a-zA-Z]+\n)*"),
    "uniq": build_pattern_allowlist(rf"(?:-[cdui]+\n)*{_OPTIONAL_FILE_PATTERN}"),
    "unzip": build_pattern_allowlist(rf"-l\n{_OPTIONAL_FILE_PATTERN}"),
    "xxd": build_pattern_allowlist(rf"(?:-[ls]\n\d+\n)*{_OPTIONAL_FILE_PATTERN}"),
}


def is_read_only_command(argv: Argv) -> bool:
    predicate = READ_ONLY_PROGRAMS.get(re.sub(r"^(/usr)?/bin/", "", argv[0]))
    return predicate is not None and predicate(argv[1:])


def is_harmless_variable(name: str) -> bool:
    """Return whether setting the variable `name` is safe.

    Others, such as PATH or GIT_EXTERNAL_DIFF, can make a read-only program run another program.
    """
    return re.fullmatch(r"[a-z_][a-z0-9_]*|LANG|LC_[A-Z]+|TZ|NO_COLOR|COLUMNS|IFS", name) is not None
