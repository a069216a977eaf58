"""Sockets that reach only the public internet."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

type Address = IPv4Address | IPv6Address
type Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_AZURE_HOST = IPv4Address("168.63.129.16")


class PrivateAddress(OSError):
    """An OSError, so that the client goes on to a name's other addresses."""

    def __init__(self) -> None:
        super().__init__("private address")


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and address != _AZURE_HOST
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    tunnelled = address.sixtofour or address.teredo
    return address in _GLOBAL_UNICAST and address.is_global and not tunnelled


def public_socket(allowed: Sequence[Network], info: tuple[Any, ...]) -> socket.socket:
    """Judges the very address to be connected to, so no name or redirect can get around it."""
    family, kind, protocol, _, target = info
    address = ip_address(target[0])
    permitted = any(address in network for network in allowed)
    if not permitted and (not is_public(address) or _is_this_machine(family, target)):
        raise PrivateAddress
    return socket.socket(family, kind, protocol)


def _is_this_machine(family: int, target: tuple[Any, ...]) -> bool:
    """Its own public address is behind its firewall. Connecting a datagram socket sends nothing."""
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(target)
        return bool(probe.getsockname()[0] == target[0])
    return False
