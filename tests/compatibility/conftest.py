import io
import re
import tarfile

import pytest

from tests.compatibility.key_paths import RELEASE_DIRECTORY
from tests.compatibility.scenario import CREATED_AT, run_command
from tests.fakes.clock import FakeClock
from tests.fakes.provider import make_text_response, make_tool_call_response


def copy_backup(output_path, provider_origin):
    """Copy the released backup, replacing only the fake provider's origin in each `models.toml`."""
    with (
        tarfile.open(RELEASE_DIRECTORY / "backup.tar.gz") as source,
        tarfile.open(output_path, "w:gz", compresslevel=1) as output,
    ):
        for member in source:
            content = source.extractfile(member).read() if member.isfile() else b""
            if member.name.endswith("/models.toml"):
                content = re.sub(rb"http://127\.0\.0\.1:\d+", provider_origin.encode(), content)
                member.size = len(content)
            output.addfile(member, io.BytesIO(content))


@pytest.fixture
async def restored(stopped_gateway, provider, tmp_path):
    """A running gateway in an unconfigured home, into which the backup of 0.1.0 was restored."""
    provider.add_responses("run the job", make_text_response("Resumed after the upgrade."))
    provider.add_responses(
        "clean up",
        make_tool_call_response("exec", command="rm -r build"),
        make_text_response("Removed the directory."),
    )
    provider.add_responses("Removed the directory.", make_text_response("Acknowledged."))
    copy_backup(archive_path := tmp_path / "released.tar.gz", provider.origin)
    stopped_gateway.home.config_file.unlink()
    stopped_gateway.clock = FakeClock(CREATED_AT + 120)
    await stopped_gateway.start()
    await run_command(stopped_gateway, "restore", str(archive_path), "--replace")
    await stopped_gateway.wait_for_session("clean up", "waiting")
    return stopped_gateway
