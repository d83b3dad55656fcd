"""`rig mcp`: serve the tools to another agent."""

import contextlib
import os
import sys

import click

from rig.api import Gate
from rig.cli.shared.common import announce, bypass_is_on, draft_option, policy_option
from rig.cli.shared.extras import missing_extra
from rig.cli.terminal.live import tell


@click.command("mcp")
@policy_option
@draft_option
@click.option("--workspace", metavar="FOLDER", help="The project's folder, if the client starts rig somewhere else.")
def command(policy: str | None, draft: str | None, workspace: str | None) -> None:
    """Serve the tools over MCP on stdio, behind the gate.

    This protects nothing while the agent's own tools are on: it can use those instead. Turn them off, as for Claude
    Code:

    \b
      claude --tools "" --allowedTools mcp__rig --strict-mcp-config \\
        --mcp-config '{"mcpServers":{"rig":{"command":"rig","args":["mcp"]}}}'

    No answer from a client counts as a yes. What needs one is refused, and you can then land it with
    `rig review`, or allow it with `rig allow`, in a terminal.
    """
    try:
        from rig.guests import mcp_server
    except ImportError:
        raise missing_extra("mcp", "`rig mcp` needs the MCP SDK") from None
    folder = mcp_server.folder_to_serve(workspace)
    if os.isatty(0):
        tell("This is a server for an MCP client to start: see `rig mcp --help`. Ctrl-C ends it.")
    pipes, bypass = mcp_server.take_standard_streams(), bypass_is_on()
    # It has no approver even where there is a terminal, since that belongs to the client.
    with Gate(folder, policy=policy, bypass=bypass, tell=_tell_if_heard, draft=draft, agent="rig mcp") as gate:
        announce(gate)
        with gate.present("rig mcp"):
            signal_number = mcp_server.serve(gate, pipes, bypass=bypass)
    sys.exit(128 + signal_number if signal_number else 0)


def _tell_if_heard(message: str) -> None:
    """A client that was killed takes stderr with it, and the gate still has its jobs to end."""
    with contextlib.suppress(OSError):
        tell(message)
