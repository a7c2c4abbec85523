"""Seeded sequences of config edits, imports and restores, checked against a model after every step.

`MUNTIN_STATE_SEEDS=N` runs the first N seeds instead of the default ones.
"""

import json
import os
import random
import tomllib

import pytest

from muntin.core.config.schema import MuntinConfig
from muntin.core.errors import MuntinError
from muntin.core.protocol.agents import AddAgent, RemoveAgent
from muntin.core.protocol.backup import CreateBackup, RestoreBackup
from muntin.core.protocol.config import GetConfig, SetConfig
from muntin.core.protocol.cron import AddJob, JobSettings, ListJobs
from muntin.core.protocol.openclaw import ImportOpenclaw

SEEDS = range(int(seed_count)) if (seed_count := os.environ.get("MUNTIN_STATE_SEEDS")) else (0, 16, 20, 22)
STEP_COUNT = 30
AGENT_IDS = ("main", "work", "home")
SETTINGS = {
    "thinking": ("low", "high"),
    "sandbox.network": ("none", "all"),
    "sandbox.mode": ("all", "non-main"),
    "tools.deny": ("exec", "cron"),
    "limits.steps": ("5", "0"),
    "subagents.allow_agents": AGENT_IDS,
}
INITIAL_CONFIGS = (
    '# mine\n[defaults]\nthinking = "off"\n',
    '# mine\n[agents.work]\nsandbox.network = "none"\n[agents.main]\n',
    '# mine\nagents.home.thinking = "low"\nagents.main = {}\ndefaults.sandbox = {mode = "all"}\n',
)


class StateMachine:
    """Applies random steps. `jobs_by_agent` models each box: the names of the jobs that it must hold."""

    def __init__(self, gateway, directory, seed):
        self.gateway, self.directory, self.random = gateway, directory, random.Random(seed)
        self.jobs_by_agent, self.backups, self.completed_steps = {}, [], 0

    async def run_step(self):
        """Run one step. It may change only the agents whose ids it returns, and none if it fails."""
        self.completed_steps += 1
        step = self.random.choice(
            [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        )
        agent_id, config_path = self.random.choice(AGENT_IDS), self.gateway.home.config_file
        before, text_before = await self.gateway.send_request(GetConfig()), config_path.read_text()
        print(step.__name__, agent_id)
        try:
            changeable_ids = await step(agent_id, before["agents"]) or ()
        except MuntinError as error:
            assert "internal error" not in str(error)
            assert config_path.read_text() == text_before, error
            changeable_ids = ()
        await self.check_invariants(before, changeable_ids)

    async def check_invariants(self, before, changeable_ids):
        text, after = self.gateway.home.config_file.read_text(), await self.gateway.send_request(GetConfig())
        file_agents = MuntinConfig.model_validate(tomllib.loads(text)).resolved_agents
        assert after["agents"] == {name: agent.model_dump(mode="json") for name, agent in file_agents.items()}
        assert "# mine" in text and not self.gateway.server.box_errors.messages
        for agent_id in (before["agents"].keys() | after["agents"].keys()) - set(changeable_ids):
            assert after["agents"].get(agent_id) == before["agents"].get(agent_id), text
        if any(self.jobs_by_agent.get(name) for name in before["agents"]):
            assert (
                after["default_agent"] == before["default_agent"]
                or before["default_agent"] not in file_agents
            ), text
        assert {name for name, jobs in self.jobs_by_agent.items() if jobs} <= file_agents.keys()
        jobs = await self.gateway.send_request(ListJobs())
        for agent_id in file_agents:
            assert {job.name for job in jobs if job.agent == agent_id} == self.jobs_by_agent.get(
                agent_id, set()
            )

    async def step_set_key(self, agent_id, agents):
        key = self.random.choice(list(SETTINGS))
        value, target_id = self.random.choice(SETTINGS[key]), self.random.choice([agent_id, None])
        await self.gateway.send_request(SetConfig(key, value, target_id))
        assert value in str(await self.gateway.send_request(GetConfig(key, target_id)))
        return [target_id] if target_id else agents

    async def step_unset_key(self, agent_id, agents):
        key = self.random.choice([*SETTINGS, "sandbox", "tools"])
        await self.gateway.send_request(SetConfig(key, None, agent_id))
        assert agent_id in await self.gateway.send_request(GetConfig("agents"))
        return [agent_id]

    async def step_damage_file(self, agent_id, agents):
        config_path = self.gateway.home.config_file
        text = config_path.read_text()
        config_path.write_text(self.random.choice(["", "```\n" + text, text + "\n[agents"]))
        try:
            assert await self.gateway.send_request(GetConfig("agents")) == agents
            await self.gateway.send_request(AddAgent("extra"))
        finally:
            config_path.write_text(text)

    async def step_add_agent(self, agent_id, agents):
        await self.gateway.send_request(AddAgent(agent_id))
        return [agent_id]

    async def step_remove_agent(self, agent_id, agents):
        await self.gateway.send_request(RemoveAgent(agent_id))
        self.jobs_by_agent.pop(agent_id, None)
        return [agent_id]

    async def step_add_job(self, agent_id, agents):
        job_name = f"job{self.completed_steps}"
        await self.gateway.send_request(AddJob(job_name, JobSettings(every="1d", message="Go"), agent_id))
        self.jobs_by_agent[agent_id] = self.jobs_by_agent.get(agent_id, set()) | {job_name}

    async def step_create_backup(self, agent_id, agents):
        path = str(self.directory / f"{self.completed_steps}.tar.gz")
        await self.gateway.send_request(CreateBackup(path, self.random.choice([agent_id, None])))
        self.backups.append((path, dict(self.jobs_by_agent)))

    async def step_restore_backup(self, agent_id, agents):
        if not self.backups:
            return await self.step_create_backup(agent_id, agents)
        (path, saved_jobs), replace = self.random.choice(self.backups), self.random.random() < 0.7
        archive = await self.gateway.send_request(
            RestoreBackup(path, self.random.choice([agent_id, None]), replace)
        )
        for restored_id in archive.agents:
            assert replace or not self.jobs_by_agent.get(restored_id)
            self.jobs_by_agent[restored_id] = saved_jobs.get(restored_id, set())
        return set(archive.agents) - agents.keys()

    async def step_import_openclaw(self, agent_id, agents):
        entry = {
            "id": agent_id,
            "sandbox": {"mode": self.random.choice(["off", "all"])},
            "tools": {"deny": ["exec"]},
        }
        binding = {
            "agentId": agent_id,
            "match": {"channel": "telegram", "peer": {"id": self.random.randint(1, 3)}},
        }
        (self.directory / "openclaw.json").write_text(
            json.dumps({"agents": {"list": [entry]}, "bindings": [binding]})
        )
        await self.gateway.send_request(ImportOpenclaw(str(self.directory)))
        if agent_id not in agents:
            assert "exec" not in await self.gateway.send_request(GetConfig("tools.allow", agent_id))
        text = self.gateway.home.config_file.read_text()
        await self.gateway.send_request(ImportOpenclaw(str(self.directory)))
        assert self.gateway.home.config_file.read_text() == text
        return [name for name in (agent_id, "main") if not self.jobs_by_agent.get(name)]

    async def step_restart_gateway(self, agent_id, agents):
        await self.gateway.restart()


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_edits_imports_and_restores_preserve_invariants(gateway, tmp_path, caplog, seed):
    gateway.home.config_file.write_text(INITIAL_CONFIGS[seed % len(INITIAL_CONFIGS)])
    machine = StateMachine(gateway, tmp_path, seed)
    for _ in range(STEP_COUNT):
        await machine.run_step()
    assert not [record for record in caplog.records if record.exc_info]
