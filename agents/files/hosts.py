"""The hosts whose URLs may be read, as `allow_hosts` names them."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jitney.errors import ToolError, UsageError

if TYPE_CHECKING:
    from httpx2 import URL

_ENTRY = re.compile(r"(?:\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[\da-fA-F:.]+\])(?::\d{1,5})?")
_BARE_IPV6 = re.compile(r"[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def check_hosts(hosts: Sequence[str]) -> None:
    """Raise UsageError for an entry that could match no host."""
    for host in hosts:
        if not (isinstance(host, str) and (_ENTRY.fullmatch(host) or _BARE_IPV6.fullmatch(host))):
            raise UsageError(
                f"{host!r:.80} is not a host. allow_hosts takes names with no scheme or path, such "
                "as 'docs.python.org', 'localhost:8000', '*.python.org', or '*' for public hosts."
            )


async def allowed_addresses(url: "URL", hosts: Sequence[str]) -> list[str]:
    """The only addresses at which `url` may be asked for, or none if its name is enough.

    A host that only `*` allows must be public. Raises ToolError for a URL that is not allowed.
    """
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ToolError("Only http and https URLs with a host and no password can be read.")
    port = url.port or (443 if url.scheme == "https" else 80)
    host = f"[{url.host}]" if ":" in url.host else url.host
    allowed = {entry.lower().removesuffix(f":{port}").removesuffix(".") for entry in hosts}
    is_bare_ipv6 = ":" in url.host and url.host in map(str.lower, hosts)
    allowed = {entry for entry in allowed if not _BARE_IPV6.fullmatch(entry)}
    if is_bare_ipv6 or allowed & (_patterns(host) | _patterns(url.raw_host.decode())):
        return []
    advice = f"The user can pass --allow-host {host}."
    if "*" not in allowed:
        raise ToolError(f"The host {host} is not allowed. {advice}")
    addresses = await _resolve(url.raw_host.decode(), port)
    if not all(map(is_public, addresses)):
        raise ToolError(f"The host {host} is not public, and * allows only public hosts. {advice}")
    return addresses


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        # These forms lead to the IPv4 address that they hold.
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def _patterns(host: str) -> set[str]:
    """The entries that name `host`: itself, and `*.` before each domain above it."""
    labels = host.removesuffix(".").split(".")
    is_name = not labels[-1].isdigit()
    domains = (".".join(labels[at:]) for at in range(1, len(labels)) if is_name)
    return {".".join(labels), *(f"*.{domain}" for domain in domains)}


async def _resolve(host: str, port: int) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ToolError(f"The host {host} cannot be found: {error.strerror}.") from error
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
