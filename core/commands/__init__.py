"""The slash commands and their registry, and the logic of `muntin explain`, `audit` and `doctor`."""
