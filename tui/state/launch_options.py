"""The screen's launch options."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ...core.paths import HomePaths
from .settings import UiSettings


class LaunchOptions(NamedTuple):
    """The command-line options and settings that the screen was started with."""

    home: HomePaths
    settings: UiSettings
    agent_id: str | None = None
    project: str | None = None
    host: str | None = None
    get_time: Callable[[], float] = time.time
    directory: str | None = None  # the working directory, whose git repository opens if `project` is None
