"""The schema, loader and editor of `muntin.toml`."""
