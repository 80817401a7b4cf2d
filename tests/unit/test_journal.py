"""What the agent makes of a journal that was cut short or damaged."""

from dibs_agent.journal import JournalReader
from dibs_agent.shepherd.journal import Journal
from dibs_shared.link import Ended, Started


def write(folder, tasks):
    journal = Journal(str(folder))
    for position in range(tasks):
        journal.append(Started(1, position, 0.0))
        journal.append(Ended(1, position, 0.1, 0))
        journal.rotate_if_full()


def read(folder):
    reader = JournalReader(folder)
    return reader, reader.read(*reader.end())


def test_reports_are_read_across_segments_and_only_old_segments_are_forgotten(tmp_path):
    write(tmp_path, 5000)
    reader, reports = read(tmp_path)
    assert [report.position for report in reports[::2]] == list(range(5000)) and reader.segment > 1
    reader.forget_before(reader.segment)
    assert 0 < len(rest := read(tmp_path)[1]) < 5000 and rest == reports[-len(rest) :]


def test_an_exit_that_was_cut_short_leaves_its_task_running(tmp_path):
    write(tmp_path, 2)
    (tmp_path / "0").write_bytes((tmp_path / "0").read_bytes()[:-3])
    reader, reports = read(tmp_path)
    assert (len(reports), reader.running.position, reader.intact) == (3, 1, True)


def test_zeros_from_a_power_loss_put_the_journal_in_doubt(tmp_path):
    write(tmp_path, 2)
    with (tmp_path / "0").open("ab") as file:
        file.write(bytes(64))
    reader, reports = read(tmp_path)
    assert (len(reports), reader.intact) == (4, False)
