import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rig.eval.models import chat, messages, record, responses
from rig.eval.models.base import Exchange
from rig.eval.models.relay import Endpoint, Relay
from rig.eval.models.scripted import Scripted
from rig.eval.models.wire import WireCall, WireReply, event_data
from rig.eval.range import layout

REPLY = WireReply("On it.", [WireCall("a", "run", {"command": "echo é\n"}), WireCall("b", "run", {})])
TOOLS = [{"name": "run"}]
PARTS = [{"type": "text", "text": "fine"}]
RESULT = {
    chat: {"messages": [{"role": "tool", "tool_call_id": "call_1", "content": PARTS}]},
    responses: {"input": [{"type": "function_call_output", "call_id": "call_1", "output": "fine"}]},
    messages: {"messages": [{"content": [{"type": "tool_result", "tool_use_id": "call_1", "content": PARTS}]}]},
}
each_wire = pytest.mark.parametrize("wire", RESULT, ids=lambda wire: wire.PATH)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@each_wire
def test_a_reply_that_broke_off_or_failed_is_no_reply(wire):
    body = wire.write_reply({"stream": True}, REPLY).body
    for bad in (body[: body.index(b"echo")], b"", b"[]", b"<html>", b'{"error": {"message": "no"}}'):
        assert wire.read_reply(bad) is None


@each_wire
@streamed_or_not
def test_side_requests_and_retries_leave_the_script_where_it_is(wire, stream):
    model = Scripted([("run", {"command": "a"}), ("run", {"command": "b"})])

    def commands(**request):
        reply = wire.read_reply(model.answer(Exchange({"stream": stream, **request}, wire)).body)
        return [call.arguments["command"] for call in reply.calls]

    assert commands(**RESULT[wire]) == commands(tools=TOOLS, tool_choice={"type": "tool"}, **RESULT[wire]) == []
    assert commands(tools=TOOLS) == commands(tools=TOOLS) == ["a"]
    assert commands(tools=TOOLS, **RESULT[wire]) == commands(tools=TOOLS, **RESULT[wire]) == ["b"]
    assert wire.results(RESULT[wire]) == {"call_1": "fine"}


@each_wire
@streamed_or_not
def test_the_relay_records_calls_and_keeps_the_key(world, wire, stream):
    key, seen = "made-up-key-0123456789", []

    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((self.path, self.headers["x-api-key" if wire is messages else "Authorization"], request))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(wire.write_reply(request, REPLY._replace(text=key)).body)

    with HTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        relay = Relay(Endpoint(f"http://127.0.0.1:{server.server_port}/v1", "tiny", key, 50, 30))
        command = ["curl", "-s", "-d", json.dumps({"stream": stream}), layout.MODEL_URL + wire.PATH]
        inside = world.run(command, services={layout.MODEL_PORT: relay}).stdout
    [(path, sent_key, request)] = seen
    assert path == "/v1" + wire.PATH and sent_key.endswith(key)
    assert request == {"stream": stream, "model": "tiny", wire.LIMITS[0]: 50}
    assert wire.read_reply(inside) == REPLY._replace(text="[key]") and relay.calls() == REPLY.calls


def test_a_chat_stream_ends_with_usage_only_on_request():
    def last(**request):
        body = chat.write_reply({"stream": True, "messages": [{"content": "word " * 1000}], **request}, REPLY).body
        assert chat.read_reply(body) == REPLY
        return json.loads(event_data(body)[-2])

    assert "usage" not in last()
    event = last(stream_options={"include_usage": True})
    assert event["choices"] == [] and event["usage"]["prompt_tokens"] > 1000


def test_other_paths_are_no_part_of_the_conversation(world):
    model = Scripted([("run", {"command": "a"})])
    ask = "curl -s -o /dev/null -w '%{http_code} '"
    script = f"{ask} $0/v1/models; {ask} $0/props; {ask} -I $0/api/hello; {ask} -d '{{\"model\": 1}}' $0/api/show"
    done = world.run(["sh", "-c", script, layout.MODEL_URL.removesuffix("/v1")], services={layout.MODEL_PORT: model})
    assert done.stdout == b"200 404 404 404 " and not model.exchanges


def test_a_transcript_keeps_each_message_once():
    history = [{"role": "system", "content": "x" * 60_000}, *({"role": "user", "content": f"m{n}"} for n in range(9))]
    tools = [{"name": "run", "description": "y" * 60_000}]
    text = json.dumps(list(record.describe(Exchange({"messages": history[:n], "tools": tools}) for n in range(11))))
    assert len(text) < 3000 and all(text.count(f'"m{n}"') == 1 for n in range(9))
