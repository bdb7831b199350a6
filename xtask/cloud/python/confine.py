"""Keeps a service from sending anything off this host, name lookups included."""

import socket
import sys
from typing import Any


def refuse_strangers(event: str, arguments: tuple[Any, ...]) -> None:
    match event, arguments:
        case "socket.connect" | "socket.sendto", (_, (host, *_)):
            pass
        case "socket.getaddrinfo" | "socket.gethostbyname", (host, *_):
            pass
        case _:
            return
    if host != "localhost" and not str(host).startswith("127."):
        raise socket.gaierror(f"the test cloud stays on loopback, and {host} is not there")


def to_loopback() -> None:
    socket.gethostname = lambda: "localhost"
    socket.getfqdn = lambda name="": "localhost"
    sys.addaudithook(refuse_strangers)
