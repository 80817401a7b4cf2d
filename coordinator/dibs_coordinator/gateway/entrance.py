"""Where other machines come in: one TLS port, which stays the same across restarts."""

import errno
import random
import socket

from dibs_coordinator.gateway.connections import Listeners, bind_port
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.errors import Conflict
from dibs_shared.link import GANG_PORTS, Door
from dibs_shared.services import join_address, split_address

_PORTS = range(10_000, GANG_PORTS.start)


class Entrance:
    def __init__(self, coordinator: Coordinator, listeners: Listeners) -> None:
        self._coordinator, self._listeners = coordinator, listeners
        self.door: Door | None = None

    async def open_if_wanted(self) -> None:
        if self._coordinator.settings.listen or self._coordinator.store.meta("port"):
            await self.open()

    async def open(self) -> Door:
        """Without `listen`, to this machine alone."""
        if self.door:
            return self.door
        from dibs_coordinator.gateway import tls  # A cluster of one machine never needs it.

        coordinator, store, settings = self._coordinator, self._coordinator.store, self._coordinator.settings
        host, port = split_address(settings.listen or "127.0.0.1")
        listener = _bind(host, port or store.meta("port"))
        certificate, port = store.meta("certificate") or tls.new_certificate(), listener.getsockname()[1]
        with coordinator.changing():
            store.set_meta("certificate", certificate)
            store.set_meta("port", port)
        host, outer_port = split_address(settings.address) if settings.address else (host, None)
        address = join_address(socket.gethostname() if host in ("0.0.0.0", "::") else host, outer_port or port)
        self.door = Door(address, tls.fingerprint(certificate))
        await self._listeners.add(listener, tls.server_context(certificate))
        return self.door


def _bind(host: str, port: int | None) -> socket.socket:
    while True:
        try:
            return bind_port(host, port or random.choice(_PORTS))
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                why = (error.strerror or "").partition(" (")[0]
                where = join_address(host, port) if port else host
                raise Conflict(f"Cannot listen on {where}: {why}. Give --listen another HOST:PORT.") from None
