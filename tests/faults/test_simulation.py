from collections import Counter

import pytest

from tests.faults import story


def test_every_task_ends_none_starts_twice_and_nothing_leaks():
    met = Counter()
    for seed in range(200):
        try:
            met += story.run(seed)
        except Exception as error:
            error.add_note(f"Replay it with: python -m tests.faults {seed} {seed + 1}")
            raise
    assert met.keys() >= {"restore", "reboot", "crash between commit and send", "rerun after a time-out", "starts"}


@pytest.mark.parametrize("seed", [1471, 8176, 8904], ids=["a rank given back", "used retries", "a requeue under way"])
def test_a_restored_gang_is_not_started_again_for_what_the_lost_store_had_dealt_with(seed):
    assert story.run(seed)["restore"]
