"""Selection of the agent and the session that receive a message, as pure functions of the config."""
