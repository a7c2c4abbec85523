"""Detection of the git commands that can discard uncommitted work."""

import re
from collections.abc import Callable, Sequence

from .readonly import build_option_denylist
from .shell_parser import DYNAMIC_TEXT_MARKER, UnsupportedSyntaxError, parse_script

type _ArgumentPredicate = Callable[[Sequence[str]], bool]

_GLOBAL_OPTIONS_WITH_VALUE = (
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
)
# Any other name may be an alias of a command that discards.
_NON_DISCARDING_SUBCOMMANDS = """
    add annotate archive blame branch bugreport bundle cat-file check-attr check-ignore check-ref-format
    cherry clone commit commit-graph commit-tree config count-objects credential describe diff diff-files
    diff-index diff-tree difftool fast-export fast-import fetch for-each-ref format-patch fsck gc grep
    hash-object help init interpret-trailers lfs log ls-files ls-remote ls-tree maintenance merge-base
    merge-tree mktree name-rev notes pack-refs patch-id prune pull push range-diff remote repack replace
    request-pull rerere rev-list rev-parse send-email shortlog show show-branch show-ref status subtree
    symbolic-ref tag update-index var verify-commit verify-tag version whatchanged write-tree
"""
_UNAMBIGUOUS_REVISIONS = ("-", "HEAD", "main", "master")
_SHELL_STATE_BUILTINS = ("cd", "pushd", "popd", "source", ".", "export", "builtin", "command", "time")


def _has_option(short_flags: str, options: str) -> _ArgumentPredicate:
    """Build a predicate that finds any of the flags or options, even clustered, abbreviated or dynamic."""
    is_absent = build_option_denylist(short_flags, options)
    return lambda arguments: not is_absent(arguments)


def _is_discarding_checkout(arguments: Sequence[str]) -> bool:
    """Return True unless the operands must be branches. A name alone may be a path, which git overwrites."""
    if _has_option("fpm", "--force --patch --merge --ours --theirs --conflict --pathspec-from-file")(
        arguments
    ):
        return True
    if "--" in arguments[:-1]:
        return True
    operands = [argument for argument in arguments if not argument.startswith("-")]
    names_branch = "--" in arguments or any(
        argument.startswith(("-b", "-B", "-qb", "-t", "--track", "--detach", "--orphan"))
        for argument in arguments
    )
    return not names_branch and (
        len(operands) > 1 or any(name not in _UNAMBIGUOUS_REVISIONS for name in operands)
    )


def find_checkout_operand(argv: Sequence[str]) -> str | None:
    """Return NAME if `argv` is `git checkout NAME`, which discards nothing if NAME is a revision."""
    match [argument for argument in argv if argument not in ("-q", "--quiet")]:
        case ["git", "checkout", name] if re.fullmatch(r"\w[\w./~^+-]*", name):
            return name
    return None


def may_select_other_repository(command: str, project: str) -> bool:
    """Return whether a `git checkout` in `command` may run in a repository other than that of `project`."""
    try:
        script = parse_script(command)
    except UnsupportedSyntaxError:
        return True
    if any(name.startswith("GIT_") for name in script.variable_names):
        return True
    return any(
        # A wrapper such as `sh -c`, `env` or `find -execdir` can set the directory or GIT_DIR itself.
        argv[0] in _SHELL_STATE_BUILTINS or any("checkout" in argument for argument in argv)
        for argv in (simple_command.argv for simple_command in script.commands)
        if argv and argv[0] != "git" and argv != ("cd", project)
    )


def _is_discarding_restore(arguments: Sequence[str]) -> bool:
    is_staged_only = arguments[:1] in (["--staged"], ["-S"]) and not _has_option(
        "W", "--worktree --no-staged"
    )(arguments)
    return not is_staged_only


_DISCARD_PREDICATES: dict[str, _ArgumentPredicate] = {
    "checkout": _is_discarding_checkout,
    "restore": _is_discarding_restore,
    "switch": _has_option("fm", "--force --discard-changes --merge --conflict"),
    "reset": _has_option("", "--hard --merge"),
    "clean": lambda arguments: not (arguments[:1] and arguments[0].startswith(("-n", "--dry-run"))),
    "stash": lambda arguments: any(
        word in ("drop", "clear") or DYNAMIC_TEXT_MARKER in word for word in arguments[:1]
    ),
    **dict.fromkeys(("rm", "mv", "checkout-index"), _has_option("f", "--force")),
    **dict.fromkeys(("merge", "cherry-pick", "revert", "am"), _has_option("", "--abort --skip")),
    "rebase": _has_option("x", "--abort --skip --exec"),
    "read-tree": _has_option("u", "--reset"),
    "apply": _has_option("R", "--reverse"),
    "submodule": _has_option("f", "--force foreach"),
    "worktree": lambda arguments: "remove" in arguments,  # even without --force, it deletes ignored files
    "sparse-checkout": lambda arguments: "list" not in arguments,
    "bisect": lambda arguments: "run" in arguments,
    **dict.fromkeys(
        ("reflog", "update-ref"),
        lambda arguments: (
            any("stash" in word or word == "--all" for word in arguments) and arguments[0] != "show"
        ),
    ),
}


def can_discard_work(arguments: Sequence[str]) -> bool:
    """Return whether git with `arguments` can overwrite or delete changes that no commit has."""
    remaining = list(arguments)
    while remaining and remaining[0].startswith("-"):
        del remaining[: 2 if remaining[0] in _GLOBAL_OPTIONS_WITH_VALUE else 1]
    if not remaining or remaining[0] in _NON_DISCARDING_SUBCOMMANDS.split():
        return False
    predicate = _DISCARD_PREDICATES.get(remaining[0])
    return predicate is None or predicate(remaining[1:])
