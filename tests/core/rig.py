"""The real core and store, with stand-in agents whose messages a test can delay, repeat and lose."""

from collections import deque

import msgspec

from dibs_coordinator.core import events, scheduler
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Node
from dibs_coordinator.core.restoring import restore
from dibs_coordinator.service.store import Store
from dibs_shared import link
from dibs_shared.spec import make_spec
from tests.core.invariants import check_books

GIB = 1 << 30


class Agent:
    def __init__(self, rig, name, cpus, mem, disk, addresses):
        self.rig, self.name, self.boots = rig, name, 0
        self.hardware = link.Hardware(tuple(range(cpus)), mem, disk, "none", addresses=addresses)
        self.inbox, self.journal, self.sent = deque(), [], 0
        self.queues, self.running = {}, {}
        self.connected = False

    def connect(self):
        self.inbox.clear()
        for slot in list(self.queues):
            self.give_back(slot)
        self.connected, self.sent, last_lease = True, 0, self.rig.cluster.last_id
        self.rig.handle(events.NodeConnected(Node(self.name, "journal", str(self.boots), self.hardware)))
        self.report()
        running = [lease for lease, _, _ in self.running.values()]
        self.rig.handle(events.NodeSettled(self.name, link.Settled(last_lease, None, running)))

    def disconnect(self):
        self.connected = False
        self.rig.handle(events.NodeSilent(self.name))

    def lose_power(self, records_kept):
        self.boots += 1
        self.journal, self.queues, self.running = self.journal[:records_kept], {}, {}
        self.inbox.clear()
        self.disconnect()

    def obey(self):
        command = self.inbox.popleft()
        if isinstance(command, link.Recall):
            self.give_back(command.slot)
        elif isinstance(command, link.Evict):
            if self.running.get(command.slot, ())[:2] == (command.lease, command.position):
                self.finish(command.slot, -15, "evicted")
        else:
            slot, leases = command
            tasks = [(one.id, at, (one.job, at, one.attempt)) for one in leases for at in range(one.first, one.stop)]
            self.queues.setdefault(slot.id, deque()).extend(tasks)
            self.start_next(slot.id)

    def start_next(self, slot):
        if slot not in self.running and self.queues.get(slot):
            lease, position, attempt = self.running[slot] = self.queues[slot].popleft()
            self.rig.starts.append(attempt)
            self.journal.append(link.Started(lease, position, 0.0))

    def finish(self, slot, status=0, cause=None):
        lease, position, _ = self.running.pop(slot)
        self.journal.append(link.Ended(lease, position, 0.001, status, cause))
        self.start_next(slot)

    def give_back(self, slot):
        firsts = {lease: position for lease, position, _ in reversed(self.queues.pop(slot, ()))}
        self.journal += [link.Returned(*first) for first in firsts.items()]

    def report(self):
        reports, self.sent = self.journal[self.sent :], len(self.journal)
        self.rig.handle(events.NodeReported(self.name, link.Reports(0, 0.0, reports)))


class Rig:
    def __init__(self, folder, seed=0):
        self.store, self.seed = Store(folder / "store.db"), seed
        self.store.db.execute("PRAGMA synchronous = OFF")
        self.cluster, self.now = Cluster(seed), 0.0
        self.agents, self.jobs, self.starts, self.evicted = {}, {}, [], set()

    def add_node(self, name, cpus, mem=64 * GIB, disk=0, addresses=0):
        agent = self.agents[name] = Agent(self, name, cpus, mem, disk, addresses)
        agent.connect()
        return agent

    def submit(self, user="user", **options):
        spec = make_spec({"command": ["true"], **options})
        job = Admitter(self.cluster).admit(len(self.jobs) + 1, spec, user, True, self.now)
        self.handle(events.Submitted([job], {id: one.outcome for id, one in self.jobs.items() if one.outcome}))
        return job.id

    def handle(self, event):
        scheduler.handle(self.cluster, event, self.now)
        while True:
            effects = scheduler.decide(self.cluster, self.now)
            self.store.save(effects)
            self.jobs.update(effects.jobs)
            self.evicted |= {job.id for job in effects.jobs.values() if job.evicted_by}
            binds = [(slot.node, (slot, list(map(copy, leases)))) for slot, leases in effects.binds.values()]
            for node, command in binds + effects.commands:
                if self.agents[node].connected:
                    self.agents[node].inbox.append(command)
            if not self.cluster.round_due:
                break

    def deliver(self):
        """Until every message has arrived."""
        while busy := [a for a in self.agents.values() if a.connected and (a.inbox or a.sent < len(a.journal))]:
            for agent in busy:
                while agent.inbox:
                    agent.obey()
                agent.report()

    def finish_running(self, status=0):
        self.deliver()
        for agent in self.agents.values():
            for slot in list(agent.running):
                agent.finish(slot, status)
        self.deliver()

    def reloaded(self):
        cluster = Cluster(self.seed, self.cluster.last_id)
        restore(cluster, self.store.load(), self.now)
        return cluster

    def restart(self):
        self.cluster = self.reloaded()
        for agent in self.agents.values():
            agent.connected = False

    def nodes_of(self, job):
        return sorted(self.cluster.slot_of(lease).slot.node for lease in self.cluster.leases_of.get(job, {}).values())

    def check(self):
        """Recounts everything from the tasks, and compares the core with a reload of the store."""
        cluster = self.cluster
        check_books(cluster)
        again = self.reloaded()
        check_books(again)
        assert {id: one.slot for id, one in again.slots.items()} == {id: one.slot for id, one in cluster.slots.items()}
        assert (again.lines.by_job.keys(), again.policy) == (cluster.lines.by_job.keys(), cluster.policy)
        for name, queue in cluster.queues.by_name.items():
            reloaded = again.queues.by_name[name]
            assert (reloaded.spec, reloaded.past, reloaded.jobs) == (queue.spec, queue.past, queue.jobs)
        assert again.volumes == cluster.volumes
        assert (again.jobs, again.leases) == (cluster.jobs, cluster.leases)
        assert {job: sorted(spans) for job, spans in again.waiting.items()} == {
            job: sorted(spans) for job, spans in cluster.waiting.items()
        }


def copy(record):
    return msgspec.structs.replace(record)
