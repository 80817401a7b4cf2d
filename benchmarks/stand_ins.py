"""Thousands of agents in one process. They join, connect over TLS and speak the real link, but start nothing."""

import asyncio
import gc
import random
import resource
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import uvloop
from msgspec import json, msgpack

from dibs_shared import api, link
from dibs_shared.tokens import Token, parse_token

decode, encode = msgpack.Decoder(link.FromCoordinator).decode, msgpack.Encoder().encode
GIB = 1 << 30
REPORT_SECONDS = 0.025  # As a shepherd waits.


class Fleet:
    def __init__(self, join_token, cpus):
        self.token, self.tally, self.last_bind_at = parse_token(join_token), Counter(), 0.0
        self.pin, self.started, self.sending = aiohttp.Fingerprint(self.token.fingerprint), set(), set()
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(30))
        cores = [(cpu, cpu + cpus // 2) for cpu in range(cpus // 2)]
        numa = tuple(link.NumaNode(id, tuple(cores[id::2]), 2 * cpus * GIB) for id in range(2))
        self.hardware = link.Hardware(tuple(range(cpus)), 4 * cpus * GIB, 1000 * GIB, "none", numa=numa, address="")
        self.percents = [tuple(random.choices(range(0, 101, 10), k=cpus)) for _ in range(100)]

    async def join(self, name):
        secret, token = random.randbytes(32), self.token
        while True:
            body, headers = json.encode(api.Join(name, None, secret)), {"Authorization": f"Bearer {token}"}
            async with self.http.post(
                f"https://{token.address}/v1/join", data=body, headers=headers, ssl=self.pin
            ) as reply:
                if reply.status != 429:
                    assert reply.status == 200, await reply.text()
                    return Node(self, name, Token("node", name, token.address, token.fingerprint, secret))
            await asyncio.sleep(0.1)

    def usage(self):
        sizes = [random.randrange(64 * GIB) for _ in range(4)]
        ports = tuple(range(20_000, 20_032))
        return link.Usage(
            64 * GIB + sizes[0],
            900 * GIB,
            ports=ports,
            cpu_percent=random.choice(self.percents),
            numa_used=dict(enumerate(sizes[2:])),
        )


class Node:
    def __init__(self, fleet, name, credential):
        self.fleet, self.name, self.credential = fleet, name, credential
        self.running, self.terms, self.socket = {}, link.Terms(), None

    async def live(self):
        """It tries again within a second, which is harder on the coordinator than real agents are."""
        fleet, headers = self.fleet, {"Authorization": f"Bearer {self.credential}"}
        measuring = asyncio.create_task(self.measure())
        while not measuring.done():
            with suppress(aiohttp.ClientError, OSError):
                url = f"https://{self.credential.address}/v1/link"
                async with fleet.http.ws_connect(url, ssl=fleet.pin, headers=headers, heartbeat=30) as socket:
                    await self.converse(socket)
            if self.socket:
                self.socket, fleet.tally["connected"] = None, fleet.tally["connected"] - 1
            await asyncio.sleep(random.random())

    async def converse(self, socket):
        fleet, leases = self.fleet, [one.lease for one in self.running.values()]
        hello = link.Hello(link.LINK_VERSION, self.name, None, self.name, "boot", fleet.hardware, fleet.usage(), leases)
        await socket.send_bytes(encode(hello))
        async for frame in socket:
            if frame.type is not aiohttp.WSMsgType.BINARY:
                break
            message = decode(frame.data)
            if isinstance(message, link.Bind):
                (lease,), now = message.leases, time.monotonic()
                fleet.tally["binds"], fleet.last_bind_at = fleet.tally["binds"] + 1, now
                fleet.started.add((lease.job, lease.first))
                started = self.running[message.slot] = link.Started(lease.id, lease.first, now)
                asyncio.get_running_loop().call_later(REPORT_SECONDS, self.report, started)
            elif isinstance(message, link.Welcome):
                self.socket, self.terms = socket, message.terms
                await socket.send_bytes(encode(link.Reports(0, time.monotonic(), list(self.running.values()))))
                await socket.send_bytes(encode(link.Settled(message.last_lease, None, leases)))
                fleet.tally["connected"] += 1
            elif isinstance(message, link.Terms):
                self.terms = message
            elif isinstance(message, link.Evict | link.Refusal):
                fleet.tally[type(message).__name__] += 1

    def report(self, started):
        self.fleet.sending.add(task := asyncio.create_task(self.send(link.Reports(0, time.monotonic(), [started]))))
        task.add_done_callback(self.fleet.sending.discard)

    async def send(self, message):
        if self.socket:
            with suppress(ConnectionError):
                await self.socket.send_bytes(encode(message))

    async def measure(self):
        await asyncio.sleep(10 * random.random())
        while True:
            tasks = {slot: link.TaskUsage(random.randrange(8000), random.randrange(8 * GIB)) for slot in self.running}
            await self.send(link.Measured(self.fleet.usage(), tasks))
            self.fleet.tally["measurements"] += 1
            await asyncio.sleep(self.terms.usage_seconds)


async def serve(pipe, join_token, count, cpus):
    fleet, loop = Fleet(join_token, cpus), asyncio.get_running_loop()
    nodes = [await fleet.join(f"n{number}") for number in range(count)]
    gc.disable()

    def answer():
        pipe.recv()
        seconds = max(node.terms.usage_seconds for node in nodes[:10])
        pipe.send(fleet.tally + Counter(tasks=len(fleet.started), last_bind_at=fleet.last_bind_at, interval=seconds))

    loop.add_reader(pipe.fileno(), answer)
    await asyncio.gather(*(node.live() for node in nodes))


def main(pipe, join_token, count, cpus):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(serve(pipe, join_token, count, cpus))
