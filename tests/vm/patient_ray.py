"""`dibs`, with Ray's time-outs long enough for it to start under emulation."""

import sys
import time
from types import SimpleNamespace

from dibs.cli.main import main
from dibs_coordinator.service import private_ray

_SECONDS = "raylet_start_wait_time_s gcs_server_port_wait_time_s py_gcs_connect_timeout_s"
_SECONDS += " gcs_server_request_timeout_seconds worker_register_timeout_seconds gcs_rpc_server_reconnect_timeout_s"
_MILLISECONDS = "agent_register_timeout_ms health_check_timeout_ms health_check_initial_delay_ms"


def slow_rays_clock(event, arguments):
    """Ray gives its raylet 30 s, with no setting for it. It cannot be imported before its settings are in place."""
    if event == "subprocess.Popen" and (node := sys.modules.get("ray._private.node")):
        node.time = SimpleNamespace(**vars(time) | {"monotonic": lambda: time.monotonic() / 30})


if __name__ == "__main__":
    private_ray._SETTINGS |= {f"RAY_{name}": "900" for name in _SECONDS.split()}
    private_ray._SETTINGS |= {f"RAY_{name}": "900000" for name in _MILLISECONDS.split()}
    sys.addaudithook(slow_rays_clock)
    main()
