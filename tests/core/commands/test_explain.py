import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.explain import CheckVisibility, ExplainSession, RunAudit

TWO_AGENTS_CONFIG = '[agents.personal]\n[agents.work]\ntools.allow = ["read", "web_search"]\n'


@pytest.fixture
def two_agent_gateway(gateway):
    gateway.write_config(TWO_AGENTS_CONFIG, agents=("personal", "work"))
    return gateway


async def test_explain_lists_exactly_the_tools_offered_to_model(two_agent_gateway, provider):
    for agent_id in ("personal", "work"):
        await two_agent_gateway.send_and_wait("hello", agent_id=agent_id)
        explanation = await two_agent_gateway.send_request(ExplainSession(agent=agent_id))
        assert [tool.name for tool in explanation.tools if tool.allowed] == provider.requests[-1].tool_names


async def test_explain_reports_tool_location_and_deciding_rule(two_agent_gateway):
    text = (await two_agent_gateway.run_cli("explain", "--agent", "work")).stdout
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "read podman tools.allow has read." in rows
    assert "web_search gateway tools.allow has web_search." in rows
    assert "exec tools.allow does not have exec." in rows
    assert "because sandbox.mode is all" in text
    assert (await two_agent_gateway.send_message("/explain", agent_id="work")).output == text.rstrip("\n")


@pytest.mark.parametrize(
    ("subject", "tool_name", "rule"),
    [("telegram:2002", "exec", "guests.tools"), ("subagent", "cron", "sub-agents")],
)
async def test_explain_accepts_session_that_does_not_exist_yet(gateway, subject, tool_name, rule):
    (permission,) = (
        candidate
        for candidate in (await gateway.send_request(ExplainSession(subject))).tools
        if candidate.name == tool_name
    )
    assert not permission.allowed and rule in permission.reason


@pytest.mark.parametrize(
    ("subject", "resource", "expected_answer", "storage_area", "box"),
    [
        ("work", "personal's memory", "no", "workspace", "personal"),
        ("the personal agent", "the work agent's OpenAI key", "no", "state", "work"),
        ("Work", "personal:history", "no", "session store", "personal"),
        ("work", "agent:personal:main", "no", "session store", "personal"),
        ("work", "work/notes.md", "yes", "workspace", "work"),
        ("work", "keys", "no", "state", "work"),
        ("personal", "USER.md", "yes", "workspace", "personal"),
        ("telegram:2002", "USER.md", "no", "workspace", "personal"),
        ("telegram:2002", "SOUL.md", "yes", "workspace", "personal"),
        ("telegram:2002", "telegram:3003", "no", "session store", "personal"),
        ("telegram:2002", "personal's history", "no", "session store", "personal"),
        ("personal", "history", "yes", "session store", "personal"),
        ("subagent", "main", "no", "session store", "personal"),
        ("personal", "/srv/notes", "no", None, None),
    ],
)
async def test_visibility_query_names_storage_area_and_box(
    two_agent_gateway, subject, resource, expected_answer, storage_area, box
):
    visibility = await two_agent_gateway.send_request(CheckVisibility(subject, resource))
    assert (visibility.answer, visibility.storage_area, visibility.box) == (
        expected_answer,
        storage_area,
        box,
    )


async def test_host_shell_makes_other_box_potentially_visible(two_agent_gateway):
    two_agent_gateway.write_config(
        TWO_AGENTS_CONFIG,
        defaults='sandbox.mode = "non-main"\ndm_scope = "main"',
        agents=("personal", "work"),
    )
    assert (await two_agent_gateway.run_cli("explain", "will personal see work's keys?")).stdout.startswith(
        "It could."
    )
    assert (
        await two_agent_gateway.send_request(CheckVisibility("telegram:2002", "work's keys"))
    ).answer == "no"
    assert (
        await two_agent_gateway.send_request(CheckVisibility("telegram:2002", "personal"))
    ).answer == "yes"
    with pytest.raises(MuntinError, match="Name a path"):
        await two_agent_gateway.send_request(CheckVisibility("work", "the future"))


async def test_explain_unknown_session_prints_single_line_error(gateway):
    result = await gateway.run_cli("explain", "nobody")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "no session nobody" in result.stderr


async def list_audit_warnings(gateway):
    return [finding for finding in await gateway.send_request(RunAudit()) if finding.level == "warning"]


async def test_audit_of_defaults_passes_all_five_steps(gateway):
    result = await gateway.run_cli("audit", "--strict", "--json")
    assert result.returncode == 0
    assert [finding["step"][0] for finding in result.json][:5] == list("12345")


@pytest.mark.parametrize(
    ("setting", "expected_steps", "expected_fix"),
    [
        ('sandbox.mode = "off"', "13", 'sandbox.mode = "all"'),
        ('sandbox.network = "all"', "1", 'sandbox.network = "ask"'),
        ('tools.allow = ["*"]', "2", "tools.allow"),
        ('guests.tools.allow = ["exec"]', "2", "guests.tools.allow"),
        ('tools.elevated = ["*"]', "4", "tools.elevated"),
        ('tools.confirm = "never"', "35", "allow_agents"),
    ],
)
async def test_audit_warns_with_fix_for_each_permissive_setting(
    gateway, setting, expected_steps, expected_fix
):
    gateway.write_config(defaults=setting)
    findings = await list_audit_warnings(gateway)
    assert (
        "".join(finding.step[0] for finding in findings) == expected_steps and expected_fix in findings[0].fix
    )


async def test_audit_warns_when_reader_can_spawn_more_privileged_agent(two_agent_gateway):
    two_agent_gateway.write_config(
        TWO_AGENTS_CONFIG + 'subagents.allow_agents = ["personal"]', agents=("personal", "work")
    )
    result = await two_agent_gateway.run_cli("audit", "--strict")
    assert result.returncode == 1 and "By spawning personal it gains exec" in result.stdout


async def test_audit_warns_about_main_dm_scope_once_guest_is_admitted(gateway):
    gateway.write_config('owner = ["telegram:1001"]', defaults='dm_scope = "main"')
    assert not await list_audit_warnings(gateway)
    assert (await gateway.run_cli("channels", "admit", "telegram:2002")).returncode == 0
    (finding,) = await list_audit_warnings(gateway)
    assert "telegram:2002" in finding.text and 'dm_scope = "owner"' in finding.fix
