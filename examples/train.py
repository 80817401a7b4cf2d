"""A rank of a training gang that can be stopped at any time. preempt.sh runs it."""

import itertools
import os
import signal
import time
from pathlib import Path

rank = os.environ["RANK"]
checkpoint = Path(f"checkpoint-{os.environ['DIBS_JOB_ID']}-{rank}")
warnings = []
signal.signal(signal.SIGUSR1, lambda *_: warnings.append(True))

first = int(checkpoint.read_text()) if checkpoint.exists() else 0
print(f"rank {rank} {'resumes' if first else 'begins'} at step {first}", flush=True)
for step in itertools.count(first + 1):
    time.sleep(0.1)  # The work.
    if warnings:
        # Written beside it and renamed, so that a kill leaves the last one whole.
        checkpoint.with_suffix(".new").write_text(str(step))
        checkpoint.with_suffix(".new").replace(checkpoint)
        print(f"rank {rank} saved step {step}")
        break
