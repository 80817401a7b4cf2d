"""One WebSocket between a gateway and the scheduler, which carries all of that gateway's agents in batches."""

import asyncio

from msgspec import Struct, msgpack

from dibs_coordinator.gateway.wires import SocketWire


class Opened(Struct, tag=1, array_like=True):
    """An agent has come. The scheduler answers with `Admitted` or `Closed`."""

    agent: int
    token: str
    host: str


class Admitted(Struct, tag=2, array_like=True):
    agent: int


class Said(Struct, tag=3, array_like=True):
    agent: int
    data: bytes


class Closed(Struct, tag=4, array_like=True):
    agent: int


Item = Opened | Admitted | Said | Closed
decode_batch = msgpack.Decoder(list[Item]).decode


class Trunk:
    def __init__(self, wire: SocketWire, gather_seconds: float = 0) -> None:
        self._wire, self._gather_seconds, self._batch = wire, gather_seconds, list[Item]()

    def send(self, item: Item) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(self._gather_seconds, self._flush)
        self._batch.append(item)

    def _flush(self) -> None:
        self._wire.send(msgpack.encode(self._batch))
        self._batch.clear()


class Strand:
    """One agent's part of a trunk, as a wire."""

    def __init__(self, trunk: Trunk, agent: int) -> None:
        self._trunk, self._agent = trunk, agent

    def send(self, data: bytes) -> None:
        self._trunk.send(Said(self._agent, data))

    def close(self) -> None:
        self._trunk.send(Closed(self._agent))
