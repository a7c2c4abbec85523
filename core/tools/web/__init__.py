"""The web tools, which make their HTTP requests from the gateway."""
