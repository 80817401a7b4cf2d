"""The coordinator's gateway, core and store without Ray, which cannot start in time under emulation."""

import asyncio
from pathlib import Path

from dibs.personal import locks
from dibs.personal.home import SOCKET_NAME, Home
from dibs_coordinator.gateway.server import serve

if __name__ == "__main__":
    home = Home()
    home.create()
    assert locks.take(home.lock("coordinator"))
    asyncio.run(serve(Path(home.folder), SOCKET_NAME))
