"""A change to very many jobs is checked, and then made, a slice at a time, so that others are served meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Name, Target, find_all
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, Denied, DibsError, NotFound
from dibs_shared.units import count_of

SLICE = 1000
REFUSALS = BadInput, Conflict, Denied, NotFound
Item = TypeVar("Item")
# At each yield, what has been done is committed and others have their turn. So no job is kept across one.
Steps = Iterator[None]
Change = Callable[[], list[int]]  # Returns the ids of the jobs that it has changed.
Plan = Callable[[list[Target]], Change]  # It raises if it refuses any.


def sliced(items: Sequence[Item]) -> list[Sequence[Item]]:
    return [items[first : first + SLICE] for first in range(0, len(items), SLICE)]


def select(
    coordinator: Coordinator, caller: Caller, selection: api.Selection, with_ended: bool = False
) -> Generator[None, None, list[Name]]:
    """Returns them in the order of their ids."""
    coordinator.flush()
    if selection.filtered == bool(selection.ids):
        raise BadInput("Name the jobs either by id, or with --user, --queue or --name.")
    if selection.ids:
        return sorted({api.parse_id(str(id)) for id in selection.ids}, key=_whole_first)
    if not caller.is_admin:
        if selection.user not in (None, caller.name):
            raise Denied(f"Only {selection.user:.70} and the admins may change their jobs.")
        selection.user = caller.name
    names: list[Name] = []
    for number, block in enumerate(coordinator.history.blocks(with_ended)):
        if number:
            yield
        names += [(id, None) for id in coordinator.history.matching(selection, with_ended, block)]
    return names


def _whole_first(name: Name) -> tuple[int, int]:
    return name[0], -1 if name[1] is None else name[1]


def owned(coordinator: Coordinator, caller: Caller, names: Sequence[Name]) -> list[Target]:
    targets = find_all(coordinator, names)
    for target in targets:
        caller.check_owns(target.job)
    return targets


def carry_out(coordinator: Coordinator, caller: Caller, names: list[Name], plan: Plan, changed: list[int]) -> Steps:
    """If any is refused, none is changed. One that passes, and has moved on by its turn, is left out."""

    def planned(some: Sequence[Name]) -> Change:
        return plan(owned(coordinator, caller, some))

    if done := set(changed):  # Before a restart.
        names = [(id, index) for id, index in names if id not in done or index is not None]
    if len(names) <= SLICE:
        changed += planned(names)()
        return
    for part in (parts := sliced(names)):
        planned(part)
        yield
    for part in parts:
        try:
            change = planned(part)
        except REFUSALS:
            for name in part:
                with suppress(*REFUSALS):
                    changed += planned([name])()
        else:
            changed += change()
        yield


async def _pause(coordinator: Coordinator) -> None:
    await asyncio.sleep(0)
    coordinator.flush()


async def paced(coordinator: Coordinator, parts: Iterable[Item]) -> AsyncIterator[Item]:
    """For readers. Others are served between the parts."""
    coordinator.flush()
    for number, part in enumerate(parts):
        if number:
            await _pause(coordinator)
        yield part


async def run_once(coordinator: Coordinator, key: str | None, operation: Callable[[list[int]], Steps]) -> list[int]:
    """Returns the ids that it changed. Each slice's are saved with it, so after a restart it goes on from there."""
    store, changed = coordinator.store, list[int]()

    async def commit(name: str, ids: list[int]) -> None:
        if key:
            with coordinator.changing():
                store.add_reply(name, ids, time.time())
        await coordinator.committed()

    if key and (reply := store.reply_to(key)) is not None:
        await coordinator.committed()
        return reply
    while key and (part := store.reply_to(f"{key} {len(changed)}")):
        changed += part
    saved = len(changed)
    try:
        for _ in operation(changed):
            if len(changed) > saved:
                await commit(f"{key} {saved}", changed[saved:])
                saved = len(changed)
            await coordinator.committed()
            await _pause(coordinator)
        await commit(f"{key}", reply := sorted(set(changed)))
    except DibsError as error:
        if saved:
            raise type(error)(f"After {count_of(len(set(changed[:saved])), 'job')} had been changed: {error}") from None
        raise
    return reply
