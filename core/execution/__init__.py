"""The environments in which tools run, with their mounts and their network access."""
