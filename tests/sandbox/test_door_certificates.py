"""The door shows a client a certificate that it can check against the authorities which the sandbox was given."""

import contextlib
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.core.door import authorities
from rig.core.door.logins import Route
from rig.core.door.models import ModelDoor

NAMES = ["chat.localhost", "embed.localhost"]


@pytest.mark.parametrize("name", [*NAMES, "localhost", "127.0.0.1"])
def test_each_name_of_a_local_port_has_its_certificate(name):
    door = ModelDoor([Route(f"https://{each}:8443") for each in NAMES], {}, lambda route: {})
    context = ssl.create_default_context(cadata="".join(authorities.for_host(each)[0] for each in NAMES))
    client, server = socket.socketpair()
    with server, ThreadPoolExecutor() as pool, client:
        pool.submit(door.serve, server, ("127.0.0.1", 8443), None)
        context.wrap_socket(client, server_hostname=name).close()


def test_a_host_that_is_asked_for_twice_at_once_has_one_authority(monkeypatch):
    make, both = authorities.throwaway, threading.Barrier(2)

    def slowly(hosts):
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait(0.5)
        return make(hosts)

    monkeypatch.setattr(authorities, "throwaway", slowly)
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(authorities.for_host, ["twice.example.org"] * 2)
    assert one == other
