"""Counts what has happened since the coordinator started, for `/metrics`."""

import time
from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Histogram

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.model import Job

_BRIEF = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
_LONG = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


class Counters:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self._rounds = Histogram(
            "dibs_round_duration_seconds", "Time for a scheduling round.", buckets=_BRIEF, registry=registry
        )
        self._commits = Histogram(
            "dibs_commit_duration_seconds",
            "Time to save a batch of changes to jobs.",
            buckets=_BRIEF,
            registry=registry,
        )
        self.failures = Counter("dibs_commit_failures", "Changes that could not be saved.", registry=registry)
        self._waits = Histogram(
            "dibs_job_wait_seconds",
            "Time from a job's submission to its first start.",
            ["queue"],
            buckets=_LONG,
            registry=registry,
        )
        self._ends = Counter(
            "dibs_attempts", "Runs of tasks that have ended.", ["queue", "state", "reason"], registry=registry
        )
        self._evictions = Counter("dibs_evictions", "Tasks stopped to make room.", ["queue"], registry=registry)
        self._since = time.time()
        self._started: set[int] = set()  # Unfinished jobs whose wait has been counted.

    def begin(self, queue: str) -> None:
        """A series that began above zero would hide its first event from `rate`."""
        self._waits.labels(queue)
        self._evictions.labels(queue)
        self._ends.labels(queue, "failed", "node-lost")

    def count(self, cluster: Cluster, effects: Effects, round_seconds: float | None, commit_seconds: float) -> None:
        """After a commit."""
        if round_seconds is not None:
            self._rounds.observe(round_seconds)
        if effects.jobs or effects.spans:  # Most others write nothing.
            self._commits.observe(commit_seconds)
            self._count_tasks(cluster, effects)
        for queue in [name for name, spec in effects.queues.items() if spec is None]:
            for metric in (self._waits, self._ends, self._evictions):
                metric.remove_by_labels({"queue": queue})

    def _count_tasks(self, cluster: Cluster, effects: Effects) -> None:
        ends = zip(effects.asks, effects.attempts, strict=True)
        for (queue, state, reason), count in Tally((ask.queue, one.state, one.reason) for ask, one in ends).items():
            self._ends.labels(queue, state, reason or "none").inc(count)
            if reason == "evicted":
                self._evictions.labels(queue).inc(count)
        repeated = {one.job for one in effects.attempts if one.attempt > 1}
        for job in effects.jobs.values():
            if job.started_at is not None:
                self._note_start(cluster, job, job.started_at, job.id in repeated)

    def _note_start(self, cluster: Cluster, job: Job, at: float, is_repeated: bool) -> None:
        is_new = job.id not in self._started and at >= self._since
        # A requeued job starts afresh, but has not been waiting since its submission.
        if is_new and not (is_repeated or any(lease.attempt > 1 for lease in cluster.running(job.id))):
            self._waits.labels(job.ask.queue).observe(max(0, at - job.submitted_at))
        if job.ended_at is None:
            self._started.add(job.id)
        else:
            self._started.discard(job.id)
