"""Runs a scenario, written as in a file, with the books checked after every step."""

from collections import Counter

from dibs.scenariofile import read_scenario
from dibs_coordinator.simulator.simulation import Simulation
from dibs_shared.settings import Policy, changed_policy
from dibs_shared.units import parse_duration
from tests.core.invariants import check_books


class Story(Simulation):
    def __init__(self, path, text, seed=0, **policy):
        path.write_text(text)
        super().__init__(read_scenario(str(path)), changed_policy(Policy(), policy), seed)

    def play(self, until="3650d"):
        self.run(parse_duration(until), lambda: check_books(self.cluster))
        return self

    def of(self, kind):
        return [event for event in self.events if event.event == kind]

    def tasks(self, kind):
        return [f"{event.job}{event.task}" for event in self.of(kind)]

    @property
    def bound(self):
        return Counter(event.job for event in self.of("bind"))

    @property
    def starts(self):
        """When each job first started, in seconds."""
        return {event.job: event.time for event in reversed(self.of("bind"))}

    def nodes(self, job):
        return sorted(event.node for event in self.of("bind") if event.job == job)

    def known(self, name):
        return next(known for known in self.jobs.values() if known.job.name == name)
