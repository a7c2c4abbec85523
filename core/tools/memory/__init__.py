"""An agent's notes: Markdown files that the owner can also edit, and their full-text index."""
