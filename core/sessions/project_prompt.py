"""The part of a system prompt that comes from the project: its branch, instruction files and skills."""

import os
from pathlib import Path
from typing import NamedTuple

from ..boxes.box import Box
from ..boxes.project_rules import (
    format_rule_files,
    list_project_skill_roots,
    list_rule_directories,
    load_project_rules,
)
from ..boxes.project_trust import load_project_trust
from ..boxes.skills import format_skill_prompt, load_skills
from ..execution.git_branch import read_branch


class ProjectSections(NamedTuple):
    text_by_name: dict[str, str]
    problems: list[str]  # for the owner


def has_own_rules(box: Box, project: str | None) -> bool:
    """Return whether `project` can bring instruction files. The workspace's are loaded as prompt files."""
    return project is not None and not box.workspace.resolve().is_relative_to(project)


def load_project_sections(project: str, subdirectory: str) -> ProjectSections:
    """Load the current instruction files from the root down to `subdirectory`, and the list of skills."""
    rules = load_project_rules(
        Path(project), list_rule_directories(Path(project), Path(project, subdirectory))
    )
    catalog = load_skills(list_project_skill_roots(project))
    text_by_name = {path: format_rule_files({path: text}) for path, text in rules.text_by_path.items()}
    text_by_name["skills"] = format_skill_prompt(catalog.skills)
    return ProjectSections(
        {_escape_surrogates(name): _escape_surrogates(text) for name, text in text_by_name.items() if text},
        [_escape_surrogates(problem) for problem in (*rules.problems, *catalog.problems)],
    )


def build_project_prompt(box: Box, project: str, subdirectory: str = "") -> list[str]:
    """Return the paragraphs about `project`, which the owner opened from its `subdirectory`."""
    sentences = [f"The project is {project}. Relative paths and commands start there."]
    if subdirectory:
        sentences.append(f"The owner opened it from its subdirectory {subdirectory}.")
    if branch := read_branch(project):
        sentences.append(f"Git is at {branch}.")
    if not has_own_rules(box, project):
        return [" ".join(sentences)]
    sections = load_project_trust(box, project).pinned_sections
    if sections is None:
        sections = load_project_sections(project, subdirectory).text_by_name
    if sections:
        sentences.append("Follow its instruction files below. The more deeply nested one takes precedence.")
    return [" ".join(sentences), *sections.values()]


def _escape_surrogates(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")
