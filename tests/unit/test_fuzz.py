"""Whatever is given to a parser of dibs, it gives a result or a `DibsError`, within a cap on memory and time."""

import asyncio
import resource
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import msgspec
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dibs import configfile, jobfile
from dibs_agent.journal import JournalReader
from dibs_coordinator.gateway.agents import Agents, Session
from dibs_coordinator.service import submitting
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import Store
from dibs_shared import api, indices, link, services, spec, text, tokens, units
from dibs_shared.errors import DibsError
from dibs_shared.settings import POLICY_OPTIONS, QUEUE_OPTIONS
from tests.harness import ROOT

# Far above what any of them takes, so that only a hang trips it.
fuzz = settings(
    max_examples=300, deadline=10_000, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
PIECES = [
    *"0123456789-:%,.=!dhmsKMGTiB{}[]@/\\ \t\r\n\0#&*'\"eé٣²",
    "9" * 30,
    "1e999",
    "nan",
    "none",
    "dibs1_",
    "\ud800",
    "\udc80",
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20)
EXTREMES = [0, 1, -1, 2, 255, 1 << 31, 1 << 60, (1 << 63) - 1, (1 << 64) - 1, -(1 << 63), 0.5, 1e300, float("nan")]
plain = st.sampled_from([*EXTREMES, None, True, "", "x", "a" * 70_000, b"", [], {}, [[]], [0, 0], {"a": {}}])
values = st.recursive(
    plain | texts, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=2), max_leaves=4
)


@pytest.fixture(autouse=True)
def cap_on_memory():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (512 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def mutated(data, value):
    """The value with one part of it replaced, or dropped."""
    if isinstance(value, dict | list | tuple) and value and data.draw(st.integers(0, 9)):
        copy = dict(value) if isinstance(value, dict) else list(value)
        key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
        if data.draw(st.integers(0, 9)):
            copy[key] = mutated(data, copy[key])
        else:
            del copy[key]
        return copy
    return data.draw(plain)


def spliced(data, original):
    start = data.draw(st.integers(0, len(original)))
    stop = start + data.draw(st.sampled_from([0, 1, 5, 1 << 20]))
    piece = data.draw(
        st.binary(max_size=4)
        | st.sampled_from([b"[" * 5000, b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"&a [*a]", b"\xff\xfe"])
    )
    return original[:start] + piece + original[stop:]


@fuzz
@given(texts)
def test_words(word):
    parsers = units.parse_size, units.parse_duration, indices.parse_array, api.parse_id, tokens.parse_token
    for parse in (*parsers, spec.parse_signal, spec.parse_volume, spec.parse_selector, services.split_address):
        with suppress(DibsError):
            assert parse(word) is not None
    with suppress(DibsError):
        assert text.printable(text.to_wire(word)).isprintable()


@fuzz
@given(values)
def test_options(value):
    for options in (spec.OPTIONS, QUEUE_OPTIONS, POLICY_OPTIONS, services.AGENT_OPTIONS, services.COORDINATOR_OPTIONS):
        for name in options:
            with suppress(DibsError):
                assert msgspec.msgpack.encode(options.read(name, value))


@fuzz
@given(st.data())
def test_files(tmp_path, data):
    path, job = tmp_path / "0", b"command: [echo, '{}']\narray: 1-5\nenv: &e {A: b}\nmem: 1G\n"
    for original, read in (
        (job, lambda: [spec.make_spec(one) for one in jobfile.read_jobs(str(path))]),
        (
            (ROOT / "deploy/coordinator.yaml").read_bytes(),
            lambda: configfile.read(str(path), services.COORDINATOR_OPTIONS),
        ),
        (b"a\nb\n", lambda: jobfile.read_lines(str(path))),
        (b"\0\0\0\x05\x94\x01\x01\x00\x00" * 3, lambda: JournalReader(tmp_path).read(0, path.stat().st_size)),
    ):
        path.write_bytes(spliced(data, original))
        with suppress(DibsError):
            assert read() is not None
    with suppress(DibsError):
        assert tokens.parse_token(spliced(data, TOKEN.encode()).decode(errors="replace")).fingerprint


TOKEN = str(tokens.Token("user", "ann", "head:1", bytes(32), bytes(24)))
NUMA = (link.NumaNode(0, ((0, 1),), 1 << 30), link.NumaNode(1, ((2,), (3,)), 1 << 30))
HARDWARE = link.Hardware((0, 1, 2, 3), 2 << 30, 1 << 30, "none", (link.Gpu("g", "a100", 1, 0),), NUMA)
USAGE = link.Usage(1 << 30, 1 << 30, False, False, (20001,), (0,) * 4, 0, {0: 1}, {"g": link.GpuUsage(0, 0)})
JOB = {"command": ["x"], "cpus": 1, "mem": "100M", "gpus": 0.5, "retries": 1, "time": "1h", "priority": 1, "umask": 1}
JOB |= {"resource": {}, "on": [], "after": [], "env": {"A": "b"}, "volume": ["v:1M"], "disk": "1M", "name": "n"}


def messages(cluster):
    lease = next(iter(cluster.leases.values()), Mock(id=1, slot=1))
    limits = link.Limits((3,), 1000, 1 << 20, ("g",), False, ((1, 1 << 20),), 1)
    return [
        link.Reports(
            1, 5.0, [link.Started(lease.id, 0, 1.0, 0), link.Ended(lease.id, 0, 1, 1, "oom", "m", 1, 1, 1, 1)]
        ),
        link.Reports(1, 5.0, [link.Returned(lease.id, 0), link.Ended(7, 0, 1, 1)]),
        link.Measured(USAGE, {lease.slot: link.TaskUsage(1, 1, 1, 0, 1)}, HARDWARE),
        link.Settled(lease.id, None, [lease.id, 7], True, [link.Stray(6, 7, 1, 0, 1, "u", 1, limits)], "p"),
        link.Answer(1, [b""], "e"),
    ]


@settings(fuzz, max_examples=600)
@given(st.data())
def test_what_agents_and_users_send_never_breaks_the_coordinator(monkeypatch, data):
    """A bug there would undo the commit, and make every node connect again."""
    monkeypatch.setattr("dibs_coordinator.service.wal._USUAL_BYTES", 0)

    def garbled(message, odds):
        plain = msgspec.msgpack.decode(encoded := msgspec.msgpack.encode(message))
        if data.draw(st.integers(0, odds)):
            return encoded
        return msgspec.msgpack.encode(mutated(data, plain)) if data.draw(st.integers(0, 5)) else spliced(data, encoded)

    async def converse(folder):
        coordinator = Coordinator(Store(Path(folder, "store.db")), services.CoordinatorSettings())
        coordinator._roll_back = lambda error: pytest.fail(repr(error))
        session, user = Session(Agents(coordinator), Mock(), Caller("user", "root"), ""), coordinator.access.owner
        session.receive(garbled(link.Hello(link.LINK_VERSION, "n", None, "j", "b", HARDWARE, USAGE, [7]), 2))
        session.receive(msgspec.msgpack.encode(link.Settled(0)))
        for _ in range(3):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError, DibsError):
                request = msgspec.msgpack.decode(
                    garbled({"jobs": [JOB], "environment": {"A": "b"}}, 1), type=api.Submission
                )
                submitting.submit(coordinator, Caller("user", user, is_admin=True), request)
            coordinator.flush()
            session.receive(garbled(data.draw(st.sampled_from(messages(coordinator.cluster))), 1))
            coordinator.flush()
        assert Coordinator(coordinator.store, coordinator.settings).cluster.jobs == coordinator.cluster.jobs
        coordinator.store.close()

    with TemporaryDirectory(dir="/dev/shm") as folder:
        asyncio.run(converse(folder))
