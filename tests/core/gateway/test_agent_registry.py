"""Opening an agent's box while the config changes."""

import pytest

from muntin.core.boxes.box import Box
from muntin.core.errors import MuntinError


async def test_database_is_closed_if_agent_is_removed_while_its_box_opens(gateway, monkeypatch):
    open_box, opened_boxes = Box.open, []

    async def open_box_and_remove_agent(home, agent_id):
        opened_boxes.append(box := await open_box(home, agent_id))
        gateway.write_config("[agents.main]")
        return box

    monkeypatch.setattr(Box, "open", open_box_and_remove_agent)
    gateway.write_config("[agents.main]\n[agents.work]")
    with pytest.raises(MuntinError, match="work"):
        await gateway.server.agents.get_agent("work")

    (box,) = opened_boxes
    assert box.db.fatal_error == f"{box.db.path} is closed."
