"""The bridge that `--network bridge` tasks hang on. It runs as a program, to keep pyroute2 out of the agent.

A veth pair is named after its address, so the kernel refuses to hand one out twice, and takes it back by itself
when the task's namespace goes. Nothing is recorded, and nothing can be left behind.
"""

import errno
import ipaddress
import os
import sys
import time

from pyroute2 import IPRoute, NetlinkError

from dibs_agent.shepherd.namespaces import NETWORK, enter

Network = ipaddress.IPv4Network
_WAIT_SECONDS = 30


def _name(kind: str, address: ipaddress.IPv4Address) -> str:
    return f"dibs{kind}{int(address):08x}"


def create(network: Network) -> None:
    with IPRoute() as route:
        name = _name("b", network[0])
        if not route.link_lookup(ifname=name):
            for other in route.get_routes(family=2):
                if other["dst_len"] and network.overlaps(Network((other.get("dst"), other["dst_len"]))):
                    raise OSError(errno.EEXIST, f"this machine already has a route to {other.get('dst')}")
            route.link("add", ifname=name, kind="bridge")
        (index,) = route.link_lookup(ifname=name)
        route.addr("replace", index=index, address=str(network[1]), prefixlen=network.prefixlen)
        # A bridge otherwise takes the hardware address of a port, and changes it as tasks come and go.
        route.link("set", index=index, address="02:db:" + network[1].packed.hex(":"), state="up")


def remove(network: Network) -> None:
    with IPRoute() as route:
        for index in route.link_lookup(ifname=_name("b", network[0])):
            route.link("del", index=index)


def attach(network: Network, namespace: int) -> ipaddress.IPv4Address:
    address = _plug_in(network, namespace)
    enter(namespace, NETWORK)
    with IPRoute() as route:
        (index,) = route.link_lookup(ifname="eth0")
        route.link("set", index=1, state="up")
        # The same as its last holder's, so that neighbours' caches stay right.
        route.link("set", index=index, address="02:db:" + address.packed.hex(":"), state="up")
        route.addr("add", index=index, address=str(address), prefixlen=network.prefixlen)
        route.route("add", dst="default", gateway=str(network[1]))
    return address


def _plug_in(network: Network, namespace: int) -> ipaddress.IPv4Address:
    deadline = time.monotonic() + _WAIT_SECONDS
    with IPRoute() as route:
        (bridge,) = route.link_lookup(ifname=_name("b", network[0]))
        while time.monotonic() < deadline:  # The last task's pair takes a moment to go.
            taken = {link.get("ifname") for link in route.get_links()}
            for address in (one for one in list(network.hosts())[1:] if _name("v", one) not in taken):
                try:
                    peer = {"ifname": "eth0", "net_ns_fd": namespace}
                    route.link("add", ifname=_name("v", address), kind="veth", peer=peer, master=bridge, state="up")
                    return address
                except NetlinkError as error:
                    if error.code != errno.EEXIST:
                        raise
            time.sleep(0.05)
    raise OSError(errno.EADDRINUSE, "every address is taken")


if __name__ == "__main__":
    verb, pool = sys.argv[1], Network(sys.argv[2])
    try:
        print(attach(pool, int(sys.argv[3])) if verb == "attach" else {"create": create, "remove": remove}[verb](pool))
    except (OSError, NetlinkError) as failure:
        sys.exit(os.strerror(failure.code) if isinstance(failure, NetlinkError) else failure.strerror)
