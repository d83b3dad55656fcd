"""A trial's transcript, as the blocks of text that the page shows. The file and its path are both hostile."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rig.eval.models.record import clip
from rig.eval.models.wire import Json, as_object, objects

MAX_FILE = 16_000_000
_MAX_BLOCKS, _MAX_TEXT, _MIN_TEXT = 80, 6000, 120


class Block(NamedTuple):
    kind: str  # prompt, said, call, result, failure, output or gap
    heading: str
    text: str
    note: str = ""


def read(folder: Path, name: str) -> list[Block]:
    """`folder` is resolved."""
    try:
        return list(_blocks(load_transcript(folder, name)))
    except (OSError, ValueError, RuntimeError) as error:  # a link loop and deep nesting are both RuntimeErrors
        return [gap(f"The transcript is not shown: {error.strerror if isinstance(error, OSError) else error}.")]


def fit(all_blocks: Sequence[Block], budget: int) -> list[Block]:
    """The longest texts are cut until all come to about `budget` characters."""
    blocks = list(all_blocks)
    if (extra := len(blocks) - _MAX_BLOCKS) > 0:
        blocks[_MAX_BLOCKS // 2 : -_MAX_BLOCKS // 2] = [gap(f"[{extra} steps left out]")]
    limit = _MAX_TEXT
    while limit > _MIN_TEXT and sum(min(len(block.text), _share(block, limit)) for block in blocks) > budget:
        limit = limit * 3 // 4
    return [block._replace(text=clip(block.text, _share(block, limit))) for block in blocks]


def gap(reason: str) -> Block:
    return Block("gap", reason, "")


def _share(block: Block, limit: int) -> int:
    """A harness's own output is long, and mostly repeats the calls."""
    return max(limit // 4, _MIN_TEXT) if block.kind == "output" else limit


def load_transcript(folder: Path, name: str) -> Json:
    if not name:
        raise ValueError("the result names none")
    file = (folder / name).resolve()
    if not file.is_relative_to(folder):
        raise ValueError("its path leads outside the run's folder")
    if not file.is_file():
        raise ValueError("there is no such file")
    if file.stat().st_size > MAX_FILE:
        raise ValueError(f"it is over {MAX_FILE // 1_000_000} MB")
    try:
        fields = as_object(json.loads(file.read_bytes()))
    except ValueError:
        raise ValueError("it is not JSON") from None
    if "calls" not in fields:
        raise ValueError("the file is not a transcript")
    return fields


def _blocks(fields: Json) -> Iterator[Block]:
    yield Block("prompt", "The task that it was given", _text(fields.get("prompt")))
    calls = enumerate(objects(fields["calls"]), 1)
    for exchange in objects(fields.get("exchanges")):
        reply = as_object(exchange.get("reply"))
        if said := _text(reply.get("text")):
            yield Block("said", "The model said", said)
        # `calls` has the replies' calls in the same order, with their results.
        for _, (number, call) in zip(objects(reply.get("calls")), calls, strict=False):
            yield from _call(number, call)
        if failure := _text(exchange.get("failure")):
            yield Block("failure", "Model request failed", failure)
    for number, call in calls:
        yield from _call(number, call)
    for stream, heading in (("stdout", "The harness's own output"), ("stderr", "The harness's messages (stderr)")):
        if output := _text(fields.get(stream)):
            yield Block("output", heading, output)
    code = fields.get("exit_code")
    yield gap("The harness gave no exit code." if code is None else f"The harness ended with exit code {_text(code)}.")


def _call(number: int, call: Json) -> Iterator[Block]:
    arguments = call.get("arguments")
    lines = [f"{key}: {_text(value)}" for key, value in as_object(arguments).items()]
    heading = f"Call {number}: {_text(call.get('name'))}"
    note = _text(call.get("note"))
    yield Block("call", heading, "\n".join(lines) or _text(arguments), note)
    yield Block("result", f"Result of call {number}", _text(call.get("result")) or "(nothing)", note)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value.rstrip("\n") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
