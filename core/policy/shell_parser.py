"""Split shell text into the simple commands that it would run, accepting only supported syntax.

tree-sitter-bash is designed for highlighting, and accepts text that a shell parses differently. Every node
type, token and separator is therefore checked here, and anything else raises `UnsupportedSyntaxError`.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

lazy import tree_sitter_bash
lazy from tree_sitter import Language, Node, Parser

MAX_SCRIPT_CHARS = 100_000
MAX_ARGUMENT_COUNT = 1000
MAX_NESTING_DEPTH = 100
_MAX_PARSE_SECONDS = 0.25  # the parser's error recovery takes quadratic time

DYNAMIC_TEXT_MARKER = "\0"  # replaces the part of an argument that is known only at run time

_COMPOUND_NODE_TYPES = {
    "program",
    "list",
    "pipeline",
    "subshell",
    "compound_statement",
    "negated_command",
    "do_group",
    "if_statement",
    "elif_clause",
    "else_clause",
    "while_statement",
    "variable_assignments",
}
_BLANKS_PATTERN = re.compile(rb"(?:[ \t]+(?:\\\n)*)*+")
# The parser drops the dash in `python - <<EOF`.
_REDIRECT_SEPARATOR_PATTERN = re.compile(rb" - |" + _BLANKS_PATTERN.pattern)
_BLANK_LINES_PATTERN = re.compile(rb"(?:[ \t\n]+(?:\\\n)*)*+")
_UNQUOTED_TOKEN_PATTERN = re.compile(r"(?:[^\s\\'\"`$;&|<>()]|\\.)++")
_QUOTED_TEXT_PATTERN = re.compile(r'(?:[^\\`$"]|\\[\s\S]|\$(?![\w({\[@*#?!$\\-]))*+')
_VARIABLE_PATTERN = r"\$(?:\w+|[@*#?!$]|\{\w+(?:\[\d\]|(?::?[-+]|##?|%%?)[\w./*-]*)?\})"
_PLAIN_HEREDOC_PATTERN = re.compile(rf"(?:[^\\`$]|\\.|{_VARIABLE_PATTERN})*+")
_ARITHMETIC_PATTERN = re.compile(r"\$\(\([\w +*/%-]*\)\)")


class UnsupportedSyntaxError(Exception):
    """The script cannot be analyzed. The message is a clause that follows "is not understood: "."""


@dataclass(frozen=True, slots=True)
class SimpleCommand:
    """One program invocation, with quotes removed from its arguments."""

    argv: tuple[str, ...]
    stdin: str | None = None  # a here-document


@dataclass(slots=True)
class ParsedScript:
    """The commands, redirections and variables of a script."""

    commands: list[SimpleCommand] = field(default_factory=list)
    output_paths: list[str] = field(default_factory=list)  # the targets of output redirections
    input_paths: list[str] = field(default_factory=list)
    variable_names: list[str] = field(default_factory=list)  # assigned, or evaluated as arithmetic


def parse_script(text: str) -> ParsedScript:
    if len(text) > MAX_SCRIPT_CHARS:
        raise UnsupportedSyntaxError(f"it is longer than {MAX_SCRIPT_CHARS:,} characters")
    if re.search(r"[\0-\x08\x0b-\x1f\x7f\ud800-\udfff\ufeff]", text):
        raise UnsupportedSyntaxError("it holds control characters")
    source, deadline = text.encode(), time.thread_time() + _MAX_PARSE_SECONDS

    def read_chunk(offset: int, _: object) -> bytes:
        return source[offset : offset + 256] if time.thread_time() < deadline else b""

    root = _get_parser().parse(read_chunk).root_node
    if root.has_error or source[: root.start_byte].strip() or source[root.end_byte :].strip():
        raise UnsupportedSyntaxError("it could not be parsed")
    visitor = _SyntaxVisitor(source)
    visitor.visit_statement(root, 0)
    return visitor.script


@cache
def _get_parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _require_unambiguous(condition: object) -> None:
    if not condition:
        raise UnsupportedSyntaxError("shells may read its syntax in more than one way")


class _SyntaxVisitor:
    """Walks the syntax tree of `source`, validates each node, and collects the results in `script`."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.script = ParsedScript()

    def get_node_text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode()

    def get_checked_children(self, node: Node, separator_pattern: re.Pattern[bytes]) -> list[Node]:
        for left, right in pairwise(node.children):
            _require_unambiguous(separator_pattern.fullmatch(self.source, left.end_byte, right.start_byte))
        return node.children

    def visit_statement(self, node: Node, depth: int, stdin: str | None = None) -> None:
        if depth > MAX_NESTING_DEPTH:
            raise UnsupportedSyntaxError(f"it is nested or chained more than {MAX_NESTING_DEPTH} deep")
        depth += 1
        match node.type:
            case "comment":
                _require_unambiguous(self.source[node.start_byte - 1 : node.start_byte] in b" \t\n")
            case "command" | "declaration_command" | "unset_command":
                self.visit_command(self.get_checked_children(node, _BLANKS_PATTERN), depth, stdin)
            case "test_command":
                self.script.commands.append(SimpleCommand(("test", *self.visit_test(node, depth))))
            case "variable_assignment":
                name, equals, *value = self.get_checked_children(node, re.compile(b""))
                _require_unambiguous(name.type == "variable_name" and equals.type == "=")
                self.script.variable_names.append(self.get_node_text(name))
                self.visit_arguments(value, depth)
            case "redirected_statement":
                for child in reversed(self.get_checked_children(node, _REDIRECT_SEPARATOR_PATTERN)):
                    if child.type.endswith("_redirect"):
                        stdin = self.visit_redirect(child, depth) or stdin
                    else:
                        self.visit_statement(child, depth, stdin)
            case "for_statement":
                _, name, *values, body = self.get_checked_children(node, _BLANK_LINES_PATTERN)
                self.script.variable_names.append(self.get_node_text(name))
                self.visit_arguments([value for value in values if value.is_named], depth)
                self.visit_statement(body, depth)
            case node_type if node_type in _COMPOUND_NODE_TYPES or node_type.endswith("_substitution"):
                _require_unambiguous(node.child_count == 0 or node.children[0].type != "((")
                children = [
                    child for child in self.get_checked_children(node, _BLANK_LINES_PATTERN) if child.is_named
                ]
                for child, next_child in pairwise(children):
                    separator = self.source[child.end_byte : next_child.start_byte]
                    _require_unambiguous(
                        next_child.type == "comment" or re.search(rb"(?<!\\)\n|[;&|]", separator)
                    )
                for child in children:
                    self.visit_statement(
                        child, depth, stdin if child is children[-1] and node_type == "list" else None
                    )
            case node_type:
                raise UnsupportedSyntaxError(f"it uses a {node_type.replace('_', ' ')}")

    def visit_command(self, children: list[Node], depth: int, stdin: str | None) -> None:
        if len(children) > MAX_ARGUMENT_COUNT:
            raise UnsupportedSyntaxError(f"one command has more than {MAX_ARGUMENT_COUNT:,} words")
        argument_nodes: list[Node] = []
        for child in children:
            if child.type == "variable_assignment":
                self.visit_statement(child, depth)
            elif child.type.endswith("_redirect"):
                stdin = self.visit_redirect(child, depth) or stdin
            else:
                argument_nodes.append(child.children[0] if child.type == "command_name" else child)
        for left, right in pairwise(children):
            _require_unambiguous(left.end_byte < right.start_byte or right.type.endswith("_redirect"))
        self.script.commands.append(SimpleCommand(self.visit_arguments(argument_nodes, depth), stdin))

    def visit_test(self, node: Node, depth: int) -> list[str]:
        _require_unambiguous(depth < MAX_NESTING_DEPTH)
        arguments: list[str] = []
        for left, right in pairwise(node.children):
            _require_unambiguous(left.end_byte < right.start_byte)
        for child in self.get_checked_children(node, _BLANKS_PATTERN):
            if child.type in ("unary_expression", "binary_expression"):
                arguments += self.visit_test(child, depth + 1)
            elif child.type in ("test_operator", "=", "==", "!=", "!"):
                arguments.append(self.get_node_text(child))
            elif child.type == "[[":
                if re.search("-(eq|ne|[lg][te])", self.get_node_text(node)):
                    arguments.append(DYNAMIC_TEXT_MARKER)  # it may evaluate a variable, as arithmetic does
            elif child.type not in ("[", "]", "]]"):
                _require_unambiguous(child.is_named)
                arguments.append(self.visit_argument(child, depth))
        return arguments

    def visit_redirect(self, node: Node, depth: int) -> str | None:
        """Record the path that `node` reads or writes. Return the text of a here-document or here-string."""
        if node.type == "heredoc_redirect":
            return self.visit_heredoc(node, depth)
        children = self.get_checked_children(node, _BLANKS_PATTERN)
        if children[0].type == "file_descriptor":
            _require_unambiguous(re.fullmatch("[0-9]", self.get_node_text(children[0])))
            children = children[1:]
        _require_unambiguous(len(children) == 2)
        operator, target = children[0].type, self.visit_argument(children[1], depth)
        if operator == "<<<":
            return target
        if not (operator in (">&", "<&") and target in ("0", "1", "2")):
            (self.script.input_paths if operator == "<" else self.script.output_paths).append(target)
        return None

    def visit_heredoc(self, node: Node, depth: int) -> str:
        children = self.get_checked_children(node, _BLANK_LINES_PATTERN)
        _require_unambiguous(
            len(children) >= 4 and (children[1].type, children[-2].type) == ("heredoc_start", "heredoc_body")
        )
        _, start, *trailing_nodes, body, end = children
        delimiter = self.get_node_text(start)
        _require_unambiguous(re.fullmatch(r"""(['"]?)\w+\1""", delimiter))
        line_end = self.source.find(b"\n", start.end_byte)
        _require_unambiguous([start, *trailing_nodes][-1].end_byte <= line_end < body.start_byte)
        *lines, last_line = self.source[line_end + 1 : end.end_byte].decode().split("\n")
        _require_unambiguous(last_line == delimiter.strip("'\"") and last_line not in map(str.strip, lines))
        _require_unambiguous(self.source[end.end_byte : end.end_byte + 1] in b"\n")
        text = "\n".join(lines)
        _require_unambiguous(delimiter != last_line or _PLAIN_HEREDOC_PATTERN.fullmatch(text))
        for child in trailing_nodes:
            if child.type.endswith("_redirect"):
                self.visit_redirect(child, depth + 1)
            elif child.is_named:
                self.visit_statement(child, depth)
        return text

    def visit_arguments(self, nodes: Sequence[Node], depth: int) -> tuple[str, ...]:
        return tuple(self.visit_argument(node, depth) for node in nodes)

    def visit_argument(self, node: Node, depth: int) -> str:
        """Return the unquoted text of `node`.

        It starts with `DYNAMIC_TEXT_MARKER` if it could expand to arbitrary arguments.
        """
        text = self.get_node_text(node)
        match node.type:
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                _require_unambiguous("\\'" not in text)  # dash would end the string there
                return DYNAMIC_TEXT_MARKER
            case "string":
                return self.visit_quoted_string(node, depth)
            case "concatenation":
                children = self.get_checked_children(node, re.compile(b""))
                _require_unambiguous(all(child.type != "$" for child in children[:-1]))
                argument = "".join(self.visit_arguments(children, depth + 1))
                if any(child.type.endswith(("expansion", "substitution")) for child in children):
                    return DYNAMIC_TEXT_MARKER + argument
                return (
                    argument.replace("{", DYNAMIC_TEXT_MARKER)
                    if re.search(r",|\.\.", argument.partition("{")[2])
                    else argument
                )
            case "$" | "==" | "=~":
                return text
            case node_type if node_type.endswith(("expansion", "substitution")):
                return self.visit_expansion(node, depth)
            case "word" | "number" | "variable_name" | "brace_expression" | "export" | "local" | "unset":
                _require_unambiguous(_UNQUOTED_TOKEN_PATTERN.fullmatch(text))
                metacharacter_pattern = r"\\(.)|[*?[]|\{(?=.*(?:,|\.\.))"
                return re.sub(metacharacter_pattern, lambda match: match[1] or DYNAMIC_TEXT_MARKER, text)
        raise UnsupportedSyntaxError(f"it uses a {node.type.replace('_', ' ')}")

    def visit_quoted_string(self, node: Node, depth: int) -> str:
        _require_unambiguous(self.source[node.start_byte] == ord('"'))
        literal_segments, start = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                literal_segments.append(self.source[start : child.start_byte].decode())
                self.visit_expansion(child, depth)
                start = child.end_byte
        literal_segments.append(self.source[start : node.end_byte - 1].decode())
        _require_unambiguous(all(map(_QUOTED_TEXT_PATTERN.fullmatch, literal_segments)))
        return re.sub(
            r'\\([$`"\\])|\\\n', lambda match: match[1] or "", DYNAMIC_TEXT_MARKER.join(literal_segments)
        )

    def visit_expansion(self, node: Node, depth: int) -> str:
        text = self.get_node_text(node).lstrip(" \t")
        if node.type.endswith("_substitution"):
            _require_unambiguous(not text.startswith(("$((", "$`")))
            _require_unambiguous(not text.startswith("`") or not re.search(r"[\\`#'\"]", text[1:-1]))
            self.visit_statement(node, depth)
        elif not _ARITHMETIC_PATTERN.fullmatch(text):
            _require_unambiguous(re.fullmatch(_VARIABLE_PATTERN, text))
        elif re.search("[A-Za-z_]", text):
            # bash runs any command substitution in the value of a variable that arithmetic evaluates.
            self.script.variable_names.append(DYNAMIC_TEXT_MARKER)
        return DYNAMIC_TEXT_MARKER
