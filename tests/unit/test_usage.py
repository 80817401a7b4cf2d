"""The ledger, on a real store that was written before there was one."""

import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest
from msgspec import msgpack

from dibs.cli import display
from dibs_coordinator.core import events
from dibs_coordinator.core.model import Ask, Attempt, Job, Node, Shape
from dibs_coordinator.service import accounting, retention, submitting
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.book import Known
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.schema import MIGRATIONS
from dibs_coordinator.service.store import Store
from dibs_shared import link
from dibs_shared.api import Submission
from dibs_shared.carbon import Series
from dibs_shared.errors import BadInput, Busy
from dibs_shared.services import CoordinatorSettings
from dibs_shared.spec import JobSpec
from dibs_shared.usage import UsageQuery

GIB, HOUR, BEFORE_THE_LEDGER = 1 << 30, 3600, 3
# User, queue, shape, start, hours, state, CPUs kept busy, peak GiB.
JOBS = [
    ("ann", "default", Shape(4000, 8 * GIB), "2024-01-31 22:00", 4, "succeeded", 1, 2),
    ("ann", "vision", Shape(2000, 0, 2000), "2024-02-10 12:00", 1, "failed", 2, 1),
    ("bob", "default", Shape(1000), "2024-03-30 12:00", 48, "succeeded", 1, 1),  # The clocks go forward.
]


def moment(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def usage(tmp_path, berlin):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(f"{';'.join(MIGRATIONS[:BEFORE_THE_LEDGER])}; PRAGMA user_version = {BEFORE_THE_LEDGER}")
        for id, (user, queue, shape, began, hours, state, busy, peak) in enumerate(JOBS, 1):
            start, stop = moment(began), moment(began) + hours * HOUR
            job = Job(id, f"job{id}", "x", Ask(queue, user, shape), start, started_at=start, ended_at=stop, succeeded=1)
            db.execute("INSERT INTO jobs VALUES (?, 1, ?, '', ?, ?)", (id, user, queue, msgpack.encode(job)))
            used = busy * hours * HOUR, peak * GIB
            attempt = Attempt(id, 0, 1, True, state, None, 0, "", "n", start, stop, *used, 0, 0, 0)
            db.execute(f"INSERT INTO attempts VALUES ({','.join('?' * len(attempt))})", attempt)
        db.commit()

    async def open_and_prune():
        coordinator = Coordinator(Store(tmp_path / "store.db"), CoordinatorSettings())
        coordinator.book.save_cluster(Known("local", has_file=True))
        times = ["2024-01-31 00:00", "2024-02-01 00:00", "2024-02-02 00:00"]
        coordinator.book.add_intensity("local", Series(list(map(moment, times)), [100, 300, None]))
        with pytest.raises(Busy, match="still being counted"):
            accounting.report(coordinator, UsageQuery())
        keeper = asyncio.create_task(accounting.keep_accounts(coordinator))
        await asyncio.sleep(0)
        await retention.prune(coordinator, time.time())
        keeper.cancel()
        assert coordinator.store.one("SELECT count(*) FROM jobs") == 0
        coordinator.store.close()

    async def report(query):
        with closing(Store(tmp_path / "store.db")) as store:
            return accounting.report(Coordinator(store, CoordinatorSettings()), query)

    asyncio.run(open_and_prune())
    return lambda **query: asyncio.run(report(UsageQuery(**query)))


def test_older_jobs_are_counted_once_and_their_totals_outlast_them(usage):
    report = usage()
    assert [
        (row.user, row.queue, row.jobs, row.cpu_hours, row.mem_gib_hours, row.gpu_hours) for row in report.rows
    ] == [
        ("ann", "default", 1, 16, 32, 0),
        ("ann", "vision", 1, 2, 0, 2),
        ("bob", "default", 1, pytest.approx(48), 0, 0),
    ]
    first, kilowatts = report.rows[0], 1.3 * (4 * 6 + 8 * 0.4) / 1000
    assert (first.cpu_efficiency, first.mem_efficiency, first.gpu_efficiency) == (0.25, 0.25, None)
    assert (first.kwh, first.grams) == pytest.approx((4 * kilowatts, 2 * kilowatts * 100 + 2 * kilowatts * 300))
    assert report.rows[1].grams is None and report.total.grams == first.grams
    assert report.total.kwh_unknown_carbon == pytest.approx(report.total.kwh - first.kwh)
    assert [(one.kind, one.job, one.share) for one in report.waste] == [
        ("failed", 2, 1),
        ("cpus", 1, 0.75),
        ("mem", 1, 0.75),
    ]
    assert report.waste[2].text.endswith("job 1 (job1), reserved 8G and used 2G. Lower --mem.")


def test_a_run_is_split_between_the_periods_that_it_touches(usage):
    def hours(**query):
        return {row.period: round(row.cpu_hours, 6) for row in usage(**query).rows}

    assert hours(by=["month"]) == {"2024-01": 8, "2024-02": 10, "2024-03": 35, "2024-04": 13}
    assert hours(by=["day"], user="bob") == {"2024-03-30": 12, "2024-03-31": 23, "2024-04-01": 13}
    assert hours(by=["week"], since="2024-02-02") == {"2024-02-05": 2, "2024-03-25": 35, "2024-04-01": 13}
    assert hours(by=["year"], since="2024-01-31", until="2024-03-30") == {"2024": 30}
    assert hours(by=[], since="2024-02", until="2024-02", queue="default") == {None: 8}
    assert hours(since="7d") == {}
    for query in (
        {"since": "5/3"},
        {"until": "2024-02-30"},
        {"since": "2025", "until": "2024"},
        {"by": ["day", "year"]},
    ):
        with pytest.raises(BadInput, match=f"--{next(iter(query))}"):
            usage(**query)


def test_gpus_are_sampled_while_they_are_held(tmp_path):
    async def sample():
        coordinator = Coordinator(Store(tmp_path / "store.db"), CoordinatorSettings())
        cards = link.Gpu("a"), link.Gpu("b")
        hardware = link.Hardware((0,), GIB, 0, "none", cards, serves_anyone=True)
        coordinator.apply(events.NodeConnected(Node("n", "journal", "boot", hardware)))
        submitting.submit(coordinator, Caller("user", "ann"), Submission([JobSpec(["train"], gpus=2)]))
        (lease,) = coordinator.present().leases.values()
        coordinator.apply(events.NodeReported("n", link.Reports(1, HOUR, [link.Started(lease.id, 0, 0)])))
        coordinator.apply(events.NodeMeasured("n", link.Measured(tasks={lease.slot: link.TaskUsage(0, 0, 0, 25)})))
        coordinator.ledger.sample_gpus(coordinator.present(), HOUR / 2)
        with closing(coordinator.store):
            return accounting.report(coordinator, UsageQuery())

    report = asyncio.run(sample())
    assert (round(report.total.gpu_hours, 1), report.total.gpu_efficiency) == (2, 0.25)
    assert "left 0.75 GPU-hours unused" in report.waste[0].text and "2 GPUs and kept 0.5 busy" in report.waste[0].text


def test_csv_cells_stay_text(capsys):
    display.print_csv(["a"], [["=1+1", " @x", "-2", -2, "\t=1", 'a,"b"\n', "\x1b[2J\0e9", None, 1 / 3]])
    assert capsys.readouterr().out == 'a\n\'=1+1,\' @x,\'-2,-2,\\t=1,"a,""b""\\n",\\x1b[2J\\xe9,,0.3333333333\n'
