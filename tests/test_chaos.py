import pytest

from tests.chaos import CHAOS_CONFIG, ChaosRunner


@pytest.mark.timeout(300)
async def test_gateway_loses_and_repeats_no_work_under_injected_faults(stopped_gateway):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(**CHAOS_CONFIG)
    chaos_runner = ChaosRunner(await stopped_gateway.start(), seed=1)
    await chaos_runner.run(kill_count=6)

    assert min(chaos_runner.assert_invariants().values()) > 0
    assert chaos_runner.fault_counts["full disk"]
