"""Runs another agent as one long command. It is stopped when a secret can no longer be kept from it."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.core.calls.commands import CommandRunner, Ran
from rig.core.calls.hosts import Hosts
from rig.core.door.connections import Access, Undecided
from rig.core.door.loopback import Address
from rig.core.door.port_claims import is_this_machine
from rig.core.policy.calls import require_model_host
from rig.core.policy.rules import Policy
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.process import Process, Streams
from rig.core.sandbox.view import Mount


class GuestRun(Struct, frozen=True):
    argv: list[str]
    variables: dict[str, str]
    home: list[Mount]
    installation: list[Path]
    # It lasts until the agent's last process has gone, and takes `Process.request`.
    attending: Callable[[Callable[[bytes], None]], contextlib.AbstractContextManager[None]]
    # It is called again and again. It should return soon, and at once if its descriptor can be read.
    meanwhile: Callable[[int], object]
    # Files of rig's own that it finds among the system's.
    added: tuple[Mount, ...] = ()


def run_guest(
    runner: CommandRunner, policy: Policy, guest: GuestRun, hosts: Hosts, streams: Streams, view: LiveView
) -> Ran:
    """When the agent ends, so does all that it left running."""
    sandbox = runner.require_sandbox()
    sandbox.private.start_afresh_above(sandbox.trees)
    runner.machine.show_what_is_allowed(guest.home, guest.installation)
    runner.hide_new_secrets()

    def admit(host: str, port: int) -> Access | Undecided:
        with contextlib.suppress(RigError, OSError):  # What was allowed before then still holds, and no more.
            policy.catch_up()
            runner.machine.trust_doors()
        return hosts.admit(host, port)

    if streams.models:
        for route in streams.models.routes():
            require_model_host(policy, route.url, streams.models.variables)
        local = [route.port for route in streams.models.routes() if is_this_machine(route.host)]
        sandbox.loopback.endpoints = {Address("127.0.0.1", port) for port in local}
    sandbox.loopback.refresh(publish=False)
    mounts = [*view.trees, *guest.added]
    process = runner.launch(guest.argv, mounts, replace(streams, admit=admit, is_guest=True), guest.variables)
    process.publishes = True
    with guest.attending(process.request), contextlib.closing(process), _attended(process) as ended:
        while not select.select([ended], [], [], 0)[0]:
            runner.keep_up()
            with contextlib.suppress(RigError, OSError):
                runner.machine.trust_doors()
                runner.machine.show_newly_readable([process])
            guest.meanwhile(ended)
    return Ran(runner.machine.exit_of(process), hosts.newly_refused(process.connections.blocked))


@contextlib.contextmanager
def _attended(process: Process) -> Iterator[int]:
    """Attends a process in a thread of its own. Gives a descriptor that can be read once its shell has ended."""
    ended, errors = os.eventfd(0), list[Exception]()

    def attend() -> None:
        try:
            process.attend(until=lambda: process.view is not None)
        except Exception as error:
            errors.append(error)
        os.eventfd_write(ended, 1)

    thread = threading.Thread(target=attend, daemon=True)
    thread.start()
    try:
        yield ended
    except BaseException:
        process.request(b"stop")
        raise
    finally:
        thread.join()
        os.close(ended)
    if errors:
        raise errors[0]
