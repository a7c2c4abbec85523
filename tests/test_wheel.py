import asyncio
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.fakes.provider import make_text_response, make_tool_call_response

ROOT = Path(__file__).parents[1]
ENTRY_POINT = (
    "from importlib.metadata import entry_points; entry_points(group='console_scripts')['muntin'].load()()"
)


def install_wheel(output_directory):
    """Create an environment with the wheel and its dependencies, and no import path to the checkout."""
    build_command = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        output_directory,
    ]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    venv.create(output_directory / "venv", symlinks=True)
    (package_directory,) = output_directory.glob("venv/lib/*/site-packages")
    with zipfile.ZipFile(next(output_directory.glob("*.whl"))) as wheel:
        wheel.extractall(package_directory)
    (package_directory / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return output_directory / "venv/bin/python"


async def test_installed_wheel_runs_tool_turn_outside_checkout(stopped_gateway, provider, tmp_path):
    stopped_gateway.write_config(defaults='sandbox.mode = "off"')
    provider.add_responses(
        "who are you", make_tool_call_response("read", path="SOUL.md"), make_text_response("I have read it.")
    )
    python = await asyncio.to_thread(install_wheel, tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_python(code, *arguments):
        command = [python, "-c", code, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    try:
        send_result = run_python(ENTRY_POINT, "send", "who are you")
    finally:
        run_python(ENTRY_POINT, "gateway", "stop")
    assert (send_result.stdout, send_result.stderr) == ("I have read it.\n", "")
    assert (stopped_gateway.get_workspace() / "SOUL.md").read_text().splitlines()[0] in provider.requests[
        -1
    ].messages[-1].text
    assert run_python("import muntin.tui.app as app; print(app.__file__)").stdout.startswith(str(tmp_path))
