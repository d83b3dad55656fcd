import select
import socket
import threading
import time

from support import free_port

from rig.core.door.loopback import Address, _match


def test_a_port_that_is_given_up_stops_listening_while_another_thread_polls_it():
    """Else rig would mirror its own published port, and a server that restarts would find that taken."""
    address, listeners, poller = Address("127.0.0.1", free_port()), {}, select.poll()
    _match(listeners, {address}, socket.socket)
    poller.register(listeners[address], select.POLLIN)
    attending = threading.Thread(target=poller.poll, args=[2000])
    attending.start()
    time.sleep(0.1)
    _match(listeners, set(), socket.socket)
    with socket.socket() as client:
        assert client.connect_ex(address) != 0
    attending.join()
