"""The entries of `allowed_hosts`, and which connections they allow."""

import ipaddress
import re
from dataclasses import dataclass

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line

_WEB_PORTS = (80, 443)
_ENTRY = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+$|0x[0-9a-f]*$)[a-z0-9_-]{1,63}")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A NAT64 gateway passes these on to the IPv4 address in their last four bytes.
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class AllowedHosts:
    """Hosts in their normal form, each with one port. `*.name` stands for all names below it."""

    entries: frozenset[tuple[str, int]]

    @classmethod
    def parse(cls, entries: tuple[str, ...]) -> "AllowedHosts":
        return cls(frozenset(pair for entry in entries for pair in _parse(entry)))

    @property
    def machine_ports(self) -> list[int]:
        return sorted(port for host, port in self.entries if host == "localhost")

    def allows(self, host: str, port: int) -> bool:
        """`host` is in its normal form."""
        labels = [] if _address(host) else host.split(".")
        patterns = (".".join(["*", *labels[start:]]) for start in range(1, len(labels)))
        return any((name, port) in self.entries for name in (host, *patterns))

    def allows_address(self, address: str, port: int) -> bool:
        """Whether an allowed name may lead there. An address that is not public needs its own entry."""
        found = _address(address)
        if found is None:
            return False
        if found in _NAT64:
            found = ipaddress.IPv4Address(found.packed[-4:])
        return (found.is_global and not found.is_multicast) or self.allows(normal_host(address) or "", port)


def normal_host(host: str) -> str | None:
    """One spelling for each name or address, or None if it is neither."""
    if address := _address(host):
        name = str(address)
    else:
        try:
            name = host.removesuffix(".").encode("idna").decode().lower()
        except UnicodeError:
            return None
        if not _NAME.fullmatch(name):
            return None
    return "localhost" if name in _LOOPBACK else name


def split_host(text: str) -> tuple[str, int | None] | None:
    """The host and port of `name`, `name:443` or `[::1]:443`."""
    match = _ENTRY.fullmatch(text)
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        return None
    return match["bracketed"] or match["host"], int(match["port"]) if match["port"] else None


def entry_for(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _parse(entry: str) -> list[tuple[str, int]]:
    shown = repr(one_line(entry, 100))
    written, port = split_host(entry.strip()) or ("", None)
    pattern = "*." if written.startswith("*.") else ""
    host = normal_host(written.removeprefix(pattern))
    if host is None or (pattern and _address(written.removeprefix(pattern))):
        raise Refusal(
            f"{shown} in allowed_hosts is not a host. Give a name or an address, with no scheme or path, "
            'such as "pypi.org", "*.github.com", "example.com:8443" or "localhost:5432".'
        )
    if host == "localhost" and not pattern and port is None:
        raise Refusal(f'{shown} in allowed_hosts needs a port, such as "localhost:5432".')
    return [(pattern + host, each) for each in ((port,) if port else _WEB_PORTS)]
