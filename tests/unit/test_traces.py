"""Logs in the Standard Workload Format, and sacct's exports."""

import csv
import gzip
import io
import os
from pathlib import Path

import pytest

from dibs.traces.files import read_workload
from dibs.traces.pool import Machine
from dibs_coordinator.simulator.experiment import Setup, try_policy
from dibs_shared.errors import BadInput
from dibs_shared.settings import Policy, changed_policy
from tests.harness import ROOT


def row(id, at, runs, given, asked, limit, user=1):
    return f"{id} {at} -1 {runs} {given} -1 -1 {asked} {limit} -1 1 {user} -1 -1 -1 -1 -1 -1"


HEADER = "; MaxNodes: 2; id, submit, wait\n; MaxProcs: 4\n"
KEPT = [row(1, 0, 100, 9, 4, 200), row(2, 10, 500, 2, -1, 300, 2), row(3, 10, 5, -1, 1, 60, -1)]
DROPPED = [row(4, 20, 0, 1, 1, 60), row(5, 20, 9, 1, 1, -1), row(6, 20, 9, -1, -1, 60), row(7, 20, 9, 5, 5, 60)]
SWF = HEADER + "\n".join(KEPT + DROPPED) + "\n"
SACCT = (ROOT / "examples/sacct.txt").read_text()


@pytest.fixture
def read(tmp_path):
    def read(content, name="log", **size):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload(str(tmp_path / name), None, Machine(**size))

    return read


def jobs_of(scenario):
    return [(job.name, job.at, job.runs, job.spec.cpus, job.user) for job in scenario.jobs]


def test_rows_are_filtered_and_mended_as_in_the_published_method(read):
    scenario = read(SWF)
    assert jobs_of(scenario) == [("1", 0, 100, 4, "user1"), ("2", 10, 300, 2, "user2"), ("3", 10, 5, 1, "unknown")]
    assert scenario.dropped == {"no run time": 1, "no requested time": 1, "no size": 1, "bigger than the machine": 1}
    assert (scenario.nodes[0].cpus, len(read(SWF, cpus=8).jobs)) == (4, 4)


def test_a_log_without_any_requested_time_runs_without_limits(read):
    scenario = read(HEADER + row(1, 0, 100, 2, -1, -1))
    assert (scenario.jobs[0].spec.time, scenario.dropped) == (None, {}) and "without a limit" in scenario.notes[1]


def unsorted(text):
    lines = text.splitlines(keepends=True)
    first = next(number for number, line in enumerate(lines) if line[0].isdecimal())
    return "".join(lines[:first] + lines[: first - 1 : -1])


AS_PEOPLE_SAVE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "title": lambda text: "Our cluster, March 2026\n" + text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "unsorted": unsorted,
    "sorted with its header": lambda text: "".join(sorted(text.splitlines(keepends=True))),
    "the command as a title": lambda text: "$ sacct -P -o JobID,User,Submit,Start,End,AllocTRES\n" + text,
}


@pytest.mark.parametrize("text", [SWF, SACCT], ids=["swf", "sacct"])
@pytest.mark.parametrize("change", AS_PEOPLE_SAVE)
def test_the_way_a_file_was_saved_changes_nothing(read, text, change):
    clean, saved = read(text), read(AS_PEOPLE_SAVE[change](text))
    assert (jobs_of(saved), saved.dropped, saved.nodes) == (jobs_of(clean), clean.dropped, clean.nodes)


def test_an_export_loses_its_steps_and_its_machine_is_the_most_in_use(read):
    scenario = read(SACCT)
    assert [job.name for job in scenario.jobs] == ["101", "102", "103", "104_1", "104_2", "105", "107"]
    assert jobs_of(scenario)[2] == ("103", 1500, 20 * 3600, 32, "bob")
    assert (scenario.nodes[0].cpus, scenario.nodes[0].gpus) == (32, 4)
    assert scenario.dropped == {"not ended": 1, "no run time": 1}
    assert read(SACCT, mem=100 << 30).dropped["bigger than the machine"] == 1


@pytest.mark.parametrize("separator", "\t,;")
def test_an_export_may_have_been_through_a_spreadsheet(read, separator):
    csv.writer(saved := io.StringIO(), delimiter=separator).writerows(line.split("|") for line in SACCT.splitlines())
    assert jobs_of(read(saved.getvalue())) == jobs_of(read(SACCT))


def test_an_export_may_have_other_columns(read):
    scenario = read(
        "JobIDRaw|JobName|UID|Submit|ElapsedRaw|TimelimitRaw|NCPUS|ReqMem|\n"
        "7|a|b|1000|1700000000|90|UNLIMITED|2K|1Mc|\n8|c|1001|1700000060|90|1|1|2Gn|\n",
        cpus=4096,
        mem=8 << 30,
    )
    assert jobs_of(scenario) == [("7", 0, 90, 2048, "1000"), ("8", 60, 60, 1, "1001")]
    assert [job.spec.mem for job in scenario.jobs] == [f"{2 << 20}K"] * 2 and scenario.jobs[0].spec.time is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SWF + "8 30 -1 5", "line 10: a job has 18 fields"),
        (HEADER + row("x", 0, 1, 1, 1, 1), "line 3: field 1 is 'x'"),
        (SWF + row(8, 30, "nan", 1, 1, 1), "line 10: field 4 is 'nan'"),
        (SWF + row(8, -1, 1, 1, 1, 1), "line 10: it has no submit time"),
        (KEPT[0], "how many CPUs the machine has. Give --cpus"),
        (HEADER, "holds no job"),
        (HEADER + DROPPED[0], "every job was dropped"),
        ("; MaxProcs: 99999999\n" + KEPT[0], "over the limit of 1,000,000 CPUs"),
        (gzip.compress(SWF.encode())[:-20], "cannot be unpacked"),
        (SACCT.replace("2026-03-02T08:20:00", "03/02/26", 1), "line 4: submit is '03/02/26'"),
        (SACCT.replace("|04:00:00", "|soon"), "line 4: timelimit is 'soon'"),
        (SACCT + "109|ann", "line 12: it has 2 fields"),
        ("JobID|JobName|AllocCPUS|State\n1|a|1|COMPLETED", "line 1: the columns lack Submit. Export with"),
        (SACCT.partition("\n")[2], "no line of column names"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_is_named(read, content, expected):
    with pytest.raises(BadInput, match=expected):
        read(content)


def test_a_gzip_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr("dibs.traces.files.MAX_TRACE_BYTES", 1 << 20)
    with pytest.raises(BadInput, match="unpacks to more than the limit of 1 MiB"):
        read(gzip.compress(b"\n" * (2 << 20)), "log.swf.gz")


@pytest.mark.skipif("DIBS_TEST_DATA" not in os.environ, reason="DIBS_TEST_DATA does not name a folder with traces/swf")
def test_easy_matches_the_published_slowdown_on_kth_and_the_default_beats_it():
    path = Path(os.environ["DIBS_TEST_DATA"], "traces/swf/KTH-SP2-1996-2.1-cln.swf.gz")
    setup = Setup(read_workload(str(path), None, Machine()))
    easy, default = (
        try_policy(setup, changed_policy(Policy(), {"preset": one})).summary for one in ("easy", "default")
    )
    assert easy.finished == default.finished == 28_467
    assert easy.mean_bounded_slowdown == pytest.approx(92.58, rel=0.03)  # Gaussier et al., SC 2015.
    assert default.mean_bounded_slowdown < 0.65 * easy.mean_bounded_slowdown
    assert default.mean_wait_s < easy.mean_wait_s and default.max_wait_s < 2 * easy.max_wait_s
