"""The handler of `muntin doctor`. The checks run in the gateway, because tools inherit its environment."""

from ...config.store import ConfigStore
from ...execution.project_state import ProjectState
from ...paths import HomePaths
from ...policy.session_spec import build_chat_spec
from ...protocol.doctor import DiagnosticCheck, RunDiagnostics
from ..agent_registry import AgentRegistry
from ..box_warnings import BoxErrors, OrphanedMainWarning
from .registry import register_handler
lazy from ...commands.doctor import run_diagnostics
lazy from ...commands.project_doctor import check_agent_container


@register_handler
async def handle_run_diagnostics(
    request: RunDiagnostics,
    agents: AgentRegistry,
    config_store: ConfigStore,
    home: HomePaths,
    box_errors: BoxErrors,
    orphaned_main_warning: OrphanedMainWarning,
) -> list[DiagnosticCheck]:
    await agents.list_agents()  # opens every box, which records its error
    orphaned_main_warning.clear_if_box_is_missing()
    box_checks = [DiagnosticCheck("box", "fail", message) for message in box_errors.messages]
    if orphaned_main_warning.message:
        box_checks.append(DiagnosticCheck("box", "warn", orphaned_main_warning.message))
    checks = await run_diagnostics(home, config_store.config.resolved_agents)
    if not any(check.status == "fail" for check in checks):
        project_agent_id = config_store.config.resolve_agent_id(request.agent)
        for agent in await agents.list_agents():
            project = request.project if agent.id == project_agent_id else None
            state = ProjectState(home, agent.id, project)
            if project and request.shell_env:
                state.save_shell_env(request.shell_env)
            spec = build_chat_spec(agent.config.config, "subagent", project=project, guest=None)
            checks += await check_agent_container(
                agent.environments, agent.id, spec, state.load_shell_env().get("PATH", "")
            )
    return [*checks, *box_checks]
