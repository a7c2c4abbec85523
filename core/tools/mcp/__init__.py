"""MCP servers. The SDK is slow to import, so only `pool` is loaded until a server is configured."""
