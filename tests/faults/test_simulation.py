from collections import Counter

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


def test_a_restored_gangs_rank_that_was_given_back_is_not_started_on_a_guess():
    assert story.run(1471)["restore"]
