"""What the coordinator does about an Executor that has gone."""

import asyncio
import time
from contextlib import closing
from unittest.mock import Mock

from dibs_coordinator.core import events
from dibs_coordinator.core.model import Node
from dibs_coordinator.gateway.workers import Workers
from dibs_coordinator.service import submitting
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import Store
from dibs_shared import link
from dibs_shared.api import Submission
from dibs_shared.services import CoordinatorSettings
from dibs_shared.spec import JobSpec
from dibs_shared.workers import Parcel, Parcels


def test_only_the_waiting_workers_of_a_silent_executor_are_dismissed(tmp_path):
    async def story(store):
        coordinator = Coordinator(store, CoordinatorSettings())
        hardware = link.Hardware((0, 1, 2), 1 << 30, 0, "none", serves_anyone=True)
        coordinator.apply(events.NodeConnected(Node("n", "journal", "boot", hardware)))
        specs = [JobSpec(["work"], array="0-99%1", worker=is_worker) for is_worker in (True, True, False)]
        _, heard, plain = submitting.submit(coordinator, Caller("user", "ann"), Submission(specs))
        workers = Workers(coordinator, Mock())
        workers.dismiss_forsaken(time.monotonic() - 3600)
        assert len(coordinator.present().waiting) == 3
        await workers.send(Mock(), Parcels([Parcel(heard, 0, 1, 0, b"call")]))
        workers.dismiss_forsaken(time.monotonic())
        assert set(coordinator.present().waiting) == {heard, plain} and len(coordinator.cluster.leases_of) == 3

    with closing(Store(tmp_path / "store.db")) as store:
        asyncio.run(story(store))
