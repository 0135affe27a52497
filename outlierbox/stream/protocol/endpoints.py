"""The addresses of the box's five sockets. Clients parse the same text and take the other side."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

from ..._utils.errors import InvalidParameterError

DEFAULT_PORT = 5560
LOOPBACK = "127.0.0.1"
MAX_TCP_PORT = 65535
# In port order. The value is the modifier that makes the socket publish-subscribe.
SOCKET_ROLES = {
    "features_in": "sub",
    "stimulations_in": "sub",
    "features_out": "pub",
    "stimulations_out": "pub",
    "control": None,
}

_ENDPOINT_PATTERN = re.compile(
    r"(?P<modifiers>(?:\w+\+)*)(?:tcp://(?P<host>.+):(?P<port>\d{1,5})|(?P<ipc>ipc://.+))"
)


@dataclass(frozen=True)
class Endpoint:
    """A ZeroMQ address, and how the box uses it.

    Attributes
    ----------
    address
        `tcp://HOST:PORT` or `ipc://PATH`.
    is_local
        Whether the address is reachable from this machine only.
    box_connects
        Whether the box connects and the client binds, and not the reverse.
    is_pub_sub
        Whether the box uses SUB or PUB, and not PULL or PUSH.
    """

    address: str
    is_local: bool
    box_connects: bool = False
    is_pub_sub: bool = False

    @classmethod
    def parse(cls, role: str, text: str | None, host: str, port: int) -> Self:
        """Parse `text`, such as `sub+connect+tcp://127.0.0.1:6000`, for a key of `SOCKET_ROLES`.

        If `text` is None, the endpoint is on `host`, at the role's offset from `port`.
        """
        if text is None:
            text = _format_default_address(role, host, port)
        allowed_modifiers = [modifier for modifier in ("connect", SOCKET_ROLES[role]) if modifier]
        match = _ENDPOINT_PATTERN.fullmatch(text)
        modifiers = set(match["modifiers"].lower().split("+")[:-1]) if match else set()
        if (
            match is None
            or not modifiers.issubset(allowed_modifiers)
            or not (match["ipc"] or 0 < int(match["port"]) <= MAX_TCP_PORT)
        ):
            prefixes = " or ".join(f"{modifier}+" for modifier in allowed_modifiers)
            raise InvalidParameterError(
                role,
                f"must be an endpoint, tcp://HOST:PORT or ipc://PATH, "
                f"optionally after {prefixes}, got {text!r}",
            )
        if match["ipc"]:
            address = match["ipc"]
            is_local = True
        else:
            tcp_host = LOOPBACK if match["host"] == "localhost" else match["host"]
            address = f"tcp://{tcp_host}:{match['port']}"
            is_local = _is_loopback(tcp_host)
        return cls(address, is_local, "connect" in modifiers, SOCKET_ROLES[role] in modifiers)


def _format_default_address(role: str, host: str, port: int) -> str:
    max_first_port = MAX_TCP_PORT - len(SOCKET_ROLES) + 1
    if not 0 < port <= max_first_port:
        raise InvalidParameterError(
            "port", f"is the first of five ports and must be from 1 to {max_first_port}, got {port}"
        )
    if ":" in host and "[" not in host:  # IPv6
        host = f"[{host}]"
    return f"tcp://{host}:{port + list(SOCKET_ROLES).index(role)}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
