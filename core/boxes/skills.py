"""Skills: directories with a `SKILL.md`. Each one is either loaded or named in a problem."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .box import Box
from .front_matter import parse_front_matter
from .prompt_files import read_text_file
from .workspace import IGNORED_DIRECTORY_NAMES

MAX_SKILL_BYTES = 1_000_000
MAX_DESCRIPTION_CHARS = 1024
MAX_SKILL_LIST_CHARS = 150_000  # of paths and descriptions in one prompt
MAX_SCANNED_DIRECTORIES = 5000  # in each root
_BASE_DIRECTORY_PATTERN = re.compile(r"\{baseDir\}|\$\{CLAUDE_SKILL_DIR\}")


class SkillRoot(NamedTuple):
    """The skills under `boundary / directory`. No link out of `boundary` is followed."""

    boundary: Path
    directory: str = "skills"
    visible_boundary: Path | None = None  # the path at which tools see `boundary`, if it differs


class Skill(NamedTuple):
    name: str  # from its directory
    path: Path  # of its SKILL.md, as tools see it
    description: str
    instructions: str
    declared_name: str = ""  # from its front matter, and accepted as an alias
    is_model_invocable: bool = True
    is_user_invocable: bool = True

    def format_instructions(self, argument: str) -> str:
        """Return `instructions` with the skill's directory and `argument` in place of their variables."""
        text = _BASE_DIRECTORY_PATTERN.sub(lambda _: str(self.path.parent), self.instructions)
        return text.replace("$ARGUMENTS", argument)


class SkillCatalog(NamedTuple):
    skills: list[Skill]
    problems: list[str]  # for the owner

    def find_invocable_skill(self, name: str) -> Skill | None:
        """Return the skill that the slash command `name` runs."""
        skills = [skill for skill in self.skills if skill.is_user_invocable]
        return (
            {skill.declared_name: skill for skill in skills} | {skill.name: skill for skill in skills}
        ).get(name)


def get_workspace_skill_root(box: Box) -> SkillRoot:
    return SkillRoot(box.context.get_trusted_root(), "skills", box.workspace)


def load_skills(roots: Sequence[SkillRoot]) -> SkillCatalog:
    """Load the skills at any depth under `roots`. Of two with one name, the later gets a numeric suffix."""
    skills: dict[str, Skill] = {}
    problems: list[str] = []
    visited_directories: set[str] = set()
    list_chars = unlisted_count = 0
    for root in roots:
        for file_name in _iter_skill_files(root, visited_directories, problems):
            text, problem = read_text_file(root.boundary, file_name, MAX_SKILL_BYTES)
            if not text.strip():
                problems.append(problem or f"{file_name} is not loaded: it is empty.")
                continue
            skill = _parse_skill(text, (root.visible_boundary or root.boundary) / file_name)
            if len(skill.description) > MAX_DESCRIPTION_CHARS:
                problems.append(
                    f"The description in {file_name} is cut at {MAX_DESCRIPTION_CHARS:,} characters."
                )
                skill = skill._replace(description=skill.description[:MAX_DESCRIPTION_CHARS])
            if skill.is_model_invocable:
                list_chars += len(str(skill.path)) + len(skill.description)
                if list_chars > MAX_SKILL_LIST_CHARS:
                    unlisted_count += 1
                    skill = skill._replace(is_model_invocable=False)
            name, suffix = skill.name, 1
            while name in skills:
                name = f"{skill.name}-{(suffix := suffix + 1)}"
            skills[name] = skill._replace(name=name)
    if unlisted_count:
        problems.append(
            f"The list of skills is over {MAX_SKILL_LIST_CHARS:,} characters, so the last {unlisted_count} "
            "are left out of the prompt. They still work as slash commands."
        )
    return SkillCatalog(list(skills.values()), problems)


def format_skill_prompt(skills: Sequence[Skill]) -> str:
    """Return the part of a system prompt that lists `skills`, or "" if the model may invoke none."""
    skills = [skill for skill in skills if skill.is_model_invocable]
    if not skills:
        return ""
    heading = "Skills. When one fits the task, read its file first and follow it."
    if any(_BASE_DIRECTORY_PATTERN.search(skill.instructions) for skill in skills):
        heading += " In it, {baseDir} and ${CLAUDE_SKILL_DIR} mean the file's directory."
    return "\n".join([heading, *(f"- {skill.path}: {skill.description}" for skill in skills)])


def _iter_skill_files(root: SkillRoot, visited_directories: set[str], problems: list[str]) -> Iterator[str]:
    """Yield each SKILL.md relative to `root.boundary`, shallowest first, and append to `problems`."""
    real_boundary = Path(os.path.realpath(root.boundary))
    directories = [root.directory] if os.path.lexists(root.boundary / root.directory) else []
    for index, directory in enumerate(directories):
        if index >= MAX_SCANNED_DIRECTORIES:
            problems.append(f"{root.directory} has over {index:,} directories; the rest are not searched.")
            return
        real_directory = os.path.realpath(root.boundary / directory)
        if not Path(real_directory).is_relative_to(real_boundary):
            problems.append(
                f"{directory} is not loaded: it is a link out of {root.visible_boundary or root.boundary}. "
                "Copy the directory instead."
            )
            continue
        if real_directory in visited_directories:
            continue
        visited_directories.add(real_directory)
        try:
            with os.scandir(real_directory) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except NotADirectoryError:
            continue
        except OSError as error:
            problems.append(f"{directory} is not loaded: {error.strerror}.")
            continue
        for entry in entries:
            if not entry.name.isprintable():
                problems.append(f"{entry.name!r} in {directory} is not loaded: its name is not printable.")
            elif entry.name.lower() == "skill.md":
                yield f"{directory}/{entry.name}"
            elif entry.name not in IGNORED_DIRECTORY_NAMES and _may_be_directory(entry):
                directories.append(f"{directory}/{entry.name}")


def _may_be_directory(entry: os.DirEntry[str]) -> bool:
    """Return True for a directory, and for a link that is not known to lead to a file."""
    return not os.path.isfile(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH113


@lru_cache(maxsize=1024)
def _parse_skill(text: str, path: Path) -> Skill:
    """Parse the SKILL.md at `path`. The description defaults to the first line of the body."""
    fields, instructions = parse_front_matter(text)
    first_line = instructions.partition("\n")[0].lstrip("# ")[:MAX_DESCRIPTION_CHARS]
    return Skill(
        _format_command_name(path.parent.name) or "skill",
        path,
        _BASE_DIRECTORY_PATTERN.sub(lambda _: str(path.parent), fields.get("description") or first_line),
        instructions,
        _format_command_name(fields.get("name", "")),
        not re.match(r"(?i)(true|yes|on|1)\b", fields.get("disable-model-invocation", "")),
        not re.match(r"(?i)(false|no|off|0)\b", fields.get("user-invocable", "")),
    )


def _format_command_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name.lower()).strip("-")
