"""Measure the fuzzy search behind `@`, on real file paths: those under /usr, repeated up to `PATH_COUNT`."""

import json
import random
import time
from itertools import count, islice
from pathlib import Path

from muntin.core.gateway.file_index import PathIndex

from .metrics import summarize_latencies

PATH_COUNT = 100_000
TARGET_COUNT = 30
QUERY_CHARS = 8


def measure_file_search() -> dict:
    """Time each keystroke of queries that are random subsequences of indexed paths."""
    system_paths = [
        str(directory / name) for directory, _, file_names in Path("/usr").walk() for name in file_names
    ]
    paths = list(islice((f"{copy}{path}" for copy in count() for path in system_paths), PATH_COUNT))
    started_at = time.perf_counter()
    index = PathIndex(paths)
    index_seconds = time.perf_counter() - started_at
    generator = random.Random(1)
    keystroke_seconds = []
    for path in generator.sample(paths, TARGET_COUNT):
        query = "".join(path[offset] for offset in sorted(generator.sample(range(len(path)), QUERY_CHARS)))
        for length in range(1, QUERY_CHARS + 1):
            started_at = time.perf_counter()
            index.find_matches(query[:length])
            keystroke_seconds.append(time.perf_counter() - started_at)
    return {"index_seconds": round(index_seconds, 2), "keystroke": summarize_latencies(keystroke_seconds)}


if __name__ == "__main__":
    print(json.dumps(measure_file_search(), indent=2))
