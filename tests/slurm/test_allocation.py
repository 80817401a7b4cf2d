from dibs.slurm.allocation import Allocation


def test_a_step_inside_a_step_needs_no_memfd_create_of_pythons(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    for name in ("DIBS_JOB_ID", "DIBS_NODE", "DIBS_CPUS", "DIBS_INDEX", "DIBS_ATTEMPT", "SLURM_STEP_ID"):
        monkeypatch.setenv(name, "1")
    allocation = Allocation()
    assert [allocation.next_step(), allocation.next_step()] == [0, 1]
