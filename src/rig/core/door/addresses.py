"""Which hosts are well formed, and which addresses are public. No I/O; anything odd is a ValueError."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# The names under which rules speak of a model provider's own tools and connectors. None of them ever resolves.
TOOLS, CONNECTORS = ".tool.invalid", ".connector.invalid"
SEARCH = "search" + TOOLS
# A connection to this name ends at rig itself, and asks for work with the repository's remotes.
REMOTES = "remotes.rig.invalid"
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]*:[^\]]*)\]|(?P<host>[^:]*))(?::(?P<port>[0-9]{1,5}))?")
_URL = re.compile(r"http://(?P<authority>[^/?]*)(?P<path>[^#]*)", re.IGNORECASE)
_UNICAST_V6 = ip_network("2000::/3")  # Leaves out the mapped, compatible and NAT64 forms of IPv4.
# Special ranges on which Python versions disagree, among them Teredo and 6to4, which embed IPv4.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")]


def normal_host(host: str) -> str:
    """The one spelling of a host that the policy judges and the resolver is given."""
    if not host.isascii() or "%" in host:
        raise ValueError("not a plain host")
    if ":" in host:
        address = IPv6Address(host)
        return str(address.ipv4_mapped or address)
    host = host.lower().removesuffix(".")
    labels = host.split(".")
    if _NUMBER.fullmatch(labels[-1]):  # A resolver would read 127.1 or 0x7f000001 as an address.
        return str(IPv4Address(host))
    if len(host) > 253 or not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError("not a host name")
    return host


def split_authority(authority: str, default_port: int = 0) -> tuple[str, int]:
    """Normal host and port of `host:port`. The port is required unless there is a default."""
    match = _AUTHORITY.fullmatch(authority)
    if not match:
        raise ValueError("not host:port")
    port = int(match["port"] or default_port)
    if not 0 < port < 65536:
        raise ValueError("not host:port")
    return normal_host(match["ipv6"] or match["host"]), port


def split_url(url: str) -> tuple[str, int, str]:
    """Normal host, port, and path with query of an absolute http URL."""
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError("not an http URL")
    host, port = split_authority(match["authority"], 80)
    return host, port, "/" + match["path"].removeprefix("/")


def allow_command(place: str) -> str:
    """For a normal host, with or without its port."""
    return "rig allow search" if place.removesuffix(":443") == SEARCH else f"rig allow host {place}"


def host_header(host: str, port: int) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port == 80 else f"{name}:{port}"


def is_public(text: str) -> bool:
    """Whether an IP address is global unicast."""
    address = ip_address(text)
    if address.version == 6 and address not in _UNICAST_V6:
        return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _SPECIAL)
