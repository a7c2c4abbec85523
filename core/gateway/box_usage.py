"""Checks of whether a box contains user data, which a restore, an import or a config edit could displace."""

from ..boxes.box import Box
from ..boxes.workspace import is_unmodified_seed
from ..cron.job_store import JobStore
from ..errors import MuntinError
from ..paths import HomePaths
from ..storage.event_store import EventStore


async def is_box_in_use(box: Box) -> bool:
    """Return True if `box` has events, jobs or changed workspace files. Keys and models do not count."""
    if await EventStore(box.db).has_events() or await JobStore(box.db).has_jobs():
        return True
    return not all(
        path.is_dir() or is_unmodified_seed(box.workspace, path) for path in box.workspace.rglob("*")
    )


async def is_main_in_use(home: HomePaths) -> bool:
    """Return True if removing `main` from the config would orphan any data or credentials."""
    if not (home.agents_directory / "main" / "box.db").exists():
        return False
    try:
        box = await Box.open(home, "main")
        try:
            return await is_box_in_use(box) or bool(box.credentials.list_profiles())
        finally:
            await box.db.close()
    except MuntinError:  # A box that cannot be opened may still contain user data.
        return True
