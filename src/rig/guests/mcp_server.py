"""Serves a gate's tools over MCP on stdio.

The server never sends the client a request, and takes nothing from it but a tool's name and arguments, and its own
name for the journal. So nothing that a client says can stand for a person's yes.
"""

import asyncio
import itertools
import os
import signal
import threading
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TextIO

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from rig.api import Gate
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Result
from rig.guests.mcp_calls import SIGNALS, CallQueue
from rig.guests.mcp_tools import Offer
from rig.journal import Journal

# A client may put off its time-out for as long as it hears of progress.
_PROGRESS_SECONDS = 2
# How long the last answers get to reach a client that has closed its side.
_FLUSH_SECONDS = 2


class ClientPipes(NamedTuple):
    requests: TextIO
    answers: TextIO


def folder_to_serve(workspace: str | None) -> Path:
    """A client starts rig with no shell, so nothing else expands `~`."""
    advice = "Name the project's folder in the client's settings, as in: rig mcp --workspace /path/to/project"
    if workspace is not None and not os.path.isdir(os.path.expanduser(workspace)):
        raise UsageError(f"--workspace {workspace!r} is not a folder. {advice}")
    folder = Path(os.path.expanduser(workspace or ".")).resolve()
    try:
        Repository(folder)
    except UsageError:
        raise UsageError(f"{folder} is too wide to be a workspace. {advice}") from None
    return folder


def take_standard_streams() -> ClientPipes:
    """From now on, whatever reads stdin finds it empty, and whatever writes to stdout reaches stderr.

    The SDK can do this too, but only while it serves. The gate starts before that, and ends after it.
    """
    # A stream that the client left closed is filled, or one of rig's own files would get its number.
    while (nothing := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    pipes = ClientPipes(
        os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace"),
        os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n"),
    )
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    os.close(nothing)
    return pipes


def serve(gate: Gate, pipes: ClientPipes, *, bypass: bool) -> int:
    """Returns 0 once the client has gone, or the number of a signal that came first. Call it in the main thread."""
    offer, calls = Offer(gate, bypass=bypass), CallQueue()
    connection = _ClientConnection(offer, calls, pipes, gate.journal)
    calls.take_signals()
    # A daemon, because nothing can wake it from reading a pipe that stays open.
    thread = threading.Thread(target=connection.run, daemon=True)
    thread.start()
    calls.work(offer.perform)
    if not calls.ended_by:
        thread.join(_FLUSH_SECONDS)
    return calls.ended_by


class _ClientConnection:
    """It has a thread of its own, so a ping or a cancellation is heard during a call."""

    def __init__(self, offer: Offer, calls: CallQueue, pipes: ClientPipes, journal: Journal) -> None:
        self._offer, self._calls, self._pipes, self._journal = offer, calls, pipes, journal
        self._server = Server(
            "rig",
            version=version("rig-harness"),
            instructions=offer.instructions(),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # One that came to this thread would not wake the main one.
        try:
            asyncio.run(self._serve())
        except* ConnectionError:
            pass  # The client has gone without closing its side first.
        finally:
            self._calls.end()

    async def _serve(self) -> None:
        requests, answers = anyio.wrap_file(self._pipes.requests), anyio.wrap_file(self._pipes.answers)
        async with stdio_server(requests, answers) as (incoming, outgoing):
            try:
                await self._server.run(incoming, outgoing, self._server.create_initialization_options())
            finally:
                self._calls.end()  # Leaving the block waits for both pipes, and one of them may be stuck.

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._offer.tools.values()))

    async def _call_tool(
        self, context: ServerRequestContext[object], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in self._offer.tools:
            known = ", ".join(self._offer.tools)
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {one_line(params.name, 60)!r}. Use {known}.")
        if client := context.session.client_params:
            self._journal.agent = f"rig mcp for {client.client_info.name}"
        call = Call(params.name, params.arguments or {}, one_line(str(context.request_id), 60))
        try:
            result = await self._result_of(call, context)
        except (RigError, OSError) as error:  # As when the journal cannot be written.
            result = Result(f"Error: {error}", 1)
        return self._offer.answer(call, result)

    async def _result_of(self, call: Call, context: ServerRequestContext[object]) -> Result:
        future = self._calls.submit(call)
        try:
            outcome = asyncio.wrap_future(future)
            for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
                await asyncio.wait([outcome], timeout=_PROGRESS_SECONDS)
                if outcome.done():
                    break
                await context.session.report_progress(seconds)
            return outcome.result()
        finally:
            future.cancel()  # The SDK cancels this task when the client cancels the request, or goes.
