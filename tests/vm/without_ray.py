"""`dibs`, with the coordinator's gateway, core and store but no Ray, which is too slow to start under emulation."""

import asyncio

from dibs.cli.main import main
from dibs_coordinator.gateway.server import serve
from dibs_coordinator.service import supervisor

if __name__ == "__main__":
    supervisor.run = lambda socket, settings: asyncio.run(serve(socket, settings))
    main()
