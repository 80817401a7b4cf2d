"""`python -m tests.faults FIRST STOP` runs those seeds on every CPU, and prints what they met."""

import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.faults import story


def run(seed):
    try:
        return story.run(seed) + Counter(passed=1)
    except Exception:
        print(f"Seed {seed} failed:\n{traceback.format_exc(-4)}", flush=True)
        return Counter(failed=1)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        met = sum(pool.map(run, range(*map(int, sys.argv[1:])), chunksize=10), Counter())
    for what, count in met.most_common():
        print(f"{count:>10,} {what}")
    sys.exit(met["failed"] > 0)
