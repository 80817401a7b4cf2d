"""Options, as people and programs write them."""

import signal
from datetime import timedelta
from pathlib import Path

import pytest

from dibs_shared.errors import BadInput
from dibs_shared.indices import parse_array
from dibs_shared.spec import make_spec
from dibs_shared.text import fill, printable, to_bytes, to_wire
from dibs_shared.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("4G", 4096), ("4gb", 4096), ("4 GiB", 4096), ("4Gi", 4096), ("0.25G", 256), ("2.75G", 2816), ("0", 0)],
)
def test_sizes(text, mebibytes):
    assert parse_size(text) == mebibytes << 20


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1H 30M", 5400), ("2d", 172800), ("01:30:00", 5400), ("1.5h", 5400)],
)
def test_times(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("mem", text) for text in (4, "4", "-1G", "1,5G", "4GG", "lots", "", "1K", "9" * 400 + "G")),
        *(("time", text) for text in (45, "7:00", "soon", "", "0s", "30m1h", "-5s", "1ms", "01:61:00")),
        *(("array", text) for text in ("5-1", "1-", "1-5:0", "1-5%0", "1-5,3", "a", "", "-1", range(0))),
        *(("cpus", text) for text in (-1, "two", "inf", 0.001, True, [1])),
        ("retries", 1.5),
        ("name", "x" * 201),
        ("env", {"A": "\0"}),
        ("env", {"A": None}),
        ("each", "file.txt"),
        ("each", []),
        ("after", ""),
        ("hold", "perhaps"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_cannot_be_read_is_refused_by_the_options_name(option, value):
    with pytest.raises(BadInput, match=f"--{option}"):
        make_spec({"command": ["true"], option: value})


def test_python_values_are_understood():
    options = {"array": range(1, 10, 2), "time": timedelta(hours=1), "signal": signal.SIGUSR1, "after": "1, 2"}
    spec = make_spec({"command": [Path("/bin/echo"), 3, b"x"], "env": {"N": 4}} | options)
    assert (spec.command, spec.env, spec.signal, spec.after) == (["/bin/echo", "3", "x"], {"N": "4"}, "USR1", [1, 2])
    assert (spec.indices.size, parse_duration(spec.time)) == (5, 3600)


@pytest.mark.parametrize(
    ("text", "indices"),
    [("1-6000", range(1, 6001)), ("40000-40002", [40000, 40001, 40002]), ("9, 0-5:2%3", [0, 2, 4, 9])],
)
def test_an_array_has_those_very_indices(text, indices):
    array = parse_array(text)
    assert [array.index_at(position) for position in range(array.size)] == list(indices)
    assert [array.position_of(index) for index in indices] == list(range(array.size))
    assert array.position_of(indices[-1] + 1) is None


def test_any_bytes_survive_the_wire():
    raw = bytes(range(1, 256)) + "é\\x80".encode()
    wire = to_wire(raw.decode(errors="surrogateescape"))
    assert to_bytes(wire.encode().decode()) == raw
    assert printable(wire).isprintable()


def test_a_filled_in_value_is_not_filled_again():
    assert fill("{}-{{}}-{a}", "{{}}{}") == "{{}}{}-{}-{a}"


def test_amounts_print_briefly():
    assert [format_size(size) for size in (0, 1536, 150 << 20)] == ["0", "1.5K", "150M"]
    assert [format_duration(s) for s in (0, 0.25, 10, 59.99, 5400, 86460)] == [
        "0s",
        "0.25s",
        "10s",
        "1m",
        "1h30m",
        "1d",
    ]


def test_any_iterable_will_do_where_the_sdks_types_say_so():
    spec = make_spec({"command": ["x"], "after": range(1, 3), "array": iter([4, 7]), "cluster": {"local": 0}.keys()})
    assert (spec.after, spec.array, spec.cluster) == ([1, 2], "4,7", ["local"])
