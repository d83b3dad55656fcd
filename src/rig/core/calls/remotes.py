"""Gets a yes or a no for what one command asks of the repository's remotes."""

import select
import socket
from collections.abc import Callable
from functools import partial

from rig.core.basics.errors import RigError
from rig.core.basics.types import Verdict, strictest
from rig.core.calls.hosts import MAX_ASKED, Hosts, wait_for_watcher
from rig.core.door.connections import InTurn
from rig.core.workspace import Workspace


class Remotes:
    """`mask` gives what hides the secrets that are known now. `explain` words a refusal for the command's output."""

    def __init__(
        self,
        workspace: Workspace,
        hosts: Hosts,
        mask: Callable[[], Callable[[str], str]],
        explain: Callable[[list[Verdict]], str],
    ) -> None:
        self._workspace, self._hosts, self._mask, self._explain = workspace, hosts, mask, explain
        # A person's answers. A yes to reading lasts for the command, and no other yes does.
        self._may_read: set[Verdict] = set()
        self._declined: list[list[Verdict]] = []

    def serve(self, in_turn: InTurn, connection: socket.socket) -> None:
        from rig.core.remote.service import serve  # Late, because most commands use no remote.

        hide = self._mask()
        serve(self._workspace, lambda text: hide(text) != text, partial(self._approve, in_turn, connection), connection)

    def _approve(self, in_turn: InTurn, connection: socket.socket, verdicts: list[Verdict], is_final: bool) -> None:
        if self._may_read.issuperset(verdicts):
            return
        approvals, worst, facts = self._hosts.approvals, strictest(verdicts), {}
        if verdicts in self._declined or len(self._declined) >= MAX_ASKED:
            approvals = approvals.unattended()
        elif approvals.lacks_a_person(worst):
            line = approvals.put_to_watcher(*verdicts, beyond_undo=is_final)
            if answer := wait_for_watcher(line, connection, select.POLLHUP):
                approvals, facts = approvals.with_answer(answer), {"through": "rig watch"}

        def ask() -> bool:
            asked = verdicts if worst.decision == "allow" or is_final else [worst]
            approval = approvals.ask("remote", asked, diff=None, beyond_undo=is_final, unapprovable=False, **facts)
            if approval.is_new_yes and not is_final:
                self._may_read.update(verdicts)
            elif approval.by == "person" and not approval.allowed:
                self._declined.append(verdicts)
            self._hosts.has_published |= approval.allowed and is_final
            if not approval.allowed:
                self._hosts.report(each for each in verdicts if each.decision != "allow")
            return approval.allowed

        if not in_turn(ask):
            raise RigError(self._explain([each for each in verdicts if each.decision != "allow"]))
