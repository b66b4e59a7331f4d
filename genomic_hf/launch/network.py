"""Which network interface ranks on several nodes talk through."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from ipaddress import ip_address

import psutil


def choose_gloo_interface() -> None:
    """Gloo listens on the host name's address, which on many clusters is loopback."""
    world, here = os.environ.get("WORLD_SIZE", "1"), os.environ.get("LOCAL_WORLD_SIZE")
    master = os.environ.get("MASTER_ADDR")
    if "GLOO_SOCKET_IFNAME" in os.environ or world in ("1", here) or not master:
        return
    if not _is_loopback(socket.gethostname()) or master in ("localhost", "127.0.0.1"):
        return
    addresses = {
        address.address: name
        for name, its_addresses in psutil.net_if_addrs().items()
        for address in its_addresses
        if address.family == socket.AF_INET and not ip_address(address.address).is_loopback
    }
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((master, 9))  # This sends nothing: it only picks the route.
        # The master itself may know its own name only as loopback.
        name = addresses.get(probe.getsockname()[0]) or next(iter(addresses.values()), None)
        if name:
            os.environ["GLOO_SOCKET_IFNAME"] = name


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(socket.gethostbyname(host)).is_loopback
    except OSError:  # Gloo falls back to loopback then.
        return True
