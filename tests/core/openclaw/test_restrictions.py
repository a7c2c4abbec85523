"""An import keeps every restriction, writes only what differs, and delivers jobs as before."""

import tomllib

import pytest

from muntin.core.protocol.channels import ListContacts
from muntin.core.protocol.config import GetConfig, SetConfig
from muntin.core.protocol.cron import ListJobs


@pytest.mark.parametrize(
    ("config", "closed_tool"),
    [
        ({"tools": {"web": {"fetch": {"enabled": False}}}}, "web_fetch"),
        ({"tools": {"web": {"fetch": {"allowedDomains": ["a.org"]}}}}, "web_fetch"),
        ({"agents": {"defaults": {"memorySearch": {"enabled": False}}}}, "memory_search"),
        ({"tools": {"byProvider": {"openai": {"deny": ["exec"]}}}}, "exec"),
        ({"tools": {"toolsBySender": {"*": {"deny": ["web_search"]}}}}, "web_search"),
        ({"cron": {"enabled": False}}, "cron"),
        ({"tools": {"exec": {"security": "allowlist", "ask": "off"}}}, "exec"),
        ({"tools": {"exec": {"mode": "allowlist"}}}, "exec"),
    ],
)
async def test_restricted_tool_is_not_allowed(openclaw, gateway, config, closed_tool):
    report = await openclaw.run_import(config)
    allowed_tools = await gateway.send_request(GetConfig("tools.allow", "main"))
    assert closed_tool not in allowed_tools and "read" in allowed_tools
    assert any(closed_tool in line or "applies to main" in line for line in report.stricter)


async def test_restricted_chats_skills_and_elevation_stay_closed(openclaw, gateway):
    for directory, name in (("bank", "bank"), ("renamed", "mail"), ("notes", "notes")):
        openclaw.write_file(f"workspace/skills/{directory}/SKILL.md", f"---\nname: {name}\n---\nDo it.")
    groups = {"-1": {}, "-2": {"tools": {"deny": ["*"]}}, "-3": {"topics": {"7": {"enabled": False}}}}
    telegram = {"groupPolicy": "open", "groups": groups, "allowFrom": [7, 8], "dms": {"8": {"skills": []}}}
    await openclaw.run_import(
        {
            "agents": {"defaults": {"elevatedDefault": "off"}},
            "skills": {"entries": {"bank": {"enabled": False}, "mail": {"enabled": False}}},
            "channels": {"telegram": telegram},
            "commands": {"ownerAllowFrom": []},
        }
    )
    assert [path.name for path in (gateway.get_workspace() / "skills").iterdir()] == ["notes"]
    contacts = await gateway.send_request(ListContacts("admitted"))
    assert [contact.sender for contact in contacts] == ["telegram:7", "telegram:-1"]
    assert await gateway.send_request(GetConfig("tools.elevated", "main")) == []


async def test_imported_agent_follows_later_defaults(openclaw, gateway):
    await openclaw.run_import({"agents": {"list": [{"id": "work"}]}})
    assert list(tomllib.loads(gateway.home.config_file.read_text())["agents"]["work"]) == ["tools"]
    await gateway.send_request(SetConfig("sandbox.network", "none"))
    assert await gateway.send_request(GetConfig("sandbox.network", "work")) == "none"


async def test_jobs_keep_recipient_and_state(openclaw, gateway):
    def make_job(name, **fields):
        return {"name": name, "schedule": {"everyMs": 86_400_000}, "payload": {"text": "Go"}} | fields

    jobs = [
        make_job("event", sessionTarget="main"),
        make_job("last", delivery={"mode": "announce", "channel": "last"}),
        make_job("off", enabled=False, delivery={"mode": "none"}),
        make_job("tools", payload={"text": "Go", "toolsAllow": ["browser"]}),
    ]
    openclaw.write_file("cron/jobs.json", {"jobs": jobs})
    main_entry = {"sessionId": "s1", "lastChannel": "whatsapp", "lastTo": "+15550100"}
    openclaw.write_file("agents/main/sessions/sessions.json", {"agent:main:main": main_entry})
    openclaw.write_file("agents/main/sessions/s1.jsonl", "")
    await openclaw.run_import({"channels": {"whatsapp": {"allowFrom": ["+15550100"]}}})

    assert [
        (job.name, job.state, job.settings.deliver) for job in await gateway.send_request(ListJobs())
    ] == [
        ("event", "scheduled", "owner"),
        ("last", "scheduled", "whatsapp:+15550100"),
        ("off", "paused", "none"),
    ]


async def test_job_that_ran_in_sandbox_gets_only_sandbox_tools(openclaw, gateway):
    job = {"name": "digest", "schedule": {"everyMs": 86_400_000}, "payload": {"message": "Go"}}
    openclaw.write_file("cron/jobs.json", {"jobs": [job]})
    await openclaw.run_import({"agents": {"defaults": {"sandbox": {"mode": "non-main"}}}})
    (job_info,) = await gateway.send_request(ListJobs())
    assert "exec" in job_info.settings.tools and "web_fetch" not in job_info.settings.tools


@pytest.mark.parametrize(
    ("exec_settings", "approvals"),
    [
        ({"security": "allowlist", "ask": "on-miss"}, {}),
        ({"mode": "auto"}, {}),
        ({}, {"agents": {"*": {"allowlist": [{"pattern": "/usr/bin/ls"}]}}}),
    ],
)
async def test_exec_allowlist_that_asks_confirms_every_call(openclaw, gateway, exec_settings, approvals):
    openclaw.write_file("exec-approvals.json", approvals)
    await openclaw.run_import({"tools": {"exec": exec_settings}})
    assert await gateway.send_request(GetConfig("tools.confirm", "main")) == "always"
    assert "exec" in await gateway.send_request(GetConfig("tools.allow", "main"))


@pytest.mark.parametrize("is_confined", [True, False])
async def test_workspace_only_disables_file_tools(openclaw, gateway, is_confined):
    report = await openclaw.run_import({"tools": {"fs": {"workspaceOnly": is_confined}}})
    allowed_tools = await gateway.send_request(GetConfig("tools.allow", "main"))
    assert {"read", "write", "edit"}.isdisjoint(allowed_tools) == is_confined
    assert any("workspaceOnly" in line for line in report.stricter) == is_confined
    assert "memory_save" in allowed_tools
