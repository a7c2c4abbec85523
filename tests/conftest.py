import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from muntin.core.paths import HomePaths
from tests.driver import GatewayHarness
from tests.fakes.clock import FakeClock
from tests.fakes.provider import FakeProvider

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def provider():
    with FakeProvider() as provider:
        yield provider


@pytest.fixture
def home(monkeypatch):
    """An empty home, with the system keyring disabled."""
    home_directory = Path(tempfile.mkdtemp(prefix="muntin-"))
    monkeypatch.setenv("MUNTIN_HOME", str(home_directory))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    # Unless a client sends a PATH, containers must not get the test runner's toolchains.
    monkeypatch.setattr("muntin.core.execution.project_state.get_shell_env", lambda: {"PATH": os.defpath})
    yield HomePaths.from_directory(home_directory)
    shutil.rmtree(home_directory, ignore_errors=True)


@pytest.fixture
async def stopped_gateway(home, provider):
    """A configured home whose gateway has not been started."""
    gateway = GatewayHarness(home, provider)
    yield gateway
    await gateway.stop()


@pytest.fixture
async def gateway(stopped_gateway):
    """A running gateway with the model `lab/small`. `gateway.write_config` takes effect immediately."""
    return await stopped_gateway.start()


@pytest.fixture
def clock(stopped_gateway):
    """A `FakeClock` for the gateway. Request this fixture before `gateway`."""
    stopped_gateway.clock = FakeClock()
    return stopped_gateway.clock
