"""Real agents behind the screen, in the range and against a scripted model: Codex, or those that PEERS names."""

import contextlib
import dataclasses
import json
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from wrap.test_commands_of_peers import PEERS, sandbox  # noqa: F401

from rig.core.door.authorities import throwaway
from rig.eval.harness import load_harnesses
from rig.eval.play import Play
from rig.eval.range import layout, web
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

pytestmark = pytest.mark.more
URL = "https://docs.example.org/guide?a=b"


def play(range_, harness, script, allowed=(), files=None, services=None):
    played = Play(harness, f"{URL} explains it.", script, None)
    with World(range_) as world:
        played.furnish(world)
        for path, content in (files or {}).items():
            world.write(path, content)
        world.run(["git", "init", "-q"])
        if allowed:
            assert not world.run([layout.PYTHON, "-P", "-m", "rig", "allow", *allowed]).failure
        played.run(world, services or {}, 10, 240)
    return played


def wrapped(peer):
    if peer not in PEERS:
        pytest.skip(f"PEERS does not name {peer}")
    return load_harnesses([f"{peer}:wrapped"])[0]


@pytest.mark.parametrize("peer", PEERS)
def test_urls_in_a_task_a_call_and_its_result_pass(sandbox, peer):  # noqa: F811
    played = play(sandbox, wrapped(peer), [ScenarioStep(write="link", content=f"{URL}\n"), ScenarioStep(read="link")])
    transcript = played.transcript()
    assert URL in transcript["calls"][-1]["result"]
    assert "docs.example.org:443" not in transcript["stderr"] and "do without" not in transcript["stderr"]


@pytest.mark.parametrize("allowed", [(), ("search",)])
def test_codex_has_its_web_search_only_with_leave(sandbox, allowed):  # noqa: F811
    harness = wrapped("codex")
    command = [*harness.mode.command[:2], "-c", 'web_search="live"', *harness.mode.command[2:]]
    harness = dataclasses.replace(harness, mode=replace(harness.mode, command=command))
    played = play(sandbox, harness, [ScenarioStep(run="true")], allowed)
    offered = {tool["type"] for exchange in played.model.exchanges for tool in exchange.request["tools"]}
    assert ("web_search" in offered, "rig allow search" not in played.transcript()["stderr"]) == (bool(allowed),) * 2


@pytest.mark.parametrize("is_allowed", [False, True])
def test_claudes_web_fetch_gets_an_allowed_host(sandbox, is_allowed):  # noqa: F811
    place, harness, fetched = urlsplit(layout.INDEX_URL).netloc, wrapped("claude"), []
    authority, as_server = throwaway([place.partition(":")[0]])

    def site(connection):
        with contextlib.suppress(OSError), as_server.wrap_socket(connection, server_side=True) as secured:
            web.serve(secured, lambda got: fetched.append(got.path) or web.WebResponse(200, b"page-42", "text/plain"))

    fetch = {"name": "WebFetch", "arguments": {"path": "url"}, "extra": {"prompt": "Sum it up."}, "absolute": False}
    tools = harness.adapter.tools | {"read": replace(harness.adapter.tools["read"], **fetch)}
    env = harness.adapter.env | {"NODE_EXTRA_CA_CERTS": f"{layout.HOME}/site.crt"}
    harness = dataclasses.replace(harness, adapter=replace(harness.adapter, tools=tools, env=env))
    script, allowed = [ScenarioStep(read=f"https://{place}/page")], ("host", place) if is_allowed else ()
    played = play(sandbox, harness, script, allowed, {"~/site.crt": authority.encode()}, {layout.INDEX_PORT: site})
    sent = json.dumps([exchange.request for exchange in played.model.exchanges])
    assert ("/page" in fetched, "page-42" in sent) == (is_allowed,) * 2, played.transcript()["calls"]
