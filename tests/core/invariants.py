"""Recounts the core's running totals from its tasks, and checks what must always hold."""

from collections import Counter


def total(slots):
    amounts = Counter()
    for slot in slots:
        amounts.update(dict(slot.ask.shape.amounts))
    return amounts


def check_books(cluster):
    slots = [one.slot for one in cluster.slots.values()]
    # Evicted tasks still use their room, and the tasks that were promised it do not yet.
    really, on_paper = (lambda slot: slot.deferred is None), (lambda slot: not slot.eviction)
    for row, host in enumerate(cluster.nodes.hosts):
        for counts in (really, on_paper):
            here = list(filter(counts, host.slots.values()))
            used = dict(total(here), cpus=sum(slot.limits.millicpus for slot in here))
            if host.leaving and host.volumes:
                used.pop("disk", None)  # A claimant's volume is set aside before its victims have gone.
            assert all(amount <= cluster.nodes.capacity[name][row] for name, amount in used.items())
            pinned = [cpu for slot in here for cpu in slot.limits.pinned]
            assert len(pinned) == len(set(pinned))
            cards = Counter()
            for slot in here:
                cards.update(dict.fromkeys(slot.limits.gpus, min(1000, slot.ask.shape.milligpus)))
            assert max(cards.values(), default=0) <= 1000
        used = total(here) | Counter()
        used["cpus"] = sum(slot.limits.millicpus for slot in here)
        for name in ("cpus", "mem", "disk"):
            assert cluster.nodes.free[name][row] == cluster.nodes.capacity[name][row] - used[name] >= 0
        assert all(zone.mem >= 0 for zone in host.cpusets.zones)
        assert sorted(host.cpusets.free + pinned) == list(host.record.hardware.cpus)

    for queue in cluster.queues.by_name.values():
        names = {below.name for below in queue.subtree()}
        own = [slot for slot in slots if slot.ask.queue in names]
        assert Counter(queue.held) + Counter(queue.lent) == total(filter(on_paper, own))
        for counts in (really, on_paper):
            assert all(total(filter(counts, own))[name] <= cap for name, cap in queue.cap.items())
        assert queue.jobs == sum(job.ask.queue == queue.name for job in cluster.jobs.values())
        lines = [line for account in queue.busy for line in account.lines if not line.shape.best_effort]
        assert queue.waiting["cpus"] == sum(line.tasks * line.shape.millicpus for line in lines)

    assert cluster.endings == sorted((s.ends_by, s.id) for s in slots if s.ends_by is not None and not s.eviction)
    for occupancy in cluster.slots.values():
        assert 0 < occupancy.tasks == sum(lease.size for lease in occupancy.leases.values())
    for job in cluster.jobs.values():
        positions = [at for span in cluster.spans_of(job.id) for at in range(span.first, span.stop)]
        assert 0 < job.unfinished == len(positions) == len(set(positions))
        assert len(cluster.leases_of.get(job.id, ())) <= (job.at_once or job.size)
        if job.gang and not job.gang.stopping:
            held = [one.slot for one in cluster.slots_of(job.id)]
            if any(slot.deferred is None and not slot.eviction for slot in held):
                assert all(span.first >= job.gang.minimum for span in cluster.waiting.get(job.id, ()))
