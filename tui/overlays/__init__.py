"""Pickers, forms and dialogs that open over the panes. `actions.py` imports each on first use."""
