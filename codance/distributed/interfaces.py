"""Which network interface joins the nodes.

Left to itself, gloo listens at the address of the host's own name, which on rented machines is often a loopback one.
"""

import ipaddress
import os
import socket

import psutil
import torch.distributed as dist


def choose_interface(store: dist.Store, rank: int, world_size: int) -> None:
    """Set GLOO_SOCKET_IFNAME to the interface that leads to the first node, unless the user has set it.

    The first node may know itself only by a loopback address, so every rank publishes in `store` what MASTER_ADDR
    resolves to for it. If all of those are loopback addresses, the job is on one node, and nothing is set.
    """
    *_, socket_address = socket.getaddrinfo(os.environ["MASTER_ADDR"], None)[0]
    store.set(f"first-node/{rank}", str(socket_address[0]))
    published = store.multi_get([f"first-node/{other}" for other in range(world_size)])
    resolved = (ipaddress.ip_address(text.decode()) for text in published)
    first_node = next((address for address in resolved if not address.is_loopback), None)
    if first_node is None:
        return

    family = socket.AF_INET if first_node.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((str(first_node), int(os.environ["MASTER_PORT"])))  # looks up the route, and sends nothing
        own_address = route.getsockname()[0]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == own_address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
