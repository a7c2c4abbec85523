"""Pure policy decisions: the gate for tool calls, command analysis, grant matching and session specs."""
