"""Copies a running store, and puts a copy in a store's place."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from dibs_coordinator.core import scheduler
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import Restored
from dibs_coordinator.core.restoring import restore
from dibs_coordinator.service.schema import MIGRATIONS
from dibs_coordinator.service.store import STORE_NAME, Store
from dibs_shared.errors import BadInput, StoreFailure

_PAGES_PER_STEP = 256
# What the lost store gave out after the backup is not known, so ids jump by more than it could have.
_JOBS_PER_SECOND, _JOB_ID_STEP = 1000, 1_000_000
_SPARE_OPENINGS, _MOST_OPENINGS = 100, 1_000_000


class Outcome(NamedTuple):
    taken_at: float
    unfinished: int
    next_job: int
    cluster: str
    kept: Path | None  # The store that was there.


def copy(store: Store, path: Path) -> None:
    """For a thread. SQLite passes the commits that come meanwhile on to the copy."""
    try:
        with closing(sqlite3.connect(path)) as target:
            target.execute("PRAGMA synchronous = OFF")
            store.db.backup(target, pages=_PAGES_PER_STEP, sleep=0.001)
            target.execute("PRAGMA journal_mode = DELETE")
            _check(target)
            with target:
                target.execute("REPLACE INTO meta VALUES ('backed_up_at', ?)", (time.time(),))
    except sqlite3.Error as error:
        raise store.failure("copy", error) from None


def _check(db: sqlite3.Connection) -> None:
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))


def examine(backup: Path) -> float:
    """Returns when it was taken."""
    try:
        with backup.open("rb"), closing(sqlite3.connect(f"{backup.absolute().as_uri()}?immutable=1", uri=True)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] > len(MIGRATIONS):
                raise BadInput(f"{backup} was written by a newer dibs. Upgrade dibs to restore it.")
            _check(db)
            taken = db.execute("SELECT value FROM meta WHERE key = 'backed_up_at'").fetchone()
    except OSError as error:
        raise BadInput(f"Cannot read {backup}: {error.strerror}.") from None
    except sqlite3.Error as error:
        raise BadInput(f"{backup} is not a whole backup of dibs ({error}). Nothing was changed.") from None
    if taken is None:
        raise BadInput(f"{backup} was not made by `dibs backup`. Nothing was changed.")
    return float(taken[0])


def put_back(backup: Path, folder: Path) -> Outcome:
    """The coordinator must be stopped. What is there is kept under another name."""
    taken_at, live, draft = examine(backup), folder / STORE_NAME, folder / "restoring.db"
    for left in folder.glob(f"{draft.name}*"):
        left.unlink()
    draft.touch(0o600)
    shutil.copyfile(backup, draft)
    with closing(Store(draft)) as store:
        age = max(0, int(time.time() - taken_at))
        last_job = store.next_job_id() + _JOBS_PER_SECOND * age
        openings = store.meta("openings") + _SPARE_OPENINGS + min(age, _MOST_OPENINGS)
        with suppress(sqlite3.Error, StoreFailure, OSError):
            last_job, openings = _carry_over(live, store, last_job, openings)
        store.set_meta("last_job", (last_job // _JOB_ID_STEP + 1) * _JOB_ID_STEP - 1)
        store.set_meta("openings", openings)
        store.db.execute("DELETE FROM meta WHERE key = 'backed_up_at'")
        store.commit()
    with closing(Store(draft)) as store:
        cluster = Cluster(last_id=store.first_id)
        restore(cluster, store.load(), time.time())
        scheduler.handle(cluster, Restored(), time.time())
        store.save(cluster.take_effects())
        store.db.execute("UPDATE handovers SET serial = -1 WHERE job IS NOT NULL")  # Hubs' orders may have been obeyed.
        store.set_meta("restored_at_id", store.first_id)
        store.commit()
        outcome = taken_at, len(cluster.jobs), store.next_job_id(), store.cluster_id

    kept = folder / f"{STORE_NAME}.before-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    for ending in ("", "-wal", "-wal.damaged"):
        with suppress(FileNotFoundError):
            os.rename(f"{live}{ending}", f"{kept}{ending}")
    for ending in (".id", ""):
        os.rename(f"{draft}{ending}", f"{live}{ending}")
    handle = os.open(folder, os.O_RDONLY)
    os.fsync(handle)
    os.close(handle)
    return Outcome(*outcome, kept if kept.exists() else None)


def _carry_over(live: Path, store: Store, last_job: int, openings: int) -> tuple[int, int]:
    """If the store that is replaced can be read: its ids stay used, and its revoked tokens revoked."""
    probe = live.with_name("restoring.db.old")  # Opening a store changes it, and that one is to be kept as it is.
    try:
        for ending in ("", "-wal")[: 1 + Path(f"{live}-wal").exists()]:
            shutil.copyfile(f"{live}{ending}", f"{probe}{ending}")
        with closing(Store(probe)) as old:
            ids = max(last_job, old.next_job_id()), max(openings, old.meta("openings"))
            if old.cluster_id == store.cluster_id:
                tokens = old.db.execute("SELECT * FROM tokens").fetchall()
                doors = old.db.execute("SELECT * FROM meta WHERE key IN ('certificate', 'port')").fetchall()
                store.db.execute("DELETE FROM tokens")
                store.db.executemany("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", tokens)
                store.db.executemany("REPLACE INTO meta VALUES (?, ?)", doors)
            return ids
    finally:
        for left in live.parent.glob(f"{probe.name}*"):
            left.unlink()
