"""`dibs simulate`, as a command."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.harness import DIBS, ROOT

LAB = ROOT / "examples/lab.yaml"
SACCT = ROOT / "examples/sacct.txt"


def simulate(*words, status=0):
    done = subprocess.run([*DIBS, "simulate", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_events_are_lines_of_json_and_the_same_each_time():
    text = simulate(LAB, "--events")
    events = [json.loads(line) for line in text.splitlines()]
    assert events[0] | {"node": "", "gpus": ""} == {
        "time": 0.0,
        "event": "bind",
        "job": "sweep",
        "task": 1,
        "cpus": [0],
        "node": "",
        "gpus": "",
    }
    assert [event["event"] for event in events].count("finish") == 22 and text == simulate(LAB, "--events")


def test_the_summary_of_a_json_scenario(tmp_path):
    scenario = {"nodes": [{"name": "n", "cpus": 2}], "jobs": [{"count": 3, "runs": "100s"}]}
    (tmp_path / "s.json").write_text(json.dumps(scenario))
    summary = json.loads(simulate(tmp_path / "s.json", "--json"))
    expected = {"jobs": 3, "finished": 3, "makespan_s": 200, "mean_wait_s": 100 / 3, "max_wait_s": 100}
    expected |= {"mean_bounded_slowdown": 4 / 3, "utilization": 0.75, "evictions": 0}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert "2 of 3 finished" in simulate(tmp_path / "s.json", "--until", "150s")


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("nodes: [{cpus: 2}]\njobs:\n- {run: 1m}", [], "line 3: 'run' is not a job option. Did you mean 'runs'"),
        ("nodes: [{cpus: 2}]\nusers: []", [], "line 2: 'users' is not a part of a scenario"),
        ("nodes: [{cpus: 2}]\njobs: [{at: 100}]", [], "line 2: at: 100 has no unit"),
        ("nodes: [{cpus: 2}]\njobs: [{name: x, cpus: 3}]", ["--events"], "line 2: job x is refused"),
        ("nodes: [{cpus: 2}]\njobs: [{after: ghost}]", [], "'ghost'"),
        ("nodes: [{name: a}, {name: a}]", [], "Two nodes"),
        ("jobs: []", [], "has no nodes"),
        ("nodes: [{}]", ["--policy", "placement=best"], "spread, pack"),
        ("nodes: [{}]", ["--until", "soon"], "--until"),
        ("nodes: [{}]", ["--cpus", "4"], "a scenario has its own nodes"),
        ("nodes: [{}]", ["--policy", "easy"], "not KEY=VALUE"),
        ("nodes: [{}]", ["--policy", "age=1d,2d", "--events"], "--events tells of one run"),
        ("nodes: [{}]", ["--policy", "age=" + ",".join(f"{n}d" for n in range(65))], "the limit is 64"),
        ("nodes: [{}]", ["--report", "/nowhere/r.html"], "--report: cannot write"),
    ],
)
def test_a_broken_scenario_gets_one_message(tmp_path, text, words, expected):
    (tmp_path / "s.yaml").write_text(text)
    message = simulate(tmp_path / "s.yaml", *words, status=2)
    assert expected in message and message.count("\n") == 1


def test_several_values_of_a_key_are_compared_and_other_keys_hold_for_all():
    words = SACCT, "--policy", "preset=easy", "--policy", "preset=default,reserve=false"
    summaries = json.loads(simulate(*words, "--json"))
    assert [one["policy"] for one in summaries] == ["preset=easy,reserve=false", "preset=default,reserve=false"]
    assert summaries[0] == json.loads(simulate(SACCT, "--json", "--policy", summaries[0]["policy"]))
    *remarks, header, first, _ = simulate(*words).splitlines()
    assert "Dropped 2" in remarks[-1] and header.startswith("POLICY") and "7 of 7" in first


def test_many_policies_give_the_same_on_ray_and_leave_nothing_behind(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("Ray is used only with several CPUs")
    program = (
        "import atexit, sys, psutil; from dibs.cli.main import main; from dibs_coordinator.simulator import experiment;"
        "experiment._TASKS_WORTH_RAY = 0;"
        "alive = lambda: [one for one in psutil.Process().children(recursive=True) if one.status() != 'zombie'];"
        "atexit.register(lambda: print('ray' in sys.modules, alive(), file=sys.stderr)); main()"
    )
    words = SACCT, "--json", "--policy", "preset=easy,default", "--policy", "reserve=true,false"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program, "simulate", *words], capture_output=True, env=environment)
    assert (done.stderr, done.stdout.decode(), list(tmp_path.iterdir())) == (b"True []\n", simulate(*words), [])


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    (tmp_path / "<b>.txt").write_text(SACCT.read_text().replace("|ann|", "|<script>$x_$|"))
    simulate(tmp_path / "<b>.txt", "--policy", "preset=easy,default", "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[-2:] == ["Shares of users", "Timeline"] and page.count("<svg") == 5
    assert "&lt;script&gt;$x_$" in page and not re.search(r'<script|<b>|://|src=|href="[^#]', page)


@pytest.mark.parametrize("jobs", ["[]", "[{}]"])
def test_a_run_in_which_nothing_happens_still_has_a_report(tmp_path, jobs):
    (tmp_path / "s.yaml").write_text(f"nodes: [{{}}]\njobs: {jobs}")
    simulate(tmp_path / "s.yaml", "--report", tmp_path / "r.html")
    assert "Jobs waiting" in (tmp_path / "r.html").read_text()


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = os.openpty()
    (tmp_path / "s.yaml").write_text("nodes: [{}]\njobs: [{array: 1-2000, runs: 1s}]")
    subprocess.run([*DIBS, "simulate", tmp_path / "s.yaml"], stderr=theirs, env=os.environ | {"TERM": "xterm"})
    assert re.search(rb"\d%", os.read(ours, 1 << 16))
    os.close(ours)
    os.close(theirs)
