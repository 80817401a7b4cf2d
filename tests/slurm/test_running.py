"""What takes a preemption, a time limit or a deep look, and so is not among the cases that Slurm ran."""

import os
from pathlib import Path

import pytest

from dibs_shared.api import MAX_PAGE
from dibs_shared.patterns import Patterns
from dibs_shared.rows import RowQuery
from dibs_shared.spec import Notice
from tests.harness import lines, until


def sbatch(slurm, options, body):
    Path("job.sh").write_text(f"#!/bin/bash\n{body}\n")
    return slurm.client.job(int(slurm.sh(f"sbatch --parsable -o out {options} job.sh").stdout))


def state_of(slurm, job):
    return slurm.sh(f"sacct -nXP -o state,exitcode -j {job.id}").stdout.strip()


def preempt(slurm, node):
    assert slurm.client.submit(["true"], priority=1, node=node).wait().state == "succeeded"


def test_a_preempted_job_of_two_nodes_hears_of_it_on_both_and_comes_back(slurm):
    task = "trap 'echo saved $SLURM_PROCID; exit' USR1; echo up; sleep 600 & wait"
    Path("task.sh").write_text(task)
    body = '[ "$SLURM_RESTART_COUNT" = 1 ] || srun bash task.sh'
    job = sbatch(slurm, "-N2 --exclusive --signal=USR1@60 --open-mode=append", body)
    until(lambda: lines(Path("out")).count("up") == 2)
    preempt(slurm, "n2")
    assert job.wait().state == "succeeded" and state_of(slurm, job) == "COMPLETED|0:0"
    assert {"saved 0", "saved 1"} <= set(lines(Path("out")))


@pytest.mark.parametrize("nodes", ["-w n1", "-N2"])
def test_with_no_requeue_a_preemption_ends_the_job(slurm, nodes):
    job = sbatch(slurm, f"{nodes} -c2 --no-requeue", "echo up; sleep 600")
    until(lambda: lines(Path("out")))
    preempt(slurm, "n1")
    assert job.wait().reason == "evicted" and state_of(slurm, job) == "PREEMPTED|0:0"


@pytest.mark.parametrize(
    ("body", "state"), [("exit 3", "FAILED|3:0"), ("scancel $SLURM_JOB_ID; sleep 600", "CANCELLED|0:0")]
)
def test_the_other_nodes_are_freed_however_the_script_ends(slurm, body, state):
    job = sbatch(slurm, "-N2", body)
    job.wait(timeout=25)  # Within the grace, which a node that only keeps room must not wait out.
    assert state_of(slurm, job) == state


def test_the_notice_comes_before_the_limit_and_only_to_the_script(slurm):
    (spec,) = slurm.client.specs([{"command": ["job"], "time": "5.5s"}])
    spec.script = b"#!/bin/bash\ntrap 'kill -0 $! && echo noticed' USR1; sleep 600 & wait; wait\n"
    spec.notice, spec.patterns = Notice("USR1", 60, "command"), Patterns(stdout="out")
    (job,) = slurm.client.submit_specs([spec])
    job.wait()
    assert state_of(slurm, job) == "TIMEOUT|0:0" and job.logs() == Path("out").read_text() == "noticed\n"


def test_memory_is_enforced(slurm):
    job = sbatch(slurm, "--mem=30M", "python -c 'import time; kept = b\"x\" * 200_000_000; time.sleep(600)'")
    job.wait()
    assert state_of(slurm, job) == "OUT_OF_MEMORY|0:125"


def test_text_that_is_not_utf8_or_holds_a_line_break_stays_text(slurm):
    slurm.sh("""sbatch -WQ -J $'a\\xe9\\nb' -o $'%x\\xff' --export=ALL,V=$'\\xfe' --wrap 'srun printenv V'""")
    assert Path(os.fsdecode(b"a\xe9\nb\xff")).read_bytes() == b"\xfe\n"
    assert slurm.sh("""sacct -nXP -o jobname --name $'a\\xe9\\nb'""").stdout == "a\\xe9\\nb\n"


def test_an_empty_id_or_filter_cancels_nothing(slurm):
    job = sbatch(slurm, "-H", "true")
    for words in ("''", "-u ''", "-p ,", f"{job.id}.0"):
        slurm.sh(f"scancel {words}", status=1)
    assert job.show().state == "held"


def test_a_task_goes_by_its_own_number_too(slurm):
    job = sbatch(slurm, "-a 1-2 -o /dev/null", "echo $SLURM_JOB_ID > $SLURM_ARRAY_TASK_ID; sleep 600")
    (number,) = until(lambda: lines(Path("1")))
    slurm.sh(f"scancel {number}")
    assert slurm.client.wait(f"{job.id}.1")[0].state == "cancelled"
    assert slurm.sh(f"squeue -h -j {job.id} -o %i").stdout == f"{job.id}_2\n"


def test_a_hold_on_a_running_job_says_that_it_does_nothing(slurm):
    job = sbatch(slurm, "", "echo up; sleep 600")
    until(lambda: slurm.sh(f"squeue -h -j {job.id} -t R").stdout)
    assert "is not held" in slurm.sh(f"scontrol hold {job.id}").stderr


def test_others_see_neither_a_script_nor_its_variables_in_the_history(slurm):
    job = sbatch(slurm, "", "true")
    job.wait()
    (spec,) = [past.spec for past in slurm.client.history() if past.id == job.id]
    assert (spec.script, spec.patterns, spec.env) == (b"", None, {})


def test_rows_join_the_tasks_that_are_alike(slurm):
    jobs = slurm.client.submit_many({"command": ["true"], "hold": True, "array": "1-3"} for _ in range(2))
    slurm.client.cancel(f"{jobs[0].id}.2")
    query = RowQuery(ids=[job.id for job in jobs], ended_since=0)
    found = [(row.id, row.state, row.indices) for row in slurm.client.rows(query)]
    assert [one[1:] for one in found] == [
        ("held", [(1, 1, 1), (3, 3, 1)]),
        ("cancelled", [(2, 2, 1)]),
        ("held", [(1, 3, 1)]),
    ]


def test_a_task_that_spoils_its_script_does_not_harm_the_next(slurm):
    job = sbatch(slurm, "-a 1-40%1 --open-mode=append", '{ echo $SLURM_ARRAY_TASK_ID; echo false > "$0"; exit; }')
    assert job.wait().state == "succeeded" and sorted(map(int, lines(Path("out")))) == list(range(1, 41))


def test_a_listing_goes_on_over_several_pages(slurm):
    jobs = slurm.client.submit_many([{"command": ["true"], "hold": True, "name": "paged"}] * (MAX_PAGE + 2))
    listed = slurm.sh("squeue -h -n paged -o '%i %Z'").stdout
    assert listed == "".join(f"{job.id} {Path.cwd()}\n" for job in jobs)


def test_steps_and_tasks_get_cards_of_their_own(slurm):
    body = """export CUDA_VISIBLE_DEVICES=a,b
        srun -l --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort
        for _ in 1 2; do
            srun -n1 --gpus=1 sh -c 'touch $CUDA_VISIBLE_DEVICES; until [ -e a -a -e b ]; do sleep 0.05; done' &
        done
        wait
        srun --gpus=3 true"""
    assert sbatch(slurm, "-n2", body).wait().exit_code == 1
    assert lines(Path("out"))[:2] == ["0: a", "1: b"] and "3 GPUs" in lines(Path("out"))[2]


def test_srun_gives_its_first_task_a_terminal(slurm):
    assert slurm.sh(
        "srun -n2 --pty sh -c 'test -t 0 && echo terminal $SLURM_PROCID || test $SLURM_PROCID = 1'"
    ).stdout.split() == ["terminal", "0"]


def test_a_refusal_names_slurms_option(slurm):
    assert slurm.sh("sbatch -c 64 --wrap true", status=1).stderr.endswith("Lower --cpus-per-task.\n")


def test_the_handles_of_the_process_that_starts_a_job_cannot_be_named(slurm):
    for option in ("-o /dev/stdout", "-e /dev/fd/5", "-i /proc/self/fd/3"):
        assert "a job has no" in slurm.sh(f"sbatch {option} --wrap true", status=1).stderr


def test_a_missing_interpreter_is_told_of_under_the_scripts_own_name(slurm):
    Path("odd.sh").write_text("#!/no/such/shell\n")
    job = slurm.client.job(int(slurm.sh("sbatch --parsable odd.sh").stdout))
    assert f"#! line of {Path.cwd()}/odd.sh" in job.wait().message


def test_a_job_that_another_submits_has_its_own_nodes(slurm):
    job = sbatch(slurm, "-N2", "sbatch -WQ -o inner --wrap 'srun echo ran'")
    assert job.wait().state == "succeeded" and lines(Path("inner")) == ["ran"]


@pytest.mark.parametrize(("options", "tasks"), [("-N1 -w n1,n2", 1), ("-N2 -n2 --ntasks-per-node=2", 2)])
def test_srun_runs_on_the_nodes_that_its_job_got(slurm, options, tasks):
    assert slurm.sh(f"srun {options} echo ran").stdout == "ran\n" * tasks


def test_a_step_on_fewer_nodes_has_fewer_tasks(slurm):
    sbatch(slurm, "-N2 --ntasks-per-node=2", "srun -N1 printenv SLURM_NTASKS").wait()
    assert lines(Path("out")) == ["2", "2"]


def test_a_step_keeps_the_cpus_that_sruns_variable_asks_for(slurm):
    sbatch(slurm, "-c2", "SRUN_CPUS_PER_TASK=2 srun -n2 true").wait()
    assert "More processors requested" in Path("out").read_text()


@pytest.mark.parametrize(("most", "limit"), [({"max_time": "1h"}, "1:00:00"), ({}, "3650-00:00:00")])
def test_no_limit_is_not_the_partitions_default(slurm, most, limit):
    slurm.client.create_queue("brief", default_time="1m", **most)
    try:
        job = sbatch(slurm, "-H -p brief -t UNLIMITED", "true")
        assert slurm.sh(f"squeue -h -j {job.id} -o %l").stdout == f"{limit}\n"
    finally:
        slurm.clear()
        slurm.client.delete_queue("brief")


def test_singleton_knows_a_name_that_is_not_utf8(slurm):
    first, second = (sbatch(slurm, "-H -d singleton -J $'a\\xff'", "true") for _ in range(2))
    assert slurm.sh(f"squeue -h -j {second.id} -o %E").stdout == f"afterany:{first.id}(unfulfilled)\n"


def test_all_is_every_field_and_a_step_is_not_its_job(slurm):
    job = sbatch(slurm, "-H", "true")
    assert "|JobID|" in slurm.sh("sacct -P -o all").stdout and "|STATE|" in slurm.sh("squeue -o %all").stdout
    slurm.sh(f"scontrol release {job.id}.0", status=1)
