"""From the ids that users give to jobs and tasks."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import msgpack

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Job, Span
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.errors import NotFound
from dibs_shared.spec import JobSpec

_decode_spec = msgpack.Decoder(JobSpec).decode
Name = tuple[int, int | None]  # A job's id, and the index of one of its tasks.


class Target(NamedTuple):
    job: Job
    position: int | None = None

    @property
    def positions(self) -> range:
        return range(self.job.size) if self.position is None else range(self.position, self.position + 1)

    def running(self, cluster: Cluster) -> list[Span]:
        if self.position is None:
            return cluster.running(self.job.id)
        span = cluster.span_at(self.job.id, self.position)
        return [span] if span and span.first == self.position and span.started_at is not None else []


def spec_of(coordinator: Coordinator, job: int) -> JobSpec:
    return _decode_spec(coordinator.store.spec(job)[0])


def find(coordinator: Coordinator, name: int | str) -> Target:
    return find_all(coordinator, [api.parse_id(str(name))])[0]


def find_all(coordinator: Coordinator, names: Iterable[Name]) -> list[Target]:
    """Neighbours that are tasks of one job have it read once."""
    targets: list[Target] = []
    job = spec = None
    for id, index in names:
        if job is None or job.id != id:
            job, spec = coordinator.job(id), None
        position = None
        if index is not None:
            spec = spec or spec_of(coordinator, id)
            if (position := spec.indices.position_of(index)) is None:
                has = f"Its tasks are {spec.array or f'0-{job.size - 1}'}." if job.size > 1 else f"Call it {id}."
                raise NotFound(f"Job {id} has no task {index}. {has}")
        targets.append(Target(job, position))
    return targets
