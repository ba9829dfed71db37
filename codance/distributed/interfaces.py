"""Which network interface joins the nodes.

Left to itself, gloo listens at the address of the host's own name, which on rented machines is often a loopback one.
"""

import ipaddress
import os
import socket

import psutil
import torch.distributed as dist


def choose_interface(store: dist.Store, rank: int, count: int) -> None:
    """The one that leads to the first node, whose true address may be known only to the others."""
    store.set(f"first-node/{rank}", str(socket.getaddrinfo(os.environ["MASTER_ADDR"], None)[0][4][0]))
    seen = (ipaddress.ip_address(each.decode()) for each in store.multi_get([f"first-node/{n}" for n in range(count)]))
    first = next((address for address in seen if not address.is_loopback), None)
    if first is None:
        return
    with socket.socket(socket.AF_INET if first.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as route:
        route.connect((str(first), int(os.environ["MASTER_PORT"])))  # looks up the route, and sends nothing
        own = route.getsockname()[0]
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
