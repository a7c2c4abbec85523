"""The `/cron` slash command."""

from ..commands.registry import CommandContext
from .scheduler import CronScheduler


async def handle_cron(scheduler: CronScheduler, context: CommandContext) -> str:
    """List the agent's jobs. In a guest's session, list only those that the guest created."""
    jobs = await scheduler.list_jobs(guest_id=context.session.metadata.guest)
    rows = (
        filter(None, (job.name, job.state, job.schedule, job.next and f"next {job.next}")) for job in jobs
    )
    return "\n".join(map(" · ".join, rows)) or "There are no jobs. Ask for one, or run: muntin cron add"
