"""The handler for `muntin skills list`."""

import asyncio

from ...commands.skill_commands import load_session_skills
from ...protocol.skills import ReportSkills, SkillInfo, SkillReport
from ..agent_registry import AgentRegistry
from .registry import register_handler


@register_handler
async def handle_report_skills(request: ReportSkills, agents: AgentRegistry) -> SkillReport:
    agent = await agents.get_agent(request.agent)
    catalog = await asyncio.to_thread(load_session_skills, agent.box, request.project)
    skills = [
        SkillInfo(
            skill.name, str(skill.path), skill.description, skill.is_model_invocable, skill.is_user_invocable
        )
        for skill in catalog.skills
    ]
    return SkillReport(skills, catalog.problems)
