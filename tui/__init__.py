"""The clients: the Textual app and the command line."""
