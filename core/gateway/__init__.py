"""The background process that owns every agent: its socket, its request handlers and the service wiring."""
