import time

import pytest

from muntin.core.protocol.models import HOSTED_PROVIDERS


@pytest.fixture(autouse=True)
def utc_time_zone():
    """Format the times in transcripts independently of the host's time zone."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def isolated_env(monkeypatch, tmp_path):
    """Hide host state from the screen: no git work tree, API key or NO_COLOR."""
    monkeypatch.chdir(tmp_path)
    for variable in (
        "NO_COLOR",
        "TMUX",
        "SSH_CONNECTION",
        *(name for hosted_provider in HOSTED_PROVIDERS.values() for name in hosted_provider.env_names),
    ):
        monkeypatch.delenv(variable, raising=False)
