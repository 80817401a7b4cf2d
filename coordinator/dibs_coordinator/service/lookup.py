"""From the ids and filters that users give to jobs and tasks."""

from typing import NamedTuple

from msgspec import msgpack

from dibs_coordinator.core.model import Job
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.errors import BadInput, Denied, NotFound
from dibs_shared.spec import JobSpec

_decode_spec = msgpack.Decoder(JobSpec).decode


class Target(NamedTuple):
    job: Job
    position: int | None = None

    @property
    def positions(self) -> range:
        return range(self.job.size) if self.position is None else range(self.position, self.position + 1)


def spec_of(coordinator: Coordinator, job: int) -> JobSpec:
    return _decode_spec(coordinator.store.spec(job)[0])


def find(coordinator: Coordinator, name: int | str) -> Target:
    id, index = api.parse_id(str(name))
    job = coordinator.job(id)
    if index is None:
        return Target(job)
    spec = spec_of(coordinator, id)
    position = spec.indices.position_of(index)
    if position is None:
        has = f"Its tasks are {spec.array or f'0-{job.size - 1}'}." if job.size > 1 else f"Call it {id}."
        raise NotFound(f"Job {id} has no task {index}. {has}")
    return Target(job, position)


def select(
    coordinator: Coordinator, caller: Caller, selection: api.Selection, with_ended: bool = False
) -> list[Target]:
    coordinator.flush()
    if selection.filtered == bool(selection.ids):
        raise BadInput("Name the jobs either by id, or with --user, --queue or --name.")
    if not caller.is_admin and not selection.ids:
        if selection.user not in (None, caller.name):
            raise Denied(f"Only {selection.user:.70} and the admins may change their jobs.")
        selection.user = caller.name
    ids = selection.ids or coordinator.history.matching(selection, with_ended)
    targets = [find(coordinator, id) for id in dict.fromkeys(ids)]
    for target in targets:
        caller.check_owns(target.job)
    return targets
