"""Intensity files, the forecast services' replies, and dates."""

import asyncio
import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dibs.intensityfile import read_source
from dibs_coordinator.service import forecasts
from dibs_shared.carbon import Grid
from dibs_shared.errors import BadInput, Unreachable
from dibs_shared.moments import parse_moment
from tests.harness import DIBS, ROOT

DATA = Path(os.environ.get("DIBS_TEST_DATA", "/nonexistent"), "carbon")
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="DIBS_TEST_DATA does not name a folder with carbon/")
NINE = datetime(2027, 3, 25, 9, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(text, time_zone=None, column=None):
        (tmp_path / "grid.csv").write_bytes(text.encode())
        return read_source(tmp_path / "grid.csv", time_zone, column)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "2027-03-25 09:00,210.5\n2027-03-25 10:00,190\n",
        "\ufeffMy grid\r\n\r\nZeit;Intensität\r\n25.03.2027 10:00;190\r\n;\r\n25.03.2027 09:00;210,5\r\n",
        'time,grams\n2027-03-25T10:00:00+01:00,"210,5"\n2027-03-25T10:00Z,190\n',
        "Date\tTime\tCO2\n3/25/2027\t9:00 AM\t210.5\n3/25/27\t10:00 AM\t190\n",
        "time,share,intensity\n-,%,g\n2027-03-25 09:00,1,210.5\n2027-03-25 10:00,2,190\n",
        "id,time,forecast,actual\n1,25 Mar 2027 09:00,1,210.5\n2,25 Mar 2027 10:00,2,190\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    series = read(text)
    assert (series.times, series.grams) == ([NINE, NINE + 3600, NINE + 7200], [210.5, 190, None])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/05/2027 09:00,1\n", "line 1: 03/05/2027 is ambiguous"),
        ("2027-03-25 09:00,1\n2027-03-25 10:00,lots\n", "line 2: 'lots' is not a number"),
        ("2027-03-25 09:00,1\n2027-03-25 10:00,-5\n", "line 2: -5 is out of range"),
        ("2027-03-25 09:00,1\n2027-03-25 09:00,2\n", "give --time-zone"),
        ("time,a,b\n2027-03-25 09:00,1,2\n", "Choose one with --column"),
        ("time,grams\n2027-03-25 09:00,210,5\n", "separate by semicolons"),
        ("time,grams\n2027-03-25 09:00,1x\n2027-03-25 10:00,5\n", "line 2: '1x' is not a number"),
        ('2027-03-25 09:00,420.5\n2027-03-25 10:00,"1,200"\n', "line 2: 1,200 could be thousands or a fraction"),
        ("2027-03-25 09:00;420\n2027-03-25 10:00;1.200\n", "line 2: 1.200 could be thousands or a fraction"),
        ("2027-03-25 09:00,1\nTotal,1\n", "line 2: 'Total' is not a date"),
        ("", "no row with a time"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)


def test_three_decimals_are_a_fraction_where_other_rows_show_that_mark(read):
    assert read("2027-03-25 09:00;1,125\n2027-03-25 10:00;20,5\n").grams[:2] == [1.125, 20.5]


def test_local_times_go_through_the_hour_that_comes_twice(read):
    series = read("".join(f"2027-10-31 0{hour}:00,{n}\n" for n, hour in enumerate([1, 2, 2, 3])), "Europe/Berlin")
    assert [at - series.times[0] for at in series.times] == [0, 3600, 7200, 10800, 14400]
    assert series.grams == [0, 1, 2, 3, None]


def test_a_long_gap_is_not_known(read):
    series = read("".join(f"2027-03-{day} {hour}:00,5\n" for day in (25, 27) for hour in (9, 10, 11)))
    assert series.known_until(NINE) == NINE + 3 * 3600 and series.mean(NINE, NINE + 86400) is None


def test_deadlines_keep_to_summer_time_and_refuse_what_is_ambiguous():
    berlin = ZoneInfo("Europe/Berlin")
    assert [parse_moment(f"2027-03-{day} 09:00", berlin).hour for day in (27, 28)] == [8, 7]
    for text, cause in {"2027-03-28 02:30": "does not exist", "2027-10-31 02:30": r"\+0200 or \+0100"}.items():
        with pytest.raises(BadInput, match=cause):
            parse_moment(text, berlin)


@needs_data
@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("electricitymaps/CA-ON_2023_hourly.csv", 72.8),
        ("electricitymaps/AU-NSW_2023_hourly.csv", 554.2),
        ("lets-wait-awhile/gb_ci.csv", None),
        ("forecast-vs-actual/DE_carbon_from_src_prod_forecasts_direct.csv", None),
        *((f"caspian/{zone}.csv", None) for zone in ("CA-ON", "DE", "JP-KN")),
    ],
)
def test_real_files_load_whole(name, mean):
    series, rows = read_source(DATA / name, None, None), (DATA / name).read_text().split("\n")
    assert len(series.times) - 1 == sum(row[:1].isdecimal() for row in rows)
    found = series.mean(series.times[0], series.times[-1])
    assert found == pytest.approx(mean, abs=0.06) if mean else 20 < found < 700


def fetch(zone, key, status, body, most_hours=72):
    async def ask():
        async def answer(request):
            requests.append((request.path_qs, request.headers.get("auth-token")))
            if int(request.query.get("horizonHours", 24)) > most_hours:
                return web.Response(status=401)
            return web.Response(status=status, text=body)

        app = web.Application()
        app.router.add_get("/{path:.*}", answer)
        async with TestServer(app, host="127.0.0.1") as server:
            return await forecasts.fetch(Grid(zone, key, str(server.make_url(""))), NINE)

    requests = []
    return asyncio.run(ask()), requests


@needs_data
@pytest.mark.parametrize(
    ("zone", "key", "file", "path", "points"),
    [
        ("DE", "k", "em-forecast", "/carbon-intensity/forecast?zone=DE&disableCallerLookup=true&horizonHours=72", 48),
        ("GB", None, "uk-national-24h", "/intensity/2027-03-25T09:01Z/fw48h", 49),
        ("GB:RG10", None, "uk-regional-postcode-24h", "/regional/intensity/2027-03-25T09:01Z/fw48h/postcode/RG10", 48),
    ],
)
def test_the_services_recorded_replies_are_read(zone, key, file, path, points):
    series, requests = fetch(zone, key, 200, (DATA / f"api/{file}.json").read_text())
    assert requests == [(path, key)] and len(series.times) == points + 1 and all(series.grams[:-1])


@pytest.mark.parametrize(("most_hours", "asked"), [(48, 2), (24, 3)])
def test_a_key_with_a_shorter_horizon_gets_what_it_may(most_hours, asked):
    body = json.dumps({"forecast": [{"datetime": "2027-03-25T09:00:00Z", "carbonIntensity": 210}]})
    series, requests = fetch("DE", "k", 200, body, most_hours)
    assert (series.grams, len(requests)) == ([210, None], asked)


@needs_data
def test_the_services_recorded_errors_are_told_without_the_key():
    for reply in json.loads((DATA / "api/error-replies.json").read_text()):
        zone, key = ("GB", None) if reply["api"] == "uk" else ("DE", "auth-token")
        body = reply["body"] if isinstance(reply["body"], str) else json.dumps(reply["body"])
        with pytest.raises(Unreachable, match=f"answered {reply['status'] or 200}") as error:
            fetch(zone, key, reply["status"] or 200, body)
        assert "auth-token" not in str(error.value)


def test_the_example_of_two_clusters_saves_carbon_in_time():
    command = [*DIBS, "simulate", ROOT / "examples/carbon.yaml", "--policy", "carbon=true,false", "--json"]
    planned, blind = json.loads(subprocess.check_output(command))
    assert planned["grams"] < 0.6 * blind["grams"] and (planned["deadlines"], planned["late"]) == (5, [])
