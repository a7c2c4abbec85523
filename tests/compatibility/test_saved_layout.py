"""A pane layout that 0.1.0 saved in `gateway.db` loads, and is saved again under the same keys."""

import json

from muntin.tui.state.reducer import parse_layout, serialize_layout

RELEASED_LAYOUT = {
    "panes": {"1": {"session": "agent:main:subagent:tests", "pinned": True, "weight": 7}},
    "focus": 1,
    "layout": "grid",
    "zoomed": True,
    "shift": 3,
    "closed": ["agent:main:subagent:lint"],
}


def test_released_layout_survives_a_round_trip():
    saved_layout = json.loads(serialize_layout(parse_layout(json.dumps(RELEASED_LAYOUT))))
    assert {key: saved_layout.get(key) for key in RELEASED_LAYOUT} == RELEASED_LAYOUT
