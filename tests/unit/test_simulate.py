"""`dibs simulate`, as a command."""

import json
import subprocess

import pytest

from tests.harness import DIBS, ROOT

LAB = ROOT / "examples/lab.yaml"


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
    ],
)
def test_a_broken_scenario_gets_one_message(tmp_path, text, words, expected):
    (tmp_path / "s.yaml").write_text(text)
    message = simulate(tmp_path / "s.yaml", *words, status=2)
    assert expected in message and message.count("\n") == 1
