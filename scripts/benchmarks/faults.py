"""Run the fault injection of tests/test_chaos.py with more kills."""

import asyncio
import sys

from tests.chaos import CHAOS_CONFIG, ChaosRunner

from .fixtures import run_gateway


async def main(kill_count=500, seed=1):
    async with run_gateway(**CHAOS_CONFIG) as gateway:
        chaos = ChaosRunner(gateway, seed)
        await chaos.run(kill_count)
        print("Faults:", dict(+chaos.fault_counts))
        print("No loss or duplication among:", chaos.assert_invariants())


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
