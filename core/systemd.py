"""The systemd user unit that may own a home's gateway. Clients import this module, so it must stay fast."""

import os
from pathlib import Path
lazy import shlex
lazy import subprocess

from .errors import MuntinError
from .paths import HomePaths, read_user_file

UNIT_NAME = "muntin.service"
SYSTEMCTL_TIMEOUT_SECONDS = 120


def get_unit_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / UNIT_NAME


def is_managed_by_systemd(home: HomePaths) -> bool:
    """Return True if the installed unit is for `home`, and is active or enabled.

    Such a gateway is started only through systemd, which would not supervise one started on demand.
    """
    if not (unit_text := read_user_file(get_unit_path())):
        return False
    try:
        unit_env = dict(
            assignment.replace("%%", "%").partition("=")[::2]
            for line in unit_text.splitlines()
            if line.startswith("Environment=")
            for assignment in shlex.split(line.removeprefix("Environment="))
        )
    except ValueError:
        return False
    if unit_home := unit_env.get("MUNTIN_HOME"):
        is_same_home = Path(unit_home) == home.state_directory
    else:
        is_same_home = home.config_directory != home.state_directory and (
            unit_env.get("XDG_STATE_HOME") == os.environ.get("XDG_STATE_HOME")
        )
    return is_same_home and any(_run_systemctl(verb) is None for verb in ("is-active", "is-enabled"))


def try_start_unit(home: HomePaths) -> bool:
    """Start the unit if it manages `home`. Return False if the caller must start the gateway itself."""
    return is_managed_by_systemd(home) and _run_systemctl("start") is None


def restart_unit() -> None:
    if (reason := _run_systemctl("restart")) is not None:
        raise MuntinError(
            f"systemd did not restart the gateway: {reason} Run: systemctl --user status muntin"
        )


def _run_systemctl(verb: str) -> str | None:
    """Apply `verb` to the unit, and return the error message, or None on success."""
    try:
        result = subprocess.run(
            ["systemctl", "--user", verb, UNIT_NAME],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SYSTEMCTL_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{error}."
    return result.stderr.decode(errors="replace").strip() if result.returncode else None
