"""`dibs usage` on a real cluster."""

import csv
import os

import pytest

from tests.harness import gated

NAME = os.fsdecode(b"=HYPERLINK(1) <b>\x1b[2J\xe9")


def test_usage_adds_up_the_attempts_and_names_the_waste(cluster, client):
    client.create_queue("counted")
    job = client.submit(
        ["sh", "-c", "sleep 0.55; exit {}"], array="0-1", retries=1, mem="1G", queue="counted", name=NAME
    )
    job.wait()
    hours = sum(one.ended_at - one.started_at for one in job.show().attempts) / 3600

    report = cluster.json("usage", "--queue", "counted", "--since", "1d")
    assert [(row["queue"], row["jobs"], row["tasks"]) for row in report["rows"]] == [("counted", 1, 3)]
    assert [report["total"][name] for name in ("cpu_hours", "mem_gib_hours")] == pytest.approx([hours, hours])
    assert {(one["kind"], one["job"]) for one in report["waste"]} == {
        (kind, job.id) for kind in ("cpus", "mem", "failed")
    }

    table = cluster.dibs("usage", "--queue", "counted", status=0).stdout
    assert r"(=HYPERLINK(1) <b>\x1b[2J\xe9), reserved 1G" in table and "\x1b" not in table
    assert "CPU-seconds unused" in table and "0.0000" not in table
    rows = csv.DictReader(cluster.dibs("usage", "--by", "year,queue", "--csv", status=0).stdout.splitlines())
    assert sum(float(row["cpu_hours"]) for row in rows if row["queue"] == "counted") == pytest.approx(hours)
    assert "--by: 'colour'" in cluster.dibs("usage", "--by", "colour", status=2).stderr

    running = cluster.running(gated("never"), queue="counted")
    assert client.usage(queue="counted").total.cpu_hours > hours
    running.cancel()
    running.wait()
    client.delete_queue("counted")
