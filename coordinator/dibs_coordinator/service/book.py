"""The planner's part of the store: flexible jobs, other clusters, and their grids' intensity."""

import secrets

from msgspec import Struct, field, msgpack

from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.service.store import Store
from dibs_shared.carbon import LOCAL, Grid, Power, Series

_decode = msgpack.Decoder(Flexible).decode


class Known(Struct):
    """A cluster."""

    name: str
    token: str = ""  # Empty for this one.
    id: str = ""
    user: str | None = None  # The only one whose jobs the token can submit; None for an admin's.
    power: Power = field(default_factory=Power)
    grid: Grid = field(default_factory=Grid)
    has_file: bool = False
    fetched_at: float = 0

    def carries(self, user: str) -> bool:
        return self.user in (None, user)

    @property
    def has_source(self) -> bool:
        return self.has_file or bool(self.grid.zone)


class Book:
    """Its changes belong inside `Coordinator.changing`."""

    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db
        self.clusters = {LOCAL: Known(LOCAL)} | {
            one.name: one for one in store.records("clusters ORDER BY rowid", Known)
        }
        self.unfinished = {one.job: one for one in store.records("flexible WHERE NOT ended", Flexible)}
        self._has_records = bool(store.one("SELECT 1 FROM flexible LIMIT 1"))  # Spares `ls` a query for each job.

    def record(self, job: int) -> Flexible | None:
        if job in self.unfinished or not self._has_records:
            return self.unfinished.get(job)
        found = self._store.one("SELECT record FROM flexible WHERE job = ?", job)
        return None if found is None else _decode(found)

    def home_of(self, record: Flexible) -> Known | None:
        """The cluster that it was released to, unless that has been removed, or another has taken its name."""
        known = self.clusters.get(record.cluster or "")
        return known if known and known.id == record.cluster_id else None

    def new_key(self, job: int) -> str:
        return f"{self._store.cluster_id}.{job}.{secrets.token_hex(8)}"

    def save(self, record: Flexible, has_ended: bool = False) -> None:
        self.unfinished[record.job], self._has_records = record, True
        if has_ended:
            del self.unfinished[record.job]
        self._db.execute("REPLACE INTO flexible VALUES (?, ?, ?)", (record.job, has_ended, msgpack.encode(record)))

    def save_cluster(self, known: Known) -> None:
        self.clusters[known.name] = known
        query = "INSERT INTO clusters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET record = excluded.record"
        self._db.execute(query, (known.name, msgpack.encode(known)))

    def remove_cluster(self, name: str) -> None:
        del self.clusters[name]
        self._db.execute("DELETE FROM clusters WHERE name = ?", (name,))
        self.forget_intensity(name, 0)

    def forget_intensity(self, cluster: str, since: float) -> None:
        self._db.execute("DELETE FROM intensity WHERE cluster = ? AND at >= ?", (cluster, since))
        self._db.execute("INSERT INTO intensity SELECT ?1, ?2, NULL WHERE ?2", (cluster, since))

    def add_intensity(self, cluster: str, series: Series) -> None:
        """What came before it stays, for the jobs that ran then."""
        self.forget_intensity(cluster, series.times[0])
        rows = ((cluster, *point) for point in zip(series.times, series.grams, strict=True))
        self._db.executemany("REPLACE INTO intensity VALUES (?, ?, ?)", rows)

    def intensity(self, cluster: str, start: float, stop: float) -> Series:
        first = "coalesce((SELECT max(at) FROM intensity WHERE cluster = ?1 AND at <= ?2), 0)"
        query = f"SELECT at, grams FROM intensity WHERE cluster = ?1 AND at >= {first} AND at < ?3 ORDER BY at"
        rows = [*self._db.execute(query, (cluster, start, stop)), (stop, None)]
        return Series([at for at, _ in rows], [grams for _, grams in rows])
