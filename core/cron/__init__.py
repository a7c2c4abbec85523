"""Scheduled jobs: their schedules, their runs, and the ledger that records one outcome for each slot."""
