"""Large requests: their work is counted, not timed, and they go a slice at a time."""

import asyncio
import sys
from contextlib import suppress
from functools import partial, wraps
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from dibs_coordinator.core import events
from dibs_coordinator.core.model import Node
from dibs_coordinator.core.rounds import Round
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.changes import Changes
from dibs_coordinator.gateway.queries import Queries
from dibs_coordinator.gateway.table import Tables
from dibs_coordinator.service import (
    administration,
    history,
    operations,
    requeueing,
    retention,
    slices,
    submitting,
    updating,
)
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import Store
from dibs_shared import api, link
from dibs_shared.errors import Conflict, StoreFailure
from dibs_shared.rows import RowQuery
from dibs_shared.services import CoordinatorSettings
from dibs_shared.spec import JobSpec

VERBS = {"requeue": requeueing.requeue, "update": updating.update}


class Head:
    def __init__(self, path):
        self.coordinator = Coordinator(Store(path), CoordinatorSettings())
        self.coordinator.store.db.execute("PRAGMA synchronous = OFF")
        self.caller = self.coordinator.access.user(self.coordinator.access.owner)
        self.changes, self.queries = Changes(self.coordinator, None), Queries(self.coordinator)

    def restarted(self):
        self.coordinator.flush()
        self.coordinator.store.close()
        return Head(self.coordinator.store.path)

    def submit(self, count=1, **options):
        specs = [JobSpec(["true"], **options) for _ in range(count)]
        ids = submitting.submit(self.coordinator, self.caller, api.Submission(specs))
        self.coordinator.flush()
        return ids

    async def change(self, verb, request, key=None):
        http = SimpleNamespace(headers={"Idempotency-Key": key}, path=verb)
        handle = self.changes.in_slices(VERBS.get(verb) or getattr(operations, verb), type(request))
        return (await handle(SimpleNamespace(caller=self.caller, request=http), request)).ids

    async def ls(self, **query):
        """All pages."""
        pages, afters = [], [None]
        while len(afters) > len(pages):
            call = SimpleNamespace(goes_on_after=afters.append)
            pages.append(await self.queries.jobs(call, api.Listing(after=afters[-1], **query)))
        return [job.id for page in pages for job in page.jobs], {page.total for page in pages}

    def add_node(self, cpus, name="n"):
        hardware = link.Hardware(tuple(range(cpus)), 1 << 30, 0, "none")
        self.coordinator.apply(events.NodeConnected(Node(name, "journal", "boot", hardware), False))

    def run_what_has_slots(self):
        """Returns the jobs."""
        leases = list(self.coordinator.present().leases.values())
        jobs = [lease.job for lease in leases]
        for lease in leases:
            reports = [link.Started(lease.id, lease.first, 0), link.Ended(lease.id, lease.first, 10, 0, None)]
            self.coordinator.apply(events.NodeReported("n", link.Reports(0, 0, reports)))
        self.coordinator.flush()
        return jobs

    async def work_of(self, action):
        """Python's calls, SQLite's steps, and the dependencies in the records that are saved and read."""
        store, work = self.coordinator.store, 0

        def count(frame=None, event=None, argument=None):
            nonlocal work
            if event == "return" and frame.f_code is history.History.job.__code__ and argument:
                work += len(argument.dependencies)
            elif event == "call" and frame.f_code is Store.save.__code__:
                work += sum(len(job.dependencies) for job in frame.f_locals["effects"].jobs.values())
            work += 1

        store.db.set_progress_handler(count, 1)
        sys.setprofile(count)
        try:
            await action()
        finally:
            sys.setprofile(None)
        return work


def with_head(test):
    @wraps(test)
    def run(head, **arguments):
        async def body():
            await test(Head(head), **arguments)

        asyncio.run(body())

    return run


@pytest.fixture
def head(tmp_path, monkeypatch):
    """Its path. `with_head` opens it."""
    monkeypatch.setattr(slices, "SLICE", 4)
    monkeypatch.setattr(history, "BLOCK", 8)
    return tmp_path / "store.db"


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


async def tasks_of_one_array(head, count):
    (id,) = head.submit(array=",".join(map(str, range(0, 4 * count, 2))))
    tasks = [f"{id}.{index}" for index in range(0, 4 * count, 4)]

    async def action():
        assert await head.change("cancel", api.Selection(tasks)) == await head.change("requeue", api.Requeue(tasks))

    return action


async def running_tasks_of_one_array(head, count):
    head.add_node(cpus=count)
    (id,) = head.submit(array=f"1-{count}")
    reports = [link.Started(lease.id, lease.first, 0) for lease in head.coordinator.cluster.leases.values()]
    head.coordinator.apply(events.NodeReported("n", link.Reports(0, 0, reports)))

    async def action():
        page = await head.queries.jobs(None, api.Listing([f"{id}.{index + 1}" for index in range(count)]))
        assert {task.state for task in page.jobs} == {api.State.RUNNING}

    return action


async def parents_of_one_job(head, count):
    parents = head.submit(count)
    head.submit(after_any=parents)

    async def action():
        for id in parents:
            await head.change("cancel", api.Selection([id]))

    return action


async def children_of_a_job_with_many_parents(head, count):
    middle = head.submit(after=(parents := head.submit(count)))
    await head.change("cancel", api.Selection(parents + middle))

    async def action():
        head.submit(count, after_any=middle)

    return action


async def erasing_those_parents(head, count):
    await children_of_a_job_with_many_parents(head, count)
    return partial(retention.prune, head.coordinator, 1e12)


async def every_page(head, count):
    head.submit(count, name="x")
    return partial(head.ls, all=True, name="x", limit=2)


async def two_jobs_for_each_node(head, count):
    for number in range(count):
        head.add_node(cpus=1, name=f"n{number}")

    async def action():
        specs = [JobSpec(["true"], node=f"n{number % count}") for number in range(2 * count)]
        submitting.submit(head.coordinator, head.caller, api.Submission(specs))
        last = (await head.queries.jobs(None, api.Listing())).jobs[-1]
        assert f"{count - 1} not the node asked for, 1 with too few free CPUs" in last.message

    return action


async def a_volume_for_each_job(head, count):
    for number in range(count):
        head.submit(volume=[f"v{number}:1M"])

    async def action():
        assert len(overview.volumes(head.coordinator.cluster)) == count

    return action


@pytest.mark.parametrize(
    "shape",
    [
        tasks_of_one_array,
        running_tasks_of_one_array,
        parents_of_one_job,
        children_of_a_job_with_many_parents,
        erasing_those_parents,
        every_page,
        two_jobs_for_each_node,
        a_volume_for_each_job,
    ],
)
def test_work_grows_no_faster_than_the_request(shape, tmp_path):
    async def work_for_each(count):
        head = Head(tmp_path / f"{count}.db")
        return await head.work_of(await shape(head, count)) / count

    assert asyncio.run(work_for_each(200)) < 1.1 * asyncio.run(work_for_each(40))


@with_head
async def test_jobs_that_all_differ_and_wait_at_a_cap_do_not_each_get_a_turn(head):
    head.add_node(cpus=32)
    administration.create_queue(head.coordinator, "capped", {"cap": {"cpus": 3}})
    ids = [id for number in range(50) for id in head.submit(queue="capped", cpus=2, time=f"{number + 1}h")]
    with patch.object(Round, "turn", autospec=True, side_effect=Round.turn) as turn:
        small = head.submit(queue="capped", cpus=1)
    assert list(head.coordinator.cluster.leases_of) == ids[:1] + small and turn.call_count < 5


@with_head
async def test_a_job_with_many_parents_knows_after_a_restart_which_have_ended(head):
    parents = head.submit(3)
    (child,) = head.submit(after_any=parents)
    await head.change("cancel", api.Selection(parents[:2]))
    shown = (await head.queries.jobs(None, api.Listing())).jobs[-1]
    assert shown.message == f"It waits for job {parents[2]}."
    head = head.restarted()
    assert list(head.coordinator.job(child).unmet) == parents[2:]
    await head.change("cancel", api.Selection(parents[2:]))
    assert child in head.coordinator.cluster.lines.by_job


@with_head
async def test_pages_and_totals_are_right_across_blocks_gaps_and_erasures(head):
    ids = [id for name in "abab" for id in head.submit(9, name=name)]
    await head.change("cancel", api.Selection(ids[:20]))
    assert await head.ls(all=True, limit=5) == (ids, {36})
    assert await head.ls(name="a", limit=3) == (ids[20:27], {7})
    assert await head.ls(all=True, name="b", newest_first=True, limit=4) == ((ids[9:18] + ids[27:])[::-1], {18})
    table = await Tables(head.coordinator).rows(None, RowQuery(names=["a"], ended_since=0, start=(3, 0)))
    assert ([row.id for row in table.rows], table.next) == (ids[2:9] + ids[18:27], None)
    await retention.prune(head.coordinator, 1e12)
    assert await head.ls(all=True, limit=5) == (ids[20:], {16})


@with_head
async def test_one_refusal_in_the_last_slice_changes_nothing(head):
    ids = head.submit(10)
    await head.change("cancel", api.Selection(ids[-1:]))
    with pytest.raises(Conflict, match="can be changed"):
        await head.change("update", api.Update(ids, options={"cpus": 2}))
    assert {job.ask.shape.millicpus for job in head.coordinator.present().jobs.values()} == {1000}


@with_head
async def test_others_are_served_between_slices_and_what_has_moved_on_is_left_out(head):
    ids = head.submit(12)
    holding = asyncio.create_task(head.change("hold", api.Selection(ids)))
    await until(lambda: head.coordinator.job(ids[-1]).held)
    head.coordinator.apply(events.Cancelled(ids[1]))
    assert await holding == [ids[0], *ids[2:]]


@with_head
async def test_children_cancelled_with_their_parent_end_as_cancelled(head):
    ids = head.submit(name="x")
    ids += head.submit(10, name="x", after_any=ids)
    assert await head.change("cancel", api.Selection(name="x")) == ids
    assert {head.coordinator.job(id).outcome for id in ids} == {api.State.CANCELLED}


@pytest.mark.parametrize("mishap", ["restart", "sent again", "failed commit"])
@with_head
async def test_an_interrupted_requeue_runs_no_job_twice(head, mishap):
    ids = head.submit()
    ids += head.submit(11, after=ids)
    await head.change("cancel", api.Selection(ids[:1]))
    head.add_node(cpus=16)
    first = asyncio.create_task(head.change("requeue", api.Requeue(ids[:1]), "key"))
    await until(lambda: head.coordinator.present().leases)
    ran = head.run_what_has_slots() + head.run_what_has_slots()
    assert ran == ids[: slices.SLICE]
    if mishap == "restart":
        first.cancel()
        with suppress(asyncio.CancelledError):
            await first
        head = head.restarted()
    elif mishap == "failed commit":
        head.coordinator.store.db.execute("PRAGMA query_only = ON")
        with pytest.raises(StoreFailure, match="After 4 jobs had been changed"):
            await first
        head.coordinator.store.db.execute("PRAGMA query_only = OFF")
    assert await head.change("requeue", api.Requeue(ids[:1]), "key") == ids
    assert mishap != "sent again" or await first == ids
    head.add_node(cpus=16)
    assert sorted(ran + head.run_what_has_slots() + head.run_what_has_slots()) == ids


@with_head
async def test_a_job_that_starts_during_a_requeue_is_not_started_again(head):
    ids = head.submit(8, name="x")
    await head.change("cancel", api.Selection(ids[:4]))
    requeuing = asyncio.create_task(head.change("requeue", api.Requeue(name="x")))
    await until(lambda: ids[0] in head.coordinator.cluster.jobs)
    head.add_node(cpus=8)
    assert head.run_what_has_slots() == ids
    assert await requeuing == ids[:4] and not head.coordinator.present().jobs
