"""The cron overlays: the job list, the run ledger of a job, and the form that adds or edits a job."""
