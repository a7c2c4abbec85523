"""The modules that the screen must not import before its first frame."""

import subprocess
import sys

BUILD_APP_SCRIPT = """
import sys
from muntin.core.paths import HomePaths
from muntin.tui import app
from muntin.tui.state.launch_options import LaunchOptions
from muntin.tui.state.settings import read_settings

assert "textual" not in sys.modules
home = HomePaths.from_env()
app.MuntinApp(LaunchOptions(home, read_settings(home)), None)
print(*sys.modules)
"""


def test_building_app_imports_no_overlay_or_transcript(home):
    module_names = subprocess.check_output([sys.executable, "-c", BUILD_APP_SCRIPT], text=True).split()
    lazy_prefixes = ("muntin.tui.overlays", "muntin.tui.transcript", "tomlkit")
    assert [name for name in module_names if name.startswith(lazy_prefixes)] == []
