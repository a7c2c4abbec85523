"""Sessions: their inbox, event log, prompt and budget, and the worker that schedules their turns."""
