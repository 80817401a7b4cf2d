"""`/metrics` and the example alert rules."""

import re
import shutil
import subprocess

import pytest

from tests.harness import ROOT, until

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def promtool(*words, **options):
    done = subprocess.run(["promtool", *words], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_metrics_tell_shares_waits_evictions_and_health(client, web):
    client.create_queue("measured")
    victim = client.submit(["sleep", "600"], name='"}\n<b>', queue="measured", cpus=2, mem="64M", grace="0s")
    client.submit(["true"], queue="measured", hold=True)
    until(lambda: victim.show().state == "running")
    array = client.submit(["true"], queue="measured", array="1-3", cpus=2)
    before = web.metrics()
    assert [before["dibs_jobs", "measured", state] for state in ("running", "pending", "blocked")] == [1, 1, 1]
    assert [before[f"dibs_queue_{kind}_cpus", "measured"] for kind in ("deserved", "requested", "waiting")] == [2, 2, 6]
    assert before["dibs_queue_requested_memory_bytes", "measured"] == 64 << 20
    assert before["dibs_queue_share_ratio", "measured"] == before["dibs_nodes", "up"] == 1
    assert before["dibs_queue_longest_wait_seconds", "measured"] > 0 == before["dibs_evictions_total", "measured"]

    array.cancel()
    client.submit(["false"], queue="measured", cpus=2, priority=5).wait()
    until(lambda: victim.show().state == "running")
    client.drain_node(node := client.nodes()[0].name)
    after = web.metrics()
    client.resume_node(node)
    assert after["dibs_evictions_total", "measured"] == after["dibs_attempts_total", "measured", "exit", "failed"] == 1
    assert after["dibs_job_wait_seconds_count", "measured"] == 2
    assert after[("dibs_round_duration_seconds_count",)] > before[("dibs_round_duration_seconds_count",)]
    assert after["dibs_nodes", "draining"] == after["dibs_node_unhealthy", node, "draining"] == 1
    assert not any("<b>" in word for series in after for word in series)

    client.wait(client.cancel(queue="measured"))
    client.close_queue("measured")
    client.delete_queue("measured")
    assert not any("measured" in series for series in web.metrics())


@needs_promtool
def test_promtool_accepts_the_metrics_and_the_rules(web):
    text, rules = web.ask("/metrics")[1], ROOT / "deploy/alerts.yaml"
    promtool("check", "metrics", input=text)
    promtool("check", "config", "--syntax-only", ROOT / "deploy/prometheus.yaml")
    promtool("check", "rules", rules)
    promtool("test", "rules", ROOT / "tests/live/alerts_test.yaml")
    for name in re.findall(rb"dibs_\w+", rules.read_bytes()):
        assert re.search(rb"\b%s\b" % name, text), name
