"""Text formatting shared by the TUI and the CLI. Only `theme` imports Textual and Rich."""
