import subprocess
import sys

SIGNALS_AT_EVERY_LINE = """
import signal, sys
from dibs_coordinator.service.supervisor import StopSignals

def interrupt(*_):
    signal.raise_signal(signal.SIGTERM)
    return interrupt

stop = StopSignals()
assert not stop.wait(0)
sys.settrace(interrupt)
has_come = stop.wait(0)
sys.settrace(None)
assert has_come
"""


def test_a_signal_stops_the_coordinator_whenever_it_comes():
    subprocess.run([sys.executable, "-c", SIGNALS_AT_EVERY_LINE], check=True, timeout=60)
