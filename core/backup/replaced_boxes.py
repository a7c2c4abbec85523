"""The directories in `agents/.replaced` that hold the boxes which a restore replaced."""

import re
import time
from pathlib import Path
from tempfile import mkdtemp

from ..paths import HomePaths, ensure_private_directory

_DIRECTORY_NAME = ".replaced"


def create_replaced_box_directory(home: HomePaths, agent_id: str) -> Path:
    parent_directory = ensure_private_directory(home.agents_directory / _DIRECTORY_NAME)
    return Path(mkdtemp(prefix=time.strftime(f"{agent_id}-%Y%m%d-"), dir=parent_directory))


def list_replaced_boxes(home: HomePaths, agent_id: str) -> list[Path]:
    """Return the replaced boxes of `agent_id`, but none of an agent whose id only starts with it."""
    return sorted(
        path
        for path in home.agents_directory.glob(f"{_DIRECTORY_NAME}/*")
        if re.fullmatch(rf"{re.escape(agent_id)}-\d{{8}}-\w+", path.name)
    )
