"""An agent's box: its workspace, its state directory with the credentials, and its database."""
