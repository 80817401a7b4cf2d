"""`dibs simulate --history`."""

import json

from dibs.traces.history import read_history


def test_the_clusters_own_jobs_are_replayed_on_its_nodes_or_on_others(fresh, tmp_path):
    client = fresh.up().client
    assert "no ended jobs" in fresh.dibs("simulate", "--history", status=2).stderr
    client.create_queue("small", cap="cpus=1,mem=1G")
    first = client.submit(["sleep", "0.3"], queue="small", array="1-2", mem="100M")
    failing = client.submit(["false"], after=first)
    client.wait([first, failing, client.submit(["true"], after_fail=failing, cpus=2)])

    lines = fresh.dibs("simulate", "--history", "--events", "--json", status=0).stdout.splitlines()
    *events, summary = map(json.loads, lines)
    binds = [(event["job"], event["time"]) for event in events if event["event"] == "bind"]
    assert [job for job, _ in binds] == ["1", "1", "2", "3"] and binds[1][1] >= 0.3  # The cap still holds.
    assert summary["finished"] == 3

    (tmp_path / "less.yaml").write_text("nodes: [{cpus: 1}]")
    summary = fresh.json("simulate", "--history", "less.yaml")
    assert (summary["finished"], summary["dropped"]) == (2, 1)
    (tmp_path / "uncapped.yaml").write_text("queues: [{name: small}]")
    assert fresh.json("simulate", "--history", "uncapped.yaml")["max_wait_s"] < summary["max_wait_s"]

    client.create_queue("team")
    client.create_queue("own", parent="team", deserved="cpus=1", guarantee="cpus=0.5")
    client.submit(["sleep", "60"])
    queues = {queue.name: queue for queue in read_history(client, None)[0].queues}
    assert [float(amounts["cpus"]) for amounts in (queues["own"].deserved, queues["own"].guarantee)] == [1, 0.5]
    assert queues["default"].deserved is queues["team"].guarantee is None  # Those were worked out, not set.
