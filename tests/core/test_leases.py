from dibs_coordinator.core import events


def lease_deeply(rig):
    job = rig.submit(array="1-5000")
    for _ in range(30):
        rig.finish_running()
    assert all(occupancy.tasks > 20 for occupancy in rig.cluster.slots.values())
    return job


def test_a_program_earns_leases_only_by_being_quick(rig):
    rig.add_node("a", cpus=2)
    first = lease_deeply(rig)
    rig.handle(events.Cancelled(first))
    rig.deliver()
    rig.submit(command=["other"], array="1-5000")
    assert [occupancy.tasks for occupancy in rig.cluster.slots.values()] == [1, 1]


def test_an_earlier_job_takes_the_slot_after_the_task_that_is_running(rig):
    rig.add_node("a", cpus=1)
    earlier = rig.submit(hold=True, mem="1G")
    lease_deeply(rig)
    rig.handle(events.Held(earlier, False))
    rig.finish_running()
    assert rig.starts[-1][0] == earlier


def test_an_idle_node_gets_the_tasks_that_were_leased_elsewhere(rig):
    rig.add_node("a", cpus=1)
    job = lease_deeply(rig)
    while job in rig.cluster.waiting:
        rig.finish_running()
    rig.add_node("b", cpus=1)
    assert "b" not in rig.nodes_of(job)  # Not before the shepherd has confirmed.
    rig.deliver()
    assert "b" in rig.nodes_of(job)


def test_a_lease_that_is_cut_off_stays_with_its_node(rig):
    cut_off = rig.add_node("a", cpus=1)
    job = lease_deeply(rig)
    leased = sum(lease.size for lease in rig.cluster.leases.values())
    cut_off.disconnect()
    other = rig.add_node("b", cpus=1)
    while other.running or other.inbox:
        rig.deliver()
        other.finish(*other.running)
        rig.deliver()
    assert rig.jobs[job].unfinished == leased


def test_after_a_power_loss_tasks_in_doubt_are_lost_and_not_run_again(rig):
    agent = rig.add_node("a", cpus=1)
    job = lease_deeply(rig)
    leased = sum(lease.size for lease in rig.cluster.leases.values())
    agent.lose_power(records_kept=0)
    agent.connect()
    assert (rig.jobs[job].failed, rig.jobs[job].failure.reason) == (leased, "node-lost")


def test_another_users_job_takes_the_slot_after_the_task_that_is_running(rig):
    rig.add_node("a", cpus=2)
    lease_deeply(rig)
    other = rig.submit(user="other", command=["slow"])
    rig.finish_running()
    assert other in [job for job, _, _ in rig.starts[-3:]]


def test_a_later_job_of_the_same_user_does_not_end_the_leases(rig):
    rig.add_node("a", cpus=2)
    lease_deeply(rig)
    later = rig.submit(cpus=2)
    for _ in range(300):
        rig.finish_running()
    assert later not in rig.cluster.leases_of and all(one.tasks > 20 for one in rig.cluster.slots.values())
