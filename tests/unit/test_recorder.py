"""The history of use, on a real core and store."""

import asyncio
from statistics import mean
from unittest.mock import patch

import pytest

from dibs_coordinator.core import events
from dibs_coordinator.core.model import Node
from dibs_coordinator.gateway.status import recorder
from dibs_coordinator.gateway.status.series import MAX_POINTS, Series
from dibs_coordinator.service import retention, submitting
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import Store
from dibs_shared import api, link
from dibs_shared.services import CoordinatorSettings
from dibs_shared.spec import JobSpec


def test_a_series_stays_small_and_true():
    recent, whole = Series(4), Series(1)
    for second in range(4096):
        recent.slide(second, (float(second),))
        whole.squeeze(second, (float(second),))
    assert recent.plot(("x",)).times == list(range(4096 - 4 * MAX_POINTS, 4096, 4))
    plot = whole.plot(("x",))
    assert len(plot.times) <= MAX_POINTS and plot.times[0] == 0 and mean(plot.columns["x"]) == pytest.approx(2047.5)
    recent.slide(4000, (0.0,))  # The clock was set back.
    assert recent.plot(("x",)).times[-2:] == [3996, 4000]


def test_plots_outlast_a_restart_and_go_with_their_job(tmp_path):
    async def live():
        coordinator = Coordinator(Store(tmp_path / "store.db"), CoordinatorSettings())
        before, caller = recorder.Recorder(coordinator), coordinator.access.user(coordinator.access.owner)
        coordinator.apply(events.NodeConnected(Node("n", "j", "b", link.Hardware((0, 1), 1 << 30, 0, "none")), False))
        (job,) = submitting.submit(coordinator, caller, api.Submission([JobSpec(["x"], cpus=2)]))
        (lease,) = coordinator.present().leases.values()

        def report(message):
            coordinator.apply(events.NodeReported("n", link.Reports(0, 0, [message])))
            coordinator.flush()

        async def record(at):
            with patch.object(recorder, "time") as clock:
                clock.time.return_value, clock.monotonic.return_value = at, 1e12 + at
                await before.record()

        report(link.Started(lease.id, 0, 0))
        for at, millicpus in ((600, 500), (1200, 1500)):
            coordinator.apply(events.NodeMeasured("n", link.Measured(tasks={lease.slot: link.TaskUsage(millicpus, 0)})))
            await record(at)
        report(link.Ended(lease.id, 0, 1, 0))
        await record(1800)
        await coordinator.committed()

        after = recorder.Recorder(coordinator)
        columns = after.cluster_plot("2h").columns
        assert (columns["cpus"], columns["cpus_used"], columns["running"]) == ([2, 2, 0], [0.5, 1.5, 0], [1, 1, 0])
        assert after.job_plot(job).columns["cpus_used"] == [0.5, 1.5]
        await retention.prune(coordinator, before=float("inf"))
        assert after.job_plot(job) is None

    asyncio.run(live())
