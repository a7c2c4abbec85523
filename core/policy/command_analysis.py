"""Classify the effects of a shell command. "Read-only" is a guarantee; risk detection is best effort."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from .action import RiskCategory, ToolAction
from .git_risks import find_checkout_operand
from .readonly import is_harmless_variable, is_read_only_command
from .risks import detect_code_risks, detect_command_risks
from .shell_parser import DYNAMIC_TEXT_MARKER, SimpleCommand, UnsupportedSyntaxError, parse_script

MAX_WRAPPER_DEPTH = 6

# Programs that run their remaining arguments. Each pattern matches the leading options, one per line.
_WRAPPER_OPTION_PATTERNS = {
    "busybox": "",
    "builtin": "",
    "command": r"(-p\n)?",
    "env": r"(-i\n|-u\n\w+\n|\w+=.*\n)*",
    "exec": "",
    "nice": r"(-n\n-?\d+\n|-n?\d+\n)?",
    "nohup": "",
    "setsid": r"(-[fw]\n)*",
    "stdbuf": r"(-[ioe]\w+\n)*",
    "sudo": r"(-[EHn]\n|-u\n.+\n)*",
    "time": r"(-p\n)?",
    "timeout": r"(-[ks]\n\w+\n|--(signal|kill-after)=\w+\n|--foreground\n)*[\d.]+[smhd]?\n",
    "xargs": r"(-[0rt]+\n|-[nPLId]\n.+\n|-[nPLId].+\n|--null\n|--no-run-if-empty\n)*",
}
_HARMLESS_WRAPPERS = ("builtin", "command", "env", "nice", "stdbuf", "time", "timeout", "xargs")
_LAUNCHER_PATTERN = re.compile(
    r"(uv|poetry|pipenv|pdm|hatch) run|(bundle|npm|pnpm) exec|npx|uvx|python[\d.]* -m"
)
_SHELL_PATTERN = re.compile(r"(ba|da|z|k|a)?sh")
_INTERPRETER_PATTERN = re.compile(r"python[\d.]*|node|perl|ruby|php|deno|bun|lua|[gm]?awk")
_SUBPROCESS_CALL_PATTERN = re.compile(
    r"subprocess|child_process|\b(system|popen|spawn\w*|exec([lv]\w*)?|eval|__import__)\b"
)
_OPAQUE_PROGRAMS = (
    "eval",
    "trap",
    "alias",
    "watch",
    "parallel",
    "flock",
    "script",
    "chroot",
    "unshare",
    "coproc",
)
_HARMLESS_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")


@dataclass(frozen=True, slots=True)
class CommandEffect:
    """A part of a command that is not known to be read-only."""

    argv: tuple[str, ...]  # empty for a redirection, a variable or inline code, which no prefix grant covers
    risks: frozenset[RiskCategory] = frozenset()


@dataclass(frozen=True, slots=True)
class CommandAnalysis:
    """The effects of a command line. They are incomplete if `unsupported_reason` is set."""

    effects: tuple[CommandEffect, ...] = ()
    unsupported_reason: str = ""  # why the command could not be analyzed

    @property
    def is_read_only(self) -> bool:
        return not self.effects and not self.unsupported_reason

    @property
    def risks(self) -> frozenset[RiskCategory]:
        return frozenset(*effect.risks for effect in self.effects)


@lru_cache(maxsize=16)
def classify_command(command: str) -> CommandAnalysis:
    """Analyze `command`, including every part of a chain and every nested command."""
    effects: list[CommandEffect] = []
    try:
        effects.extend(_iter_script_effects(command, 0))
    except UnsupportedSyntaxError as error:
        return CommandAnalysis(tuple(effects), str(error))
    return CommandAnalysis(tuple(effects))


def classify_action(action: ToolAction) -> CommandAnalysis:
    """Analyze the command of `action`, given that checking out one of its `revision_names` has no risk."""
    analysis = classify_command(action.command or "")
    effects = tuple(
        CommandEffect(effect.argv) if find_checkout_operand(effect.argv) in action.revision_names else effect
        for effect in analysis.effects
    )
    return CommandAnalysis(effects, analysis.unsupported_reason)


def _iter_script_effects(script_text: str, depth: int) -> Iterator[CommandEffect]:
    script = parse_script(script_text)
    for command in script.commands:
        yield from _iter_command_effects(command, depth)
    for path in script.input_paths + script.output_paths:
        if re.match("/dev/(tcp|udp)", path):
            yield CommandEffect((), frozenset({"exporting"}))
    if (
        any(path not in _HARMLESS_DEVICES for path in script.output_paths)
        or any(
            path.startswith((DYNAMIC_TEXT_MARKER, "/dev/")) and path not in _HARMLESS_DEVICES
            for path in script.input_paths
        )
        or not all(map(is_harmless_variable, script.variable_names))
    ):
        yield CommandEffect(())


def _iter_command_effects(command: SimpleCommand, depth: int) -> Iterator[CommandEffect]:
    argv = command.argv
    if depth > MAX_WRAPPER_DEPTH:
        raise UnsupportedSyntaxError(f"it wraps one command in more than {MAX_WRAPPER_DEPTH} others")
    if not argv or DYNAMIC_TEXT_MARKER in argv[0]:
        raise UnsupportedSyntaxError("the program is chosen only as it runs")
    program = PurePosixPath(argv[0]).name
    if is_read_only_command(argv) or argv[:2] in (("command", "-v"), ("command", "-V")):
        return
    if program in _OPAQUE_PROGRAMS:
        raise UnsupportedSyntaxError(f"{program} runs other commands")
    if program in _WRAPPER_OPTION_PATTERNS:
        yield from _iter_wrapper_effects(program, command, depth + 1)
    elif _SHELL_PATTERN.fullmatch(program) or program in ("source", "."):
        yield from _iter_shell_effects(command, depth + 1)
    elif program == "find" and any(argument in ("-exec", "-execdir", "-ok", "-okdir") for argument in argv):
        yield from _iter_find_effects(argv, depth + 1)
    elif (
        _INTERPRETER_PATTERN.fullmatch(program)
        and (code := _extract_inline_code(program, command)) is not None
    ):
        if _SUBPROCESS_CALL_PATTERN.search(code):
            raise UnsupportedSyntaxError(f"the code given to {program} runs other commands")
        yield CommandEffect((), detect_code_risks(code))
    else:
        yield CommandEffect(argv, detect_command_risks(argv) | _detect_launched_risks(command, depth + 1))


def _iter_wrapper_effects(program: str, command: SimpleCommand, depth: int) -> Iterator[CommandEffect]:
    name, *arguments = command.argv
    options_match = re.match(
        _WRAPPER_OPTION_PATTERNS[program],
        "".join(argument.replace("\n", " ") + "\n" for argument in arguments),
    )
    option_count = options_match[0].count("\n") if options_match else 0
    options, inner_argv = arguments[:option_count], arguments[option_count:]
    if not options_match or not inner_argv or inner_argv[0].startswith("-"):
        raise UnsupportedSyntaxError(f"the options of {program} are not known")
    variable_names = [option.partition("=")[0] for option in options if program == "env" and "=" in option]
    if (
        name not in _HARMLESS_WRAPPERS
        or DYNAMIC_TEXT_MARKER in "".join(options)
        or not all(map(is_harmless_variable, variable_names))
    ):
        yield CommandEffect((), detect_command_risks([name]))
    if program == "xargs":
        inner_argv = [*_substitute_xargs_placeholder(options, inner_argv), DYNAMIC_TEXT_MARKER]
    yield from _iter_command_effects(SimpleCommand(tuple(inner_argv), command.stdin), depth)


def _substitute_xargs_placeholder(options: list[str], argv: list[str]) -> list[str]:
    """Return `argv` with the placeholder of `xargs -I` in `options` replaced by `DYNAMIC_TEXT_MARKER`."""
    for option, next_option in zip(options, [*options, ""][1:], strict=True):
        if option.startswith("-I"):
            argv = [argument.replace(option[2:] or next_option, DYNAMIC_TEXT_MARKER) for argument in argv]
    return argv


def _iter_shell_effects(command: SimpleCommand, depth: int) -> Iterator[CommandEffect]:
    name, *arguments = command.argv
    if (
        len(arguments) > 1
        and re.fullmatch("-[eux]*l?c", arguments[0])
        and not arguments[1].startswith(("-", "+"))
    ):
        script_text = arguments[1]
    elif arguments and re.fullmatch(r"(?!/dev/|/proc/|-)[\w./-]+", arguments[0]):
        yield CommandEffect(command.argv, detect_command_risks(arguments))
        return
    elif (
        not arguments and command.stdin is not None and "\\" not in command.stdin and "$" not in command.stdin
    ):
        script_text = command.stdin
    else:
        script_text = DYNAMIC_TEXT_MARKER
    if DYNAMIC_TEXT_MARKER in script_text:
        raise UnsupportedSyntaxError(f"what {name} would run is known only as it runs")
    if name not in ("sh", "bash") or len(arguments) > 2 or (arguments and "l" in arguments[0]):
        yield CommandEffect(())
    yield from _iter_script_effects(script_text, depth)


def _iter_find_effects(argv: tuple[str, ...], depth: int) -> Iterator[CommandEffect]:
    """Yield the effects of each `-exec` in `argv` as a separate command, then of `find` without them."""
    find_argv: list[str] = []
    remaining_arguments = iter(argv)
    for argument in remaining_arguments:
        if argument not in ("-exec", "-execdir", "-ok", "-okdir"):
            find_argv.append(argument)
            continue
        inner_argv: list[str] = []
        for inner_argument in remaining_arguments:
            if inner_argument == ";" or (inner_argument == "+" and inner_argv[-1:] == [DYNAMIC_TEXT_MARKER]):
                break
            if DYNAMIC_TEXT_MARKER in inner_argument:
                yield CommandEffect(())  # dynamic text could terminate this -exec and start another
            inner_argv.append(inner_argument.replace("{}", DYNAMIC_TEXT_MARKER))
        if inner_argv and any(
            inner_argument.startswith(("-exec", "-ok", "-delete", "-fprint", "-fls"))
            for inner_argument in inner_argv
        ):
            yield CommandEffect(())  # the first -exec may be another option's value
        yield from _iter_command_effects(SimpleCommand(tuple(inner_argv)), depth)
    yield from _iter_command_effects(SimpleCommand(tuple(find_argv)), depth)


def _extract_inline_code(program: str, command: SimpleCommand) -> str | None:
    """Return the source code passed to the interpreter `program`, or None if it runs a file or a module."""
    arguments = command.argv[1:]
    if program.endswith("awk"):
        return " ".join(arguments)
    for index, argument in enumerate(arguments):
        if re.fullmatch(r"-\w*[ce]|-[pr]|--eval|--print|eval", argument):
            return " ".join(arguments[index + 1 :])
        if argument in ("-m", "-V", "-v", "--version", "--help", "--test") or not argument.startswith(
            ("-", DYNAMIC_TEXT_MARKER)
        ):
            return None
        if argument == "-":
            break
    if command.stdin is None:
        raise UnsupportedSyntaxError(f"what {program} would run is known only as it runs")
    return command.stdin


def _detect_launched_risks(command: SimpleCommand, depth: int) -> frozenset[RiskCategory]:
    """Return the risks of the program that `command` starts through a launcher such as `uv run`."""
    for launcher_length in (1, 2):
        if _LAUNCHER_PATTERN.fullmatch(" ".join(command.argv[:launcher_length])):
            inner_argv = command.argv[launcher_length:]
            while inner_argv and inner_argv[0].startswith("-"):
                inner_argv = inner_argv[1:]
            return CommandAnalysis(
                tuple(_iter_command_effects(SimpleCommand(inner_argv, command.stdin), depth))
                if inner_argv
                else ()
            ).risks
    return frozenset()
