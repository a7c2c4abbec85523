"""A project's instruction files: AGENTS.md, else CLAUDE.md, and the files that they import with `@`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..paths import find_repository_root
from .prompt_files import MAX_PROMPT_FILE_BYTES, list_name_variants, read_text_file
from .skills import SkillRoot

RULE_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
SKILL_DIRECTORIES = (".agents/skills", ".claude/skills")
MAX_RULE_CHARS = 150_000
MAX_IMPORT_DEPTH = 5
_CODE_PATTERN = re.compile(r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(^[ \t]*\1|\Z)|`[^`\n]*`")
_IMPORT_PATTERN = re.compile(r"(?<!\S)@((?:\\ |[^\s\0]){1,1000})")
_SECRET_PATH_PATTERN = re.compile(r"/\.git/|/\.env(rc|\.(?!example$|sample$)[^/]*)?$|\.env$")


class ProjectRules(NamedTuple):
    text_by_path: dict[str, str]  # outermost first, each followed by its imports
    problems: list[str]  # for the owner


def list_project_skill_roots(project: str | None) -> list[SkillRoot]:
    return [SkillRoot(Path(project), directory) for directory in SKILL_DIRECTORIES] if project else []


def list_rule_directories(project: Path, directory: Path) -> list[Path]:
    """List the directories from the root of the repository of `project` down to `directory`, inside it."""
    root = find_repository_root(project) or project
    return [path for path in (*reversed(directory.parents), directory) if path.is_relative_to(root)]


def load_project_rules(project: Path, directories: Iterable[Path]) -> ProjectRules:
    """Load the instruction file of each of `directories`, with its imports, up to `MAX_RULE_CHARS` in all.

    A command can write any file in `project`, so no link or import in such a file leads out of `project`.
    """
    rules = ProjectRules({}, [])
    for directory in directories:
        names = next(filter(None, (list_name_variants(directory, name) for name in RULE_FILE_NAMES)), [])
        for name in names:
            _load_rule_file(project, directory / name, 0, rules)
    return rules


def format_rule_files(text_by_path: dict[str, str]) -> str:
    return "\n\n".join(
        f'<file name="{path}">\n{text}\n</file>' for path, text in text_by_path.items() if text
    )


def _get_boundary(project: Path, path: Path) -> Path:
    return project if path.is_relative_to(project) else find_repository_root(project) or project


def _load_rule_file(project: Path, path: Path, depth: int, rules: ProjectRules) -> None:
    real_path, boundary = Path(os.path.realpath(path)), _get_boundary(project, path)
    if str(real_path) in rules.text_by_path:
        return
    if _SECRET_PATH_PATTERN.search(str(real_path)):
        rules.problems.append(f"{path} is not loaded: it may hold secrets.")
        return
    if not real_path.is_relative_to(boundary):
        rules.problems.append(f"{path} is not loaded: it leads out of the project.")
        return
    text, problem = read_text_file(boundary, str(path.relative_to(boundary)), MAX_PROMPT_FILE_BYTES)
    rules.problems.extend([problem] if problem else [])
    text = text.strip()
    remaining_chars = max(0, MAX_RULE_CHARS - sum(map(len, rules.text_by_path.values())))
    if len(text) > remaining_chars:
        rules.problems.append(
            f"{path} is cut: a project's instructions may have {MAX_RULE_CHARS:,} characters."
        )
        rules.text_by_path[str(real_path)] = (
            f"{text[:remaining_chars]}\n[Cut here. Read the file for the rest.]"
        )
        return
    rules.text_by_path[str(real_path)] = text
    for imported_path in _iter_imports(real_path.parent, text):
        if not imported_path.is_relative_to(_get_boundary(project, real_path)):
            rules.problems.append(
                f"{path} imports {imported_path}, which is not loaded: it is outside the project."
            )
        elif depth >= MAX_IMPORT_DEPTH:
            rules.problems.append(
                f"{imported_path} is not loaded: imports nest only {MAX_IMPORT_DEPTH} deep."
            )
        else:
            _load_rule_file(project, imported_path, depth + 1, rules)


def _iter_imports(directory: Path, text: str) -> Iterator[Path]:
    """Yield the files that `text` names with `@` outside code. `@types/node` names none, `@gone.md` does."""
    for raw_name in dict.fromkeys(_IMPORT_PATTERN.findall(_CODE_PATTERN.sub(" ", text))):
        name = raw_name.replace("\\ ", " ").rstrip(".,;:!?)").partition("#")[0]
        path = Path(os.path.normpath(directory / os.path.expanduser(name)))  # noqa: PTH111 - never raises
        if name.lower().endswith(".md") or os.path.isfile(path):  # noqa: PTH113 - never raises
            yield path
