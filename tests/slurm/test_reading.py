"""Options and scripts, without a cluster."""

import os
import subprocess
import sys
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dibs.slurm import directives, hostlist, job_options, linking, sbatch, values
from dibs.slurm.layout import choose
from dibs.slurm.main import COMMANDS
from dibs.slurm.parsing import Refusal
from dibs.slurm.request import Request
from dibs_shared.api import NodeInfo
from dibs_shared.errors import BadInput
from dibs_shared.indices import parse_array
from dibs_shared.patterns import complete, escape, split_task_number, task_number
from tests.harness import ROOT

PARSERS = {name: import_module(f"dibs.slurm.{name}").PARSER for name in COMMANDS}


def spec_for(words):
    options = job_options.override(sbatch.PARSER.parse(words.split())[0])
    request = Request(sbatch.PARSER, options, "job")
    return request.spec(["job"], choose(options, request.client, may_spread=False))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "--gres=gpu:a100:2,fpga -L matlab:3",
            {"gpus": 2, "gpu_type": "a100", "resource": {"fpga": "1", "matlab": "3.0"}},
        ),
        ("--gres gpu", {"gpus": 1, "gpu_type": None}),
        ("-N2 --gpus=v100:4 --cpus-per-gpu=3 --mem-per-gpu=1G", {"gpus": 2, "cpus": 6, "mem": "2048M", "tasks": 2}),
        ("-n4 -c2 --gpus-per-task=1 --mem-per-cpu=500", {"gpus": 4, "cpus": 8, "mem": "4000M", "tasks": None}),
        ("--gpus-per-node=2 --ntasks-per-gpu=2", {"gpus": 2, "cpus": 4}),
        ("-n5 --ntasks-per-node=2", {"tasks": 3, "per_node": 1, "cpus": 2, "led": True}),
        ("-n8 -O --mincpus=2", {"cpus": 2}),
        ("-c4 --hint=nomultithread --tmp=2G", {"cores": 4, "cpus": None, "disk": "2048M"}),
        ("-C ssd&rack=r1 -x n[1-2] --nice", {"on": ["ssd=true", "rack=r1", "node!=n1,n2"], "priority": -100}),
        ("-d afterok:1:2,afternotok:3,4", {"after": [1, 2], "after_unsuccessful": [3], "after_any": [4]}),
        ("--mem=1K", {"mem": "16M", "time": None}),
        ("--gpus=8 --gpus-per-node=2", {"gpus": 2, "tasks": 4}),
        ("--gres=gpu:a100:4 --gpus-per-task=1", {"gpus": 4, "gpu_type": "a100"}),
        ("--no-requeue --requeue", {"once": False}),
        ("--requeue --no-requeue", {"once": True}),
    ],
)
def test_options_become_a_request(words, expected):
    spec = spec_for(words)
    assert {name: getattr(spec, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("words", "named"),
    [
        *(
            (f"-d {text}", "--dependency")
            for text in ("after:1", "aftercorr:1", "afterok:1?afterok:2", "afterok:1_2", "afterok:")
        ),
        ("-N2 -a 1-2", "--array"),
        ("-N2 -w n1", "--nodelist"),
        ("-C a|b", "--constraint"),
        ("--begin=now+1hour", "--begin"),
        ("--exclusive=user", "--exclusive"),
        ("--cpus-per-gpu=2", "--cpus-per-gpu"),
        ("-M other", "--clusters"),
    ],
)
def test_what_dibs_cannot_honour_is_refused_by_name(words, named):
    with pytest.raises(Refusal, match=named):
        spec_for(words)


def test_a_whole_node_is_of_the_size_that_is_idle():
    def node(name, cpus, tasks):
        blank = dict.fromkeys(NodeInfo.__struct_fields__, 0) | {"labels": {}, "cards": [], "state": "up"}
        return NodeInfo(**blank | {"name": name, "cpus": cpus, "mem": cpus << 30, "tasks": tasks})

    class Nodes:
        def nodes(self):
            return [node("small", 4, 1), node("big-1", 16, 0), node("big-2", 16, 1)]

    whole = choose({"exclusive": "exclusive", "mem": 0}, Nodes(), may_spread=False)
    assert (whole.cpus, whole.mebibytes, whole.on) == (16, 16384, ["node=big-1,big-2"])
    with pytest.raises(Refusal, match="one size"):
        choose({"exclusive": "exclusive", "nodes": (3, 3)}, Nodes(), may_spread=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_is_refused_by_name_or_ignored_as_the_manual_says(command, capsys):
    ignored, refused = (ROOT / "docs/slurm.md").read_text().split("## Options that are")[1:]
    parser = PARSERS[command]
    for name, option in parser.options.items():
        if option.refused:
            with pytest.raises(Refusal, match=f"--{name} is not supported"):
                parser.parse([f"--{name}=1"])
        elif option.ignored is not None:
            parser.note_ignored(parser.parse([f"--{name}=1" if option.read else f"--{name}"])[0])
            assert (f"--{name}" in capsys.readouterr().err) == bool(option.ignored)
        else:
            continue
        rows = [row for row in (refused if option.refused else ignored).splitlines() if row.startswith("| ")]
        assert any(f"`--{name}`" in row for row in rows if f"`{command}`" in row or "| All" in row), name


@pytest.mark.parametrize(
    ("script", "said", "status"),
    [
        (b"#!/bin/sh\necho\r\n", "line 2: it ends in a DOS line break", 1),
        (b"#!/bin/sh\r#SBATCH -t 5\recho\r", "line 1: it ends in a Mac line break", 1),
        (b"\xef\xbb\xbf#!/bin/sh\n", "line 1: it starts with a byte order mark", 1),
        (b"echo\n", "line 1: a batch script starts with #!", 1),
        (b"#!/bin/sh\n\n#SBATCH -c1 --tiem=5\n", "line 3: unrecognized option '--tiem'. Did you mean --time", 255),
        (b"#!/bin/sh\n#SBATCH -J a\n#SBATCH -t soon\n", "line 3: --time: 'soon' is not a time", 255),
        (b"#!/bin/sh\n#SBATCH -J 'a\n", "line 2: a quote is not closed", 1),
        (b"#!/bin/sh\n#SBATCH --reservation=x\n", "line 2: --reservation is not supported", 1),
        (b"#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n", "line 3: 'hetjob'", 255),
    ],
)
def test_a_bad_script_is_refused_with_its_line(tmp_path, script, said, status):
    (tmp_path / "job.sh").write_bytes(script)
    with pytest.raises(Refusal, match=f"job.sh, {said}") as caught:
        sbatch.main([str(tmp_path / "job.sh")])
    assert caught.value.status == status


def test_a_directive_that_swallows_the_next_is_told_of(capsys):
    directives.read(b"#!/bin/sh\n#SBATCH --nice\n#SBATCH -A\n#SBATCH --time=5\n", "job.sh", sbatch.PARSER)
    (said,) = capsys.readouterr().err.splitlines()
    assert "line 3 lacks a value, so line 4's '--time=5'" in said


@pytest.mark.parametrize(("command", "words"), [("sbatch", "-n1 : -n2 job.sh"), ("srun", "-n1 one : -n2 two")])
def test_a_job_of_unlike_parts_is_refused(command, words):
    with pytest.raises(Refusal, match="unlike parts"):
        import_module(f"dibs.slurm.{command}").main(words.split())


@given(
    st.sampled_from(
        [name for name, one in sbatch.PARSER.options.items() if one.read and "node" not in name and name != "exclude"]
    ),
    st.text("019-:,%@[]GBx.²'\"\\ #", max_size=12),
)
def test_any_directive_is_read_or_refused(name, text):
    try:
        read = directives.read(os.fsencode(f"#!/bin/sh\n#SBATCH --{name}={text}\n"), "job.sh", sbatch.PARSER)
    except Refusal as refusal:
        assert "line 2" in str(refusal)
    else:
        assert job_options.override(read).keys() >= {name}


@given(st.text("0123456789-: .smhd", max_size=10))
def test_only_zero_means_no_limit(text):
    try:
        minutes = values.minutes(text)
    except BadInput:
        return
    assert (minutes == 0) == (text == "-1" or not text.strip("0:-"))


@given(st.lists(st.from_regex(r"[ab]-?[0-9]{0,3}", fullmatch=True), max_size=8))
def test_a_list_of_nodes_comes_back_as_it_was(hosts):
    assert hostlist.expand(hostlist.compress(hosts)) == hosts


@given(st.text("{}job:1"), st.integers(1, 10**10), st.integers(0, 10**15 - 1))
def test_patterns_keep_text_and_numbers_name_their_task(text, job, index):
    assert complete(escape(text) + "{job:3}{job.x}", {"job": "7"}) == text + "007{job.x}"
    assert split_task_number(str(task_number(job, index, is_last=False))) == (job, index)


@given(st.integers(0, 9), st.integers(1, 10))
def test_a_run_of_positions_has_its_indices(first, count):
    indices, positions = parse_array("1-7:3,10,20-25"), range(first, min(10, first + count))
    assert [index for part in indices.at(positions) for index in part] == list(map(indices.index_at, positions))


def test_link_replaces_only_its_own_files(tmp_path, monkeypatch):
    (spaced := tmp_path / "a python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    spaced.chmod(0o755)
    for python in (sys.executable, str(spaced)):
        monkeypatch.setattr(sys, "executable", python)
        linking.link(str(tmp_path))
        assert subprocess.check_output([tmp_path / "sinfo", "--version"]).startswith(b"slurm 22.05")
    (tmp_path / "srun").write_text("the real one")
    with pytest.raises(BadInput, match="srun is there already"):
        linking.link(str(tmp_path))
    assert (tmp_path / "srun").read_text() == "the real one"


@pytest.mark.parametrize("command", ["sbatch", "squeue", "sacct", "scancel"])
def test_what_tools_poll_loads_little(command):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, dibs.slurm.{command}; print(*sys.modules)"])
    assert not {b"click", b"rich", b"subprocess", b"dibs.cli"} & set(loaded.split())
