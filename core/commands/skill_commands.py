"""The skills that the owner can invoke in a session."""

from ..boxes.box import Box
from ..boxes.project_rules import list_project_skill_roots
from ..boxes.skills import SkillCatalog, get_workspace_skill_root, load_skills


def load_session_skills(box: Box, project: str | None) -> SkillCatalog:
    """Load the skills of a session in `box` whose project directory is `project`."""
    return load_skills([get_workspace_skill_root(box), *list_project_skill_roots(project)])
