"""The only place where Ray is started. Without these settings it listens on every address,
and calls cloud metadata addresses."""

import logging
import os
import secrets
import shutil
import socket
import sys
from pathlib import Path

from dibs_shared.errors import BadInput, Unreachable
from dibs_shared.services import join_address, split_address

_USUAL_PORT = 6379
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite the name: listen on loopback alone.
    "RAY_AUTH_MODE": "token",
    "RAY_ROTATION_MAX_BYTES": str(5 << 20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Jobs may fill the machine's memory; that is no reason to kill the scheduler.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def start(folder: Path, cpus: int = 0) -> None:
    """Starts a one-machine Ray whose files are all in `folder`, which is emptied first."""
    assert "ray" not in sys.modules, "Ray reads its settings when it is imported"
    shutil.rmtree(folder, ignore_errors=True)
    settings = prepare(folder)
    for name in [name for name in os.environ if name.startswith("RAY_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(settings)

    import ray

    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=cpus,
        num_gpus=0,
        object_store_memory=80 << 20,
        log_to_driver=False,
        logging_level=logging.ERROR,
        # A short name for the folder, since the path of a socket may not pass 107 bytes.
        _temp_dir=f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}",
    )


def join(address: str, is_shared: bool) -> None:
    """Connects to a Ray that is running already, which starts no process. Its token comes from the environment."""
    if os.environ.setdefault("RAY_AUTH_MODE", "token") != "token" and is_shared:
        raise BadInput(
            "--ray-address: whoever reaches a Ray without a token could run code as the coordinator, and so as any "
            "user. Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN_PATH, for Ray and for the coordinator."
        )
    host, port = split_address(address)
    try:
        socket.create_connection((host, port or _USUAL_PORT), timeout=10).close()  # Ray would try for minutes.
    except OSError as error:
        raise Unreachable(f"--ray-address: no Ray answers at {address}: {error.strerror or error}.") from None
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

    import ray

    try:
        ray.init(join_address(host, port or _USUAL_PORT), log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        why = " ".join(str(error).split())[:300]
        raise Unreachable(f"--ray-address: {why} This machine must be one of that Ray's, and have its token.") from None


def prepare(folder: Path) -> dict[str, str]:
    """Returns the variables that a Ray with this home must be started with."""
    folder.mkdir(mode=0o700)
    # Finding this file in its home, Ray does not go and ask which cloud it is in.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    token = folder / "token"
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    # Packages installed with `pip --user` are found through the real home.
    user_base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    return _SETTINGS | {"HOME": str(folder), "RAY_AUTH_TOKEN_PATH": str(token), "PYTHONUSERBASE": user_base}
