"""The SQLite store. Writes join one open transaction, which `commit` makes durable."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec import DecodeError, Struct, msgpack

from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.model import Attempt, Job, Node, PastUse, Slot, Span, Volume
from dibs_coordinator.core.restoring import Saved
from dibs_coordinator.service.schema import MIGRATIONS
from dibs_coordinator.service.wal import WriteAheadLog
from dibs_shared.errors import StoreFailure
from dibs_shared.settings import Policy, QueueSpec

STORE_NAME = "store.db"
# Each opening takes its own block of span and slot ids, so none is used twice and no counter is saved.
_IDS_PER_OPENING = 1 << 36
_LOCK_WAIT_SECONDS = 15
_MAX_LISTED_SPEC_BYTES = 32 << 10
_RESTORE = "`dibs restore FILE` puts a backup in its place"

Record = TypeVar("Record")
_encode = msgpack.Encoder().encode
decode_job = msgpack.Decoder(Job).decode


class _Command(Struct):
    command: list[str]


_decode_command = msgpack.Decoder(_Command).decode


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_environment: tuple[dict[str, str], int] | None = None
        witness = Path(f"{path}.id")  # SQLite would take a store that is gone, or cut to nothing, for a new one.
        if witness.exists() and not (path.exists() and path.stat().st_size):
            raise StoreFailure(f"The store {path} is missing or empty. {_RESTORE}; or delete {witness} to start anew.")
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        log = WriteAheadLog(path)
        try:
            self.db = sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False)
            # The lock is held until the process ends: there is one writer.
            for pragma in (
                "locking_mode = EXCLUSIVE",
                "journal_mode = WAL",
                "synchronous = FULL",
                "secure_delete = ON",
            ):
                self.db.execute(f"PRAGMA {pragma}")
            log.check(self.db)
            self._migrate()
            self.db.execute("UPDATE meta SET value = value + 1 WHERE key = 'openings'")
            meta = dict(self.db.execute("SELECT key, value FROM meta"))
            self.db.commit()
        except sqlite3.Error as error:
            raise self.failure("open", error) from error
        log.grow()
        self.cluster_id: str = meta["cluster"]
        self.first_id: int = meta["openings"] * _IDS_PER_OPENING
        self._last_erased_job: int = meta.get("last_job", 0)
        with suppress(OSError):
            witness.touch(0o600)

    def close(self) -> None:
        self.db.close()

    def meta(self, key: str) -> Any:
        return self.one("SELECT value FROM meta WHERE key = ?", key)

    def set_meta(self, key: str, value: object) -> None:
        self.db.execute("REPLACE INTO meta VALUES (?, ?)", (key, value))

    def _migrate(self) -> None:
        version = self.one("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise StoreFailure(f"{self.path} was written by a newer dibs. Upgrade dibs to open it.")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self.db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    def failure(self, action: str, error: Exception) -> StoreFailure:
        fixes = {
            sqlite3.SQLITE_FULL: "Free some space on that disk, then try again.",
            sqlite3.SQLITE_IOERR: "Check that disk's free space, quota and health, then try again.",
            sqlite3.SQLITE_BUSY: "Another program has it open; stop that one.",
        }
        damaged = f"The file was left as it is. {_RESTORE}."
        fix = fixes.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, damaged)
        return StoreFailure(f"Could not {action} the store {self.path}: {error}. Nothing was changed. {fix}")

    def one(self, query: str, *values: object) -> Any:
        row = self.db.execute(query, values).fetchone()
        return row and row[0]

    def load(self) -> Saved:
        policy = self.records("(SELECT value AS record FROM meta WHERE key = 'policy')", Policy)
        return Saved(
            policy[0] if policy else Policy(),
            self.records("queues", QueueSpec),
            self.records("past_use", PastUse),
            self.records("nodes ORDER BY rowid", Node),
            self.records("volumes", Volume),
            self.records("jobs WHERE NOT ended ORDER BY id", Job),
            self.records("slots ORDER BY id", Slot),
            self.records("spans ORDER BY id", Span),
            self.meta("restored_at_id") or 0,
        )

    def records(self, source: str, kind: type[Record]) -> list[Record]:
        decode = msgpack.Decoder(kind).decode
        try:
            return [decode(record) for (record,) in self.db.execute(f"SELECT record FROM {source}")]
        except (sqlite3.Error, DecodeError, TypeError) as error:
            raise self.failure("read", error) from error

    def save(self, effects: Effects) -> None:
        write = self._write
        write(
            "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "(ended, name, queue, record) = (excluded.ended, excluded.name, excluded.queue, excluded.record)",
            [
                (id, _ended_column(job), job.ask.user, job.name, job.ask.queue, _encode(job))
                for id, job in effects.jobs.items()
            ],
        )
        self._save_records("spans", "id", effects.spans)
        self._save_records("slots", "id", effects.slots)
        self._save_records("nodes", "name", effects.nodes)
        self._save_records("volumes", "name", effects.volumes)
        self._save_records("queues", "name", effects.queues)
        write("DELETE FROM past_use WHERE queue = ?", [(name,) for name, spec in effects.queues.items() if not spec])
        write(
            "REPLACE INTO past_use VALUES (?, ?, ?)", [(one.queue, one.user, _encode(one)) for one in effects.past_use]
        )
        write("REPLACE INTO meta VALUES ('policy', ?)", [(_encode(effects.policy),)] if effects.policy else [])
        write(_INSERT_ATTEMPT, effects.attempts)
        write("UPDATE attempts SET final = FALSE WHERE job = ? AND attempt < ?", list(effects.regrouped.items()))
        write("INSERT INTO never_ran VALUES (?, ?, ?, ?, ?)", effects.never_ran)

    def _save_records(self, table: str, key: str, records: Mapping[Any, object]) -> None:
        if records:
            self._write(
                f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT ({key}) DO UPDATE SET record = excluded.record",
                [(name, _encode(record)) for name, record in records.items() if record],
            )
            self._write(
                f"DELETE FROM {table} WHERE {key} = ?", [(name,) for name, record in records.items() if not record]
            )

    def _write(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self.db.executemany(statement, rows)

    def next_job_id(self) -> int:
        return max(int(self.one("SELECT max(job) FROM specs") or 0), self._last_erased_job) + 1

    def retire_job_ids(self) -> None:
        """Before jobs are erased, so that no id is used again."""
        self._last_erased_job = self.next_job_id() - 1
        self.set_meta("last_job", self._last_erased_job)

    def erase_unused_environments(self) -> None:
        self._last_environment = None
        self.db.execute("DELETE FROM environments WHERE id NOT IN (SELECT environment FROM specs)")

    def add_environment(self, variables: dict[str, str]) -> int:
        """Returns its id. Each distinct content is stored once."""
        if self._last_environment is None or self._last_environment[0] != variables:
            encoded = msgpack.encode(variables, order="sorted")
            digest = hashlib.sha256(encoded).digest()
            id = self.one("SELECT id FROM environments WHERE digest = ?", digest)
            if id is None:
                self.db.execute("INSERT INTO environments VALUES (NULL, ?, ?)", (digest, encoded))
                id = self.one("SELECT last_insert_rowid()")
            self._last_environment = variables, id
        return self._last_environment[1]

    def add_specs(self, specs: Iterable[tuple[Job, bytes]], environment: int) -> None:
        for job, spec in specs:
            self.db.execute("INSERT INTO specs VALUES (?, ?, ?)", (job.id, environment, spec))
            self._write("INSERT OR IGNORE INTO dependencies VALUES (?, ?)", [(p, job.id) for p, _ in job.dependencies])

    def replace_spec(self, job: int, spec: bytes) -> None:
        self.db.execute("UPDATE specs SET spec = ? WHERE job = ?", (spec, job))

    def add_lines(self, job: int, lines: list[str]) -> None:
        self.db.executemany(f"INSERT INTO lines VALUES ({job}, ?, ?)", enumerate(lines))

    def spec(self, job: int) -> tuple[bytes, int]:
        """The encoded spec, and the id of its environment."""
        row: tuple[bytes, int] = self.db.execute("SELECT spec, environment FROM specs WHERE job = ?", (job,)).fetchone()
        return row

    def short_command(self, job: int) -> list[str] | None:
        """None if the spec is so long that a page of its like would not fit in memory."""
        spec = self.one("SELECT spec FROM specs WHERE job = ? AND length(spec) <= ?", job, _MAX_LISTED_SPEC_BYTES)
        return None if spec is None else _decode_command(spec).command

    def environment(self, id: int) -> bytes:
        return bytes(self.one("SELECT variables FROM environments WHERE id = ?", id))

    def lines(self, job: int, first: int, stop: int) -> list[str]:
        query = "SELECT line FROM lines WHERE job = ? AND position >= ? AND position < ? ORDER BY position"
        return [line for (line,) in self.db.execute(query, (job, first, stop))]

    def reply_to(self, key: str) -> list[int] | None:
        ids = self.one("SELECT ids FROM replies WHERE key = ?", key)
        return None if ids is None else msgpack.decode(ids, type=list[int])

    def add_reply(self, key: str, ids: list[int], now: float) -> None:
        self.db.execute("INSERT INTO replies VALUES (?, ?, ?)", (key, now, _encode(ids)))

    def forget_replies(self, before: float) -> None:
        self.db.execute("DELETE FROM replies WHERE at < ?", (before,))

    def commit(self) -> None:
        self.db.commit()

    def roll_back(self) -> None:
        self._last_environment = None
        self.db.rollback()

    def empty_log(self) -> None:
        """After this the store is the one file."""
        with suppress(sqlite3.Error):
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _ended_column(job: Job) -> int:
    """0 while it is unfinished, then the second after its end. Earlier versions wrote 1."""
    return 0 if job.ended_at is None else int(job.ended_at) + 1


_INSERT_ATTEMPT = f"INSERT INTO attempts VALUES ({', '.join('?' * len(Attempt._fields))})"
