"""`muntin gateway install`: a systemd user unit that keeps the gateway running."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from ...core.errors import MuntinError
from ...core.paths import HomePaths, read_user_file, write_private_file
from ...core.systemd import get_unit_path
from .options import require_confirmation, yes_option
from .output import print_stdout

# systemd starts a service with a minimal environment. The gateway needs these variables. A proxy's URL
# may contain a password, so only the owner can read the unit.
_INHERITED_ENV_NAMES = (
    "PATH",
    *(f"{prefix}_proxy" for prefix in ("http", "https", "all", "no")),
    *(f"{prefix}_PROXY" for prefix in ("HTTP", "HTTPS", "ALL", "NO")),
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "MUNTIN_HOME",
)

_UNIT_TEMPLATE = """\
[Unit]
Description=muntin gateway

[Service]
# Takes over from a gateway that was started on demand.
ExecStartPre={muntin} gateway stop
ExecStart={muntin} gateway run
Environment={environment}
Restart=on-failure
RestartSec=2
KillMode=mixed
# Lets Podman enforce memory and process limits.
Delegate=yes

[Install]
WantedBy=default.target
"""

_NEXT_STEPS_TEMPLATE = """\
Wrote {path}. To hand the gateway over to systemd, run:

  systemctl --user daemon-reload
  systemctl --user enable --now muntin

systemd ends your services when you last log out, and starts none at boot, unless linger is on.
So that cron jobs and channels work while you are away, also run:

  loginctl enable-linger"""


def render_systemd_unit(env: Mapping[str, str]) -> str:
    return _UNIT_TEMPLATE.format(
        muntin=_quote_unit_value(str(Path(sys.argv[0]).absolute())),
        environment=" ".join(
            _quote_unit_value(f"{name}={env[name]}") for name in _INHERITED_ENV_NAMES if name in env
        ),
    )


def _quote_unit_value(value: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"}
    return f'"{value.translate(str.maketrans(escapes))}"'


@click.command("install")
@click.option("--print", "print_only", is_flag=True, help="Print the unit instead of writing it.")
@yes_option
def install_service(print_only: bool, assume_yes: bool) -> None:
    """Write a systemd user unit, so that the gateway starts at boot and again after a crash."""
    home_env = (
        {"MUNTIN_HOME": str(HomePaths.from_env().state_directory)} if os.environ.get("MUNTIN_HOME") else {}
    )
    unit_text = render_systemd_unit({**os.environ, **home_env})
    if print_only:
        print_stdout(unit_text.rstrip())
        return
    if sys.platform != "linux":
        raise MuntinError("Only Linux has systemd. Have your service manager run: muntin gateway run")
    unit_path = get_unit_path()
    if read_user_file(unit_path) not in ("", unit_text):
        require_confirmation(f"{unit_path} exists, and differs. Replace it?", assume_yes)
    write_private_file(unit_path, unit_text)
    print_stdout(_NEXT_STEPS_TEMPLATE.format(path=unit_path))
