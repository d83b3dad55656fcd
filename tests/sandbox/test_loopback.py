import socket

from rig.core.door.loopback import Address, _match


def test_a_port_that_is_given_up_stops_listening_while_another_thread_polls_it():
    """Else rig would mirror its own published port, and a server that restarts would find that taken."""
    address, listeners = Address("127.0.0.1", 0), {}
    _match(listeners, {address}, socket.socket)
    with listeners[address].dup() as polled:  # A poll keeps the socket open, as a second descriptor does.
        assert polled.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        _match(listeners, set(), socket.socket)
        assert not polled.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
