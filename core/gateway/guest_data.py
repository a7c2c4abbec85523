"""Moving a person's scratch directory and jobs to another guest id or session key."""

import asyncio
from collections.abc import Mapping
from copy import replace
from pathlib import Path
from tempfile import mkdtemp

from ..boxes.box import Box
from ..cron.job_store import JobStore
from ..execution.mount_plan import get_scratch_directory
from ..paths import HomePaths


async def move_scratch_directory(home: HomePaths, box: Box, old_key: str, new_key: str) -> None:
    """Give the scratch directory of `old_key`, a guest id or a session key, to `new_key`."""
    source, target = (get_scratch_directory(home, box.id, key) for key in (old_key, new_key))
    await asyncio.to_thread(_move_directory, source, target)


async def reassign_jobs(
    box: Box,
    *,
    guest_ids: Mapping[str, str] = frozendict(),
    session_keys: Mapping[str, str] = frozendict(),
) -> None:
    """Map the guest id and session key of each job's creator. A guest's job keeps a guest's permissions."""
    job_store = JobStore(box.db)
    async with box.db.begin_transaction():
        for job, job_state, *_ in await job_store.list_job_summaries():
            if creator := job.creator:
                new_creator = replace(
                    creator,
                    guest=creator.guest and guest_ids.get(creator.guest, creator.guest),
                    session=session_keys.get(creator.session, creator.session),
                )
                if new_creator != creator:
                    await job_store.save_job(replace(job, creator=new_creator), job_state)


def _move_directory(source: Path, target: Path) -> None:
    """Rename `source` to `target`, or to a subdirectory of `target` if that exists."""
    if source == target or not source.is_dir():
        return
    if target.exists():
        target = Path(mkdtemp(prefix="earlier-", dir=target))
    source.rename(target)
