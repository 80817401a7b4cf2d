"""One seed's run: random work, orders and faults, then calm, then the promises are checked."""

import logging
import os
import random
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from dibs_coordinator.service import administration, backups, operations, requeueing, submitting
from dibs_coordinator.service.access import Caller
from dibs_shared import api
from dibs_shared.errors import Conflict, StoreFailure
from dibs_shared.spec import make_spec
from tests.core.invariants import check_books
from tests.faults.world import NODE_TIMEOUT, Machine, World

ADMIN = Caller("user", "admin", is_admin=True)
STORMY_TICKS, TICK_SECONDS = 250, 0.008


class Story:
    def __init__(self, world):
        self.world, self.chance, self.faults = world, world.chance, Counter()
        self.acknowledged, self.requeues, self.stalled, self.backup, self.was_restored = {}, Counter(), {}, None, False
        self.restores = self.chance.random() < 0.25
        world.start_coordinator()
        for name in "abc"[: self.chance.choice([2, 3])]:
            world.machines[name] = Machine(world, name, self.chance.choice([2, 3]))
        for queue in "pq":
            self.ask(administration.create_queue, queue, {})
        while len(world.coordinator.links) < len(world.machines):
            self.tick(calm=True)

    def ask(self, operation, *arguments):
        """Returns None unless the reply got out."""
        world = self.world
        with world.loop.entered(), suppress(Conflict, StoreFailure):
            coordinator = world.coordinator
            answer, commit = operation(coordinator, *arguments), coordinator._commit
            coordinator.flush()
            if not coordinator.is_dead and not (commit and commit.result()):
                return answer or []
        return None

    def steer(self, verb, id):
        operation = getattr(requeueing if verb == "requeue" else operations, verb)
        self.ask(lambda coordinator: list(operation(coordinator, ADMIN, api.Requeue([id]), [])))

    def submit(self):
        pick = self.chance.choice
        options = {"command": [pick(["0.002", "0.002", "0.05", "0.3", "90"]), pick(["0", "0", "0.2"])]}
        options |= {"cpus": pick([0, 0.5, 1, 1, 1, 2]), "mem": pick([None, None, "3G"]), "retries": pick([0, 0, 2])}
        options |= {"queue": pick("pq"), "priority": pick([0, 0, 0, 2]), "best_effort": self.chance.random() < 0.1}
        options["array"] = pick([None, "1-3"] if float(options["command"][0]) > 0.01 else ["1-30", "1-20%2"])
        if self.chance.random() < 0.2:
            options |= {"array": None, "mem": None, "cpus": 1, "tasks": 3, "min_tasks": pick([2, 3])}
        if self.acknowledged and self.chance.random() < 0.15:
            options[pick(["after", "after_any", "after_fail"])] = pick(list(self.acknowledged))
        spec = make_spec(options)
        for id in self.ask(submitting.submit, ADMIN._replace(name=pick("uv")), api.Submission([spec])) or ():
            self.acknowledged[id] = spec

    def order(self):
        verb, id = (
            self.chance.choice(["cancel", "hold", "release", "requeue"]),
            self.chance.choice(list(self.acknowledged)),
        )
        if not (self.was_restored and verb in ("release", "requeue")):  # That would be the user's guess, not dibs's.
            self.requeues[id] += verb == "requeue"
            self.steer(verb, id)

    def back_up_or_restore(self):
        world = self.world
        if self.backup is None:
            self.backup = world.folder / "backup", dict(self.acknowledged)
            with world.loop.entered():
                world.coordinator.flush()
            backups.copy(world.coordinator.store, self.backup[0])
        elif not self.was_restored:
            world.kill_coordinator()
            if self.chance.random() < 0.5:
                (world.folder / "store.db").unlink()
            backups.put_back(self.backup[0], world.folder)
            self.acknowledged, self.was_restored = self.backup[1], True
            self.faults["restore"] += 1

    def break_something(self):
        world, chance = self.world, self.chance
        machine, coordinator = chance.choice(list(world.machines.values())), world.coordinator

        def fall_silent():
            machine.cable.cut()
            self.stalled[machine] = world.now + NODE_TIMEOUT + 1.5
            for _ in range(20):
                self.tick(calm=False)
            world.now += NODE_TIMEOUT + 1

        faults = {
            "link cut": machine.cable and machine.cable.cut,
            "long silence": machine.cable and fall_silent,
            "delay": machine.cable and (lambda: self.stalled.update({machine.cable: world.now + chance.random() / 2})),
            "agent killed": machine.kill_agent,
            "shepherd killed": machine.shepherds
            and (lambda: machine.kill_shepherd(chance.choice(list(machine.shepherds)))),
            "shepherd hung": machine.shepherds
            and (
                lambda: self.stalled.update({chance.choice(list(machine.shepherds)): world.now + 5 * chance.random()})
            ),
            "reboot": machine.lose_power,
            "failing starts": lambda: setattr(machine, "is_broken", chance.random() < 0.3),
            "no forks": lambda: setattr(machine, "cannot_fork", chance.random() < 0.3),
            "crash before commit": world.kill_coordinator,
            "crash between commit and send": coordinator and (lambda: setattr(coordinator, "dies_after_commit", True)),
            "commit fails": coordinator and coordinator.fail_next_commit,
            "time passes": lambda: setattr(world, "now", world.now + chance.choice([1, 3, NODE_TIMEOUT + 1])),
        }
        name = chance.choice([name for name, fault in faults.items() if fault] + ["time passes"] * 2)
        self.faults[name] += 1
        faults[name]()

    def tick(self, calm):
        world, chance = self.world, self.chance
        world.now += TICK_SECONDS

        def now_and_then(part, often=0.8):
            return calm or (world.now >= self.stalled.get(part, 0) and chance.random() < often)

        if not world.coordinator and now_and_then(None, 0.2):
            world.start_coordinator()
        for machine in world.machines.values():
            for shepherd in list(machine.shepherds):
                if now_and_then(shepherd):
                    machine.step(shepherd)
            if not machine.agent and now_and_then(machine, 0.2):
                machine.start_agent()
            if machine.agent:
                if world.coordinator and not machine.cable and now_and_then(machine, 0.3):
                    machine.connect()
                if (cable := machine.cable) and cable.is_cut and now_and_then(cable, 0.2):
                    cable.frames.put_nowait(None)
                while cable and cable.down and not cable.is_cut and now_and_then(cable):
                    world.carry_down(cable, repeat=not calm and chance.random() < 0.05)
                machine.turn()
        for cable in list(world.cables):
            while cable.up and not cable.is_cut and now_and_then(cable):
                world.carry_up(cable, repeat=not calm and chance.random() < 0.05)
            if cable.is_cut and now_and_then(cable, 0.2):
                world.notice_cut(cable)
        if world.coordinator and now_and_then(None):
            world.turn_coordinator()

    def storm(self):
        world, chance = self.world, self.chance
        fault_rate = chance.choice([0.02, 0.05, 0.12])
        for number in range(STORMY_TICKS):
            if world.coordinator and not world.coordinator.is_dead:
                roll = chance.random()
                if roll < 0.05 or not self.acknowledged:
                    self.submit()
                elif roll < 0.07:
                    self.order()
                elif roll < 0.085 and self.restores:
                    self.back_up_or_restore()
            if chance.random() < fault_rate:
                self.break_something()
            self.tick(calm=False)
            if world.coordinator and number % 25 == 0:
                with world.loop.entered():
                    world.coordinator.flush()
                self.check_books()

    def check_books(self):
        cluster = self.world.coordinator.cluster
        if not (self.was_restored or any(host.strays for host in cluster.nodes.hosts)):
            check_books(cluster)

    def calm(self):
        world = self.world
        world.kill_coordinator()  # With any fault that was due.
        for machine in world.machines.values():
            machine.is_broken = machine.cannot_fork = False
        for number in range(20_000):
            self.tick(calm=True)
            cluster = world.coordinator.cluster
            if number % 20 == 19:
                for name, host in zip(cluster.nodes.rows, cluster.nodes.hosts, strict=True):
                    if host.record.settings.drained:
                        self.faults["drained"] += 1
                        self.ask(administration.resume_node, name, {})
                for job in [job for job in cluster.jobs.values() if job.held and job.id not in cluster.leases_of]:
                    self.steer("cancel" if job.restored else "release", job.id)
                if not (cluster.jobs or world.running) and number > 40:
                    break
            if number % 5 == 4 and min([one.due_at for one in world.running], default=0) > world.now + 0.05:
                world.now = min(one.due_at for one in world.running)
        for _ in range(20):
            self.tick(calm=True)

    def check(self):
        world = self.world
        coordinator, cluster = world.coordinator, world.coordinator.cluster
        assert not cluster.jobs, "some job never ended"
        assert not (world.running or cluster.slots or cluster.leases or cluster.dependents), "something leaked"
        assert all((cluster.nodes.free[name] == cluster.nodes.capacity[name]).all() for name in ("cpus", "mem"))
        assert not any(amount for queue in cluster.queues.by_name.values() for amount in queue.held.values())
        assert not coordinator.store.one("SELECT (SELECT count(*) FROM spans) + (SELECT count(*) FROM slots)")
        for machine in world.machines.values():
            assert not machine.agent.flock.by_slot
            assert len(os.listdir(machine.root / "shepherds")) == len(machine.shepherds), "a journal leaked"

        for id, spec in self.acknowledged.items():
            job = coordinator.job(id)
            assert job.outcome and job.size == spec.indices.size
        attempts = coordinator.store.db.execute("SELECT job, position, state, reason, final FROM attempts").fetchall()
        assert {(job, at) for job, at, state, *_ in attempts if state == "succeeded"} <= world.successes
        # A restored store may not hear in time of a retry, and so give the next one the same number.
        numbered = [one for one in world.starts if not (self.was_restored and one.launch.spec.retries)]
        assert max(Counter((one.task, one.attempt) for one in numbered).values(), default=1) == 1
        assert all(one.launch.spec.retries for one in world.overlaps), "a task ran twice at once, with no retry"
        self.faults["rerun after a time-out"] += len(world.overlaps)

        for (id, position), starts in Counter(one.task for one in world.starts).items():
            spec = next(one.launch.spec for one in world.starts if one.task[0] == id)
            # A rank runs again with its gang, whichever rank was evicted.
            evictions = sum(job == id and bool(spec.tasks or at == position) for job, at, _ in world.evictions)
            allowed = (1 + spec.retries) * (1 + self.requeues[id]) + evictions
            assert starts <= allowed, f"task {id}.{position} ran too often"
        return len(world.starts)


def run(seed):
    """Returns the faults that it met, and the number of starts."""
    logging.disable(logging.CRITICAL)
    try:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, World(Path(folder), random.Random(seed)) as world:
            story = Story(world)
            story.storm()
            story.calm()
            return story.faults + Counter(starts=story.check())
    finally:
        logging.disable(logging.NOTSET)
