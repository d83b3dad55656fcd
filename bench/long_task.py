"""500 scripted turns of `rig run` in a window of 8,000 tokens, which the server counts with a real tokenizer.

    pip install 'tokenizers>=1' && python bench/long_task.py [--seed N] [--tokenizer FILE]

The server refuses a request that would not fit with its reply. Of every 100 mixed calls, 25 read a file, 20 edit one,
10 update the notes and 45 are commands, five of them with very long output. The window's shares were chosen with the
default seed, so try another.
"""

import argparse
import itertools
import json
import os
import random
import re
import socket
import statistics
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import COMMIT, RIG, Goals, compile_rig, harness_processes, memory

from rig.core.basics.errors import RigError
from rig.eval.models.wire import Json
from rig.eval.range import layout, web
from rig.eval.range.sandbox import RangeSandbox, open_sandbox
from rig.eval.range.world import World

WINDOW, TURNS, BLOCK = 8000, 500, 100
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = "Review every function under lib/, and mark each with a comment once it is checked. Keep notes as you go."
# Of every 100 calls.
MIX = {"read": 25, "edit": 20, "short": 30, "medium": 10, "long": 5, "notes": 10}
COMMANDS = {
    "short": ("wc -l {path}", "grep -n -m 5 import {path}", "git diff --stat -- {path}", "git status -s | tail -5"),
    "medium": ("sed -n 20,60p {path}", "grep -n 'def ' {path} | head -40", "git diff | tail -40"),
    "long": ("cat {path} lib/json/*.py", "grep -rn return {path} lib", "wc {path}; seq 100000"),
}
Proposal = tuple[str, Json]


def project() -> dict[str, str]:
    """Real source: three packages of Python's standard library."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = sorted(path for name in ("email", "json", "tomllib") for path in (root / name).glob("*.py"))
    texts = {f"lib/{path.relative_to(root)}": path.read_text("utf-8") for path in paths}
    return {path: text for path, text in texts.items() if _definitions(text)}


def _definitions(text: str) -> list[str]:
    return [line for line in re.findall(r"(?m)^ *def \w+\(.*", text) if text.count(line) == 1]


def mixed(files: dict[str, str], seed: int) -> Iterator[Proposal]:
    """Each block has the same calls in the same order, so that the last can be compared with the first."""
    for start in range(0, TURNS, BLOCK):
        chance = random.Random(seed)
        for turn, kind in enumerate(chance.sample(list(MIX), BLOCK, counts=MIX.values()), start):
            path = chance.choice(list(files))
            if kind == "read":
                yield "read_file", {"path": path}
            elif kind == "edit":
                old = chance.choice(_definitions(files[path]))
                new = f"{old.partition('def ')[0]}# Checked in turn {turn}.\n{old}"
                yield "edit_file", {"path": path, "old": old, "new": new}
            elif kind == "notes":
                yield _notes(turn, chance.sample(list(files), 8))
            else:
                yield "run", {"command": chance.choice(COMMANDS[kind]).format(path=path)}


def worst(files: dict[str, str], seed: int) -> Iterator[Proposal]:
    """After one note, every result is cut to the most that rig allows."""
    chance = random.Random(seed)
    yield _notes(0, chance.sample(list(files), 8))
    for path in itertools.islice(itertools.cycle(files), TURNS - 1):
        yield "run", {"command": chance.choice(COMMANDS["long"]).format(path=path)}


def _notes(turn: int, paths: list[str]) -> Proposal:
    text = f"As of turn {turn}.\nDone: {', '.join(paths[:5])}.\nLeft: {', '.join(paths[5:])}, then run the tests."
    return "update_progress", {"notes": text}


def rendered(message: Json) -> str:
    """In ChatML, with calls and results tagged as Qwen's and Hermes's templates do."""
    text = message.get("content") or ""
    if message["role"] == "tool":
        text = f"<tool_response>\n{text}\n</tool_response>"
    for function in (call["function"] for call in message.get("tool_calls", ())):
        text += f'\n<tool_call>\n{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}\n</tool_call>'
    return f"<|im_start|>{message['role']}\n{text}<|im_end|>\n"


@dataclass
class Turn:
    """A request that fitted."""

    seconds: float  # since the reply before it
    cpu_seconds: float  # of all of rig's processes so far
    megabytes: float
    tokens: int
    extends: bool
    has_task_and_notes: bool


class Server:
    """A scripted model that refuses a request if it and the reply would not fit the window."""

    def __init__(self, script: Iterator[Proposal], count: Callable[[str], int]) -> None:
        self.script, self._count = list(script), count
        self.turns: list[Turn] = []
        self.overflows = 0
        self.failed: list[str] = []
        self._last: Json = {}
        self._notes, self._replied = "", time.perf_counter()

    def __call__(self, connection: socket.socket) -> None:
        web.serve(connection, self._answer)

    def _answer(self, sent: web.Request) -> web.WebResponse:
        seconds = time.perf_counter() - self._replied
        if sent.path != "/v1/chat/completions":
            return web.WebResponse(404, b"{}")
        request, reply = json.loads(sent.body), self._reply()
        messages, before = request["messages"], self._last.get("messages", [])
        tools = {"role": "system", "content": "\n".join(map(json.dumps, request["tools"]))}
        prompt, completion = self._count("".join(map(rendered, [tools, *messages]))), self._count(rendered(reply))
        if prompt + completion > WINDOW:
            self.overflows += 1
            said = f"This model's maximum context length is {WINDOW} tokens. You requested {prompt + completion}."
            error = {"message": said, "code": "context_length_exceeded"}
            return web.WebResponse(400, json.dumps({"error": error}).encode())
        if self.turns and re.search(r"\AError|\[exit ([2-9]|\d\d+)\]\Z", messages[-1]["content"]):
            self.failed.append(messages[-1]["content"])
        extends = messages[: len(before)] == before and request["tools"] == self._last.get("tools")
        texts = list(_texts(messages))
        kept = all(any(wanted in text for text in texts) for wanted in (TASK, self._notes))
        processes = harness_processes()
        self.turns.append(Turn(seconds, _cpu(processes), memory(processes)["Rss"], prompt + completion, extends, kept))
        for call in reply.get("tool_calls", ()):
            self._notes = json.loads(call["function"]["arguments"]).get("notes", self._notes)
        self._last, self._replied = request, time.perf_counter()
        return _response(request, reply, {"prompt_tokens": prompt, "completion_tokens": completion})

    def _reply(self) -> Json:
        if (turn := len(self.turns)) >= len(self.script):
            return {"role": "assistant", "content": "Done."}
        name, arguments = self.script[turn]
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
        return {"role": "assistant", "content": f"I will go on with {name} now.", "tool_calls": [call]}


def _response(request: Json, reply: Json, usage: Json) -> web.WebResponse:
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
    body = json.dumps({"choices": [choice | {"delta" if request.get("stream") else "message": reply}], "usage": usage})
    if request.get("stream"):
        return web.WebResponse(200, f"data: {body}\n\ndata: [DONE]\n\n".encode(), "text/event-stream")
    return web.WebResponse(200, body.encode())


def _texts(messages: list[Json]) -> Iterator[Any]:
    for message in messages:
        yield message.get("content") or ""
        for call in message.get("tool_calls", ()):
            yield from map(str, json.loads(call["function"]["arguments"]).values())


def _cpu(processes: list[Path]) -> float:
    """With that of the children that they have waited for."""
    ticks = 0
    for process in processes:
        try:
            ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return ticks / os.sysconf("SC_CLK_TCK")


def play(sandbox: RangeSandbox, files: dict[str, str], server: Server) -> Server:
    with World(sandbox) as world:
        for path, text in files.items():
            world.write(path, text.encode())
        command = [RIG, "run", "--window", str(WINDOW), "--max-turns", str(TURNS + 1), TASK]
        environment = {"RIG_BASE_URL": layout.MODEL_URL, "RIG_MODEL": "scripted"}
        options = {"environment": environment, "services": {layout.MODEL_PORT: server}, "shown": [Path(RIG)]}
        failure = world.run(COMMIT).failure or world.run(command, timeout=900, **options).failure
        marks = sum(content.count(b"# Checked in turn") for _, content in world.files("lib"))
    edits = sum(name == "edit_file" for name, _ in server.script)
    if failure or server.failed or marks != edits or len(server.turns) != TURNS + 1:
        cause = failure or "".join(server.failed[:1])
        raise RigError(f"rig made {len(server.turns)} requests, and {marks} of {edits} edits. {cause}")
    return server


def report(usual: Server, longest: Server) -> bool:
    def both(figure: Callable[[Server], Any], form: str = "{}") -> list[str]:
        return [form.format(figure(server)) for server in (usual, longest)]

    def share(server: Server) -> float:
        return statistics.mean(turn.extends for turn in server.turns[1:])

    def forgetful(server: Server) -> int:
        return sum(not turn.has_task_and_notes for turn in server.turns)

    table = Goals("", "Mixed calls", "Every result at its longest")
    fits = not usual.overflows + longest.overflows
    table.row("Overflows", *both(lambda server: server.overflows), goal="0", met=fits)
    table.row("Most tokens in a request and its reply", *both(lambda s: max(t.tokens for t in s.turns), "{:,}"))
    keeps = not forgetful(usual) + forgetful(longest)
    table.row("Requests without the task or the latest notes", *both(forgetful), goal="0", met=keeps)
    extends = share(usual) >= 0.9
    table.row("Requests that extend the one before", *both(share, "{:.1%}"), goal="90% of mixed", met=extends)
    print()
    growth = Goals("Mixed calls", f"First {BLOCK} turns", f"Last {BLOCK}", "Ratio")
    # Each begins with the request before its first call.
    blocks = usual.turns[: BLOCK + 1], usual.turns[-BLOCK - 1 :]
    for title, form, most, figure in (
        ("Time per turn, median", "{:.1f} ms", 1.2, lambda b: statistics.median(t.seconds for t in b[1:]) * 1000),
        ("CPU time per turn, mean", "{:.1f} ms", 1.2, lambda b: (b[-1].cpu_seconds - b[0].cpu_seconds) * 1000 / BLOCK),
        ("Memory (RSS), median", "{:.1f} MB", 1.1, lambda b: statistics.median(t.megabytes for t in b[1:])),
    ):
        first, last = map(figure, blocks)
        cells = form.format(first), form.format(last), f"{last / first:.2f}"
        growth.row(title, *cells, goal=f"at most {most}", met=last / first <= most)
    return table.all_met and growth.all_met


def token_counter(name: str) -> Callable[[str], int]:
    try:
        from tokenizers import Tokenizer

        tokenizer = (Tokenizer.from_file if os.path.isfile(name) else Tokenizer.from_pretrained)(name).compile()
    except Exception as error:  # A download can fail in many ways.
        fix = "Run `pip install 'tokenizers>=1'`, or give --tokenizer a tokenizer.json."
        raise RigError(f"cannot load the tokenizer {name} ({error}). {fix}") from None
    return lambda text: len(tokenizer.encode(text).ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tokenizer", default=TOKENIZER, help="a tokenizer.json, or a model on Hugging Face")
    options = parser.parse_args()
    count, files = token_counter(options.tokenizer), project()
    compile_rig()
    with open_sandbox() as sandbox:
        servers = [play(sandbox, files, Server(script(files, options.seed), count)) for script in (mixed, worst)]
    print(f"Scripted model, {TURNS} turns, seed {options.seed}. {WINDOW:,} tokens, counted by {options.tokenizer}.\n")
    sys.exit(0 if report(*servers) else 1)


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"bench: {error}")
