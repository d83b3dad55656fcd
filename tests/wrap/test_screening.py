"""What the door's screen makes of a model request. No connection is made: the policy is a function that keeps notes."""

import gzip
import json

import pytest

from rig.core.basics.masking import HIDDEN, SecretMask
from rig.core.door.addresses import SEARCH
from rig.core.door.bodies import NotSent, read_body, write_body
from rig.core.door.screening import screen

URL, HOST = "https://other.example/a?b=c", "other.example"
JSON = {"content-type": "application/json"}
SECRET = "made-up-7Qp2/x9Lm4Zr8"
SCHEMA = {"$schema": URL, "properties": {"url": {"type": "string", "default": URL}, "tools": {"type": "array"}}}
FUNCTION = {"type": "function", "name": "fetch", "description": URL, "parameters": SCHEMA}


def screened(request, access="no", headers=JSON, target="/v1/messages", mask=str):
    """The body that would be sent, or the refusal, and the hosts that were asked about."""
    asked, body = [], request if isinstance(request, bytes) else json.dumps(request, indent=1).encode()
    try:
        return screen(mask, lambda host, port: asked.append(host) or access, target, headers, body)[0], asked
    except NotSent as refusal:
        return refusal.message, asked


def said(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


ORDINARY = {
    "messages": said(
        {"type": "text", "text": URL},
        {"type": "thinking", "thinking": URL, "signature": "abc"},
        {"type": "tool_use", "name": "WebFetch", "input": {"url": URL}},
        {"type": "tool_result", "content": URL},
        {"type": "tool_result", "content": [{"type": "text", "text": URL}]},
        {"type": "image", "source": {"type": "base64", "data": "aGk="}},
        {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": URL}]},
    )
    | {"system": URL, "tools": [{"name": "WebFetch", "input_schema": SCHEMA}, {"type": "bash_20250124"}]},
    "chat": {
        "messages": [
            {"content": URL, "reasoning_content": URL},
            {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}]},
            {"tool_calls": [{"function": {"name": "fetch", "arguments": json.dumps({"url": URL})}}]},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
    },
    "responses": {
        "instructions": URL,
        "input": [
            {"type": "message", "content": [{"type": "output_text", "text": URL, "annotations": [{"url": URL}]}]},
            {"type": "custom_tool_call", "input": URL},
            {"type": "function_call_output", "output": URL},
            {"type": "web_search_call", "action": {"type": "open_page", "url": URL}},
        ],
        "tools": [FUNCTION, {"type": "namespace", "name": "mcp__docs", "tools": [FUNCTION]}, {"type": "custom"}],
    },
    "gemini": {
        "contents": [{"parts": [{"text": URL}, {"functionCall": {"args": {"url": URL}}}]}],
        "tools": [{"functionDeclarations": [FUNCTION]}],
    },
}
NEED_LEAVE = [
    (said({"type": "image", "source": {"type": "url", "url": URL}}), HOST),
    (said({"type": "tool_result", "content": [{"type": "document", "source": {"url": URL}}]}), HOST),
    (said({"type": "image_url", "image_url": {"url": URL}}), HOST),
    (said({"type": "file", "file": {"file_data": URL}}), HOST),
    ({"input": [{"content": [{"type": "input_image", "image_url": URL}]}]}, HOST),
    ({"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_url": URL}]}]}, HOST),
    ({"contents": [{"parts": [{"fileData": {"fileUri": URL}}]}]}, HOST),
    ({"mcp_servers": [{"type": "url", "url": URL}]}, HOST),
    ({"MCP_Servers": [{"URL": "HTTPS://Other.Example./"}]}, HOST),
    ({"tools": [FUNCTION, {"type": "mcp", "server_url": URL}]}, HOST),
    ({"api_base": URL}, HOST),
    ({"a_field_of_next_year": [{"where": URL}]}, HOST),
    ({"tools": [{"type": "mcp", "connector_id": "connector_mail"}]}, "connectormail.connector.invalid"),
    ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, SEARCH),
    ({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch", "allowed_domains": [HOST]}]}, SEARCH),
    ({"tools": [{"functionDeclarations": [], "urlContext": {}}]}, SEARCH),
    ({"plugins": [{"id": "web"}]}, SEARCH),
    ({"web_search_options": {}}, SEARCH),
    ({"enable_search": True}, SEARCH),
    ({"model": "some/model:online"}, SEARCH),
    ({"tools": [{"type": "code_interpreter"}]}, "codeinterpreter.tool.invalid"),
    ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell.tool.invalid"),
    ({"prompt": {"id": "stored"}}, "storedprompt.tool.invalid"),
]


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_request_passes_byte_for_byte(name):
    assert screened(ORDINARY[name]) == (json.dumps(ORDINARY[name], indent=1).encode(), [])


@pytest.mark.parametrize(("body", "host"), NEED_LEAVE)
def test_a_host_or_a_tool_needs_leave(body, host):
    refusal, asked = screened(body)
    assert asked == [host]
    assert ("rig allow search" if host == SEARCH else f"rig allow host {host}") in refusal
    assert screened(body, "public")[0] == json.dumps(body, indent=1).encode()


@pytest.mark.parametrize(
    ("head", "host"),
    [
        ({"headers": JSON | {"x-next-stop": URL}}, HOST),
        ({"target": "/v1/messages?beta=true&api_base=https%3A%2F%2Fother.example"}, HOST),
        ({"target": "/backend-api/codex/alpha/search"}, SEARCH),
    ],
)
def test_so_does_one_outside_the_body(head, host):
    refusal, asked = screened({}, **head)
    assert "rig allow" in refusal and asked == [host]
    assert screened({}, "public", **head)[0] == b"{}"


def test_a_tool_that_is_only_on_offer_is_taken_out():
    body, asked = screened({"tools": [{"type": "web_search"}, FUNCTION]})
    assert json.loads(body) == {"tools": [FUNCTION]} and asked == [SEARCH]


@pytest.mark.parametrize("url", ["http://localhost/", "http://10.0.0.1/", "http://[::1]:81/"])
def test_a_wildcard_does_not_cover_a_private_address(url):
    assert "rig allow host" in screened({"url": url}, "public")[0]
    assert isinstance(screened({"url": url}, "any")[0], bytes)


@pytest.mark.parametrize(
    "url", [f" {URL}", "https://good.example@other.example/", "https:other.example", "ftp://a.example/", HOST]
)
def test_a_url_that_readers_could_disagree_on_is_refused_whatever_is_allowed(url):
    assert "not a plain http or https URL" in screened({"image_url": url}, "any")[0]


@pytest.mark.parametrize(
    ("body", "header"),
    [
        (b'{"url": "data:", "url": "data:"}', None),
        (b'{"url": "data:", "URL": "data:"}', None),
        (b'{"a": NaN}', None),
        (b"{} {}", None),
        (b"[]", None),
        (b'{"tools": ["web_search"]}', None),
        ("{}".encode("utf-16"), None),
        (b'{"a":' * 100_000, None),
        (b"{}", ("content-type", "multipart/form-data; boundary=x")),
        (b"{}", ("content-encoding", "br")),
        (b"{}", ("content-encoding", "zstd")),
        (gzip.compress(b"{}") * 2, ("content-encoding", "gzip")),
        (gzip.compress(b"{}")[:-3], ("content-encoding", "gzip")),
    ],
    ids=range(13),
)
def test_a_body_that_readers_could_disagree_on_is_refused(body, header):
    assert screened(body, "any", dict([header]) if header else JSON)[0].startswith("rig ")


def test_a_body_that_unpacks_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("rig.core.door.bodies.MAX_BODY", 1 << 20)
    packed = gzip.compress(b"{}" + b" " * (2 << 20))
    assert "unpacks to over 1 MB" in screened(packed, headers={"content-encoding": "gzip"})[0]


@pytest.mark.parametrize("encoding", ["identity", "gzip", "zstd"])
def test_a_packed_body_is_screened_and_masked(encoding):
    headers, mask = JSON | {"content-encoding": encoding}, SecretMask()
    mask.add(SECRET, is_guess=False)
    assert screened(write_body(headers, {"url": URL}), headers=headers)[1] == [HOST]
    sent = screened(write_body(headers, {"input": f"é KEY={SECRET}"}), headers=headers, mask=mask.hide)[0]
    assert read_body(headers, sent) == {"input": f"é KEY={HIDDEN}"}


@pytest.mark.parametrize("form", [SECRET, SECRET.replace("/", "\\/"), SECRET.replace("/", "%2F")])
def test_a_secret_is_masked_in_its_usual_forms_even_in_a_text_seen_before(form):
    mask = SecretMask()
    assert mask.hide(f"a {form} b") == f"a {form} b"
    mask.add(SECRET, is_guess=False)
    assert mask.hide(f"a {form} b") == f"a {HIDDEN} b"


@pytest.mark.parametrize(
    ("value", "is_guess"),
    [("short1", False), ("postgres", False), ("12345678", False), ("your-key-here", False), ("Qwen3-32B-AWQ", True)],
)
def test_a_value_that_ordinary_text_holds_too_is_left_alone(value, is_guess):
    mask = SecretMask()
    mask.add(value, is_guess=is_guess)
    assert mask.hide(f"we use {value}") == f"we use {value}"
