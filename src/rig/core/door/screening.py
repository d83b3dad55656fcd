"""Keeps a model request from having the provider contact a host that the policy does not name.

Providers add fields all the time, so the tables list what is harmless. Every other URL is taken for one that the
provider would contact, and every other tool for one that reaches the network. Such a tool goes by a host name that
never resolves, so the policy allows or denies it as it does any host.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from rig.core.door.addresses import CONNECTORS, SEARCH, TOOLS, allow_command, is_public, split_authority
from rig.core.door.bodies import Headers, NotSent, read_body, unreadable, write_body
from rig.core.door.connections import Access


def _words(text: str) -> frozenset[str]:
    return frozenset(map(_folded, text.split()))


@lru_cache(4096)
def _folded(name: str) -> str:
    """Go's reader ignores a key's case, and Google's takes `file_uri` for `fileUri`."""
    return re.sub("[_-]", "", name.casefold())


# A string under one of these keys is only read by the model.
_TEXT = _words(
    "text content system instructions prompt suffix input output thinking reasoning reasoning_content summary refusal "
    "description title context stop stop_sequences stdout stderr error code diff query queries"
)
# Schemas, the arguments of calls, and records of what a tool has done. `a.b` is the key b in an object under a.
_DATA = _words(
    "input_schema input_examples output_schema schema response_format format response_schema response_json_schema "
    "function_declarations tools.parameters function.parameters functions.parameters arguments args content.input "
    "tool_use.input content.json function_response.response input.action input.results input.outputs annotations "
    "citations client_metadata internal_chat_message_metadata_passthrough"
)
# The same, but only in an object of one type.
_DATA_BY_TYPE = _words(
    "content.web_search_result.url content.web_fetch_result.url content.search_result.source source.text.data"
)
# The agent runs these tools itself, or the provider does with no network.
_HARMLESS = _words(
    "function custom namespace function_declarations tool_spec cache_point bash text_editor memory computer "
    "computer_use computer_use_preview local_shell apply_patch tool_search tool_search_tool_regex "
    "tool_search_tool_bm25 mcp_toolset advisor clock programmatic_tool_calling image_generation file_search "
    "file-parser response-healing context-compression"
)
_SEARCHES = _words(
    "web web_search web_search_preview web_fetch google_search google_search_retrieval enterprise_web_search "
    "url_context x_search browser_search openrouter:web_search openrouter:web_fetch"
)
_SEARCH_SWITCHES = _words("web_search_options search_parameters enable_search enable_web_search")
_SEARCHING_MODEL = re.compile(r"(?i):online|search-(preview|api)|deep-?research|(^|/)(sonar|compound)\b")
_URL_KEY = re.compile(r"(ur[il]|endpoint|webhook)s?$|apibase$")
# As loosely as any client reads a URL. What is then judged has to be strictly one.
_LIKE_A_URL = re.compile(r"(?i)[\s\0- ]*+(https?:|[a-z][a-z0-9+.\t\r\n-]*+:[\t\r\n]*+[/\\])")
_URL = re.compile(r"(?i)http(?P<secure>s?)://(?P<authority>[^/?#]*)([/?#][^\0-\x1f]*)?")

Admit = Callable[[str, int], Access]
Mask = Callable[[str], str]


def screen(mask: Mask, admit: Admit, target: str, headers: Headers, body: bytes) -> tuple[bytes, dict[str, Any]]:
    """The body to send, which is the very same if nothing had to change, and what it says. Raises NotSent.

    `mask` hides secrets in a text. `admit` gives the policy's verdict on a host, and may wait for a person.
    """
    search = _HostSearch(admit)
    search.look_at_head(target, headers)
    try:
        request = read_body(headers, body) if body else {}
        screened = _masked(request, mask)
        search.look_at(screened, "")
        return body if screened == request else write_body(headers, screened), screened
    except RecursionError:
        raise unreadable("it is nested too deeply") from None


def _masked(value: Any, mask: Mask) -> Any:
    """A copy."""
    if isinstance(value, dict):
        return {mask(key): _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


class _HostSearch:
    """Asks leave for each host and tool in a request. It takes out the tools that the request can do without."""

    def __init__(self, admit: Admit) -> None:
        self._admit = admit

    def look_at_head(self, target: str, headers: Headers) -> None:
        """A gateway may take its next stop from the query or a header."""
        path, _, query = target.partition("?")
        if path.rstrip("/").endswith("/search"):
            self._require_tool(SEARCH)
        values = [value for name, value in headers.items() if not name.endswith("referer")]
        for value in (*values, *(value for _, value in parse_qsl(query))):
            if _LIKE_A_URL.match(value):
                self._require_url(value)

    def look_at(self, value: Any, key: str) -> None:
        if isinstance(value, dict):
            self._look_at_object(_fields(value), key)
        elif isinstance(value, list):
            for item in value:
                self.look_at(item, key)
        elif not isinstance(value, str) or not value or key in _TEXT:
            return
        elif _URL_KEY.search(key) or _LIKE_A_URL.match(value):
            self._require_url(value)
        elif key in ("model", "models") and _SEARCHING_MODEL.search(value):
            self._require_tool(SEARCH)
        elif key in ("connectorid", "tunnelid"):
            self._require_host(_host_name(value, CONNECTORS), 443)

    def _look_at_object(self, fields: dict[str, Any], above: str) -> None:
        kind = _kind(fields.get("type"))
        for key, value in fields.items():
            if key in _DATA or f"{above}.{key}" in _DATA or f"{above}.{kind}.{key}" in _DATA_BY_TYPE:
                continue
            if key in ("tools", "plugins") and value:
                self._take_out_tools(value if isinstance(value, list) else [value], key)
            elif key in _SEARCH_SWITCHES and value is not None and value is not False:
                self._require_tool(SEARCH)
            elif key == "prompt" and isinstance(value, dict):  # One that is stored at the provider can bring tools.
                self._require_tool(_host_name("storedprompt", TOOLS))
            self.look_at(value, key)

    def _take_out_tools(self, tools: list[Any], key: str) -> None:
        """An agent may offer a tool in every request, and can do without it. A request for that tool alone cannot."""
        for tool in list(tools):
            if not isinstance(tool, dict):
                raise unreadable(f"each of `{key}` has to be an object")
            fields = _fields(tool)
            try:
                self._require_leave(fields, _kind(fields.get("id" if key == "plugins" else "type")))
            except NotSent:
                if len(tools) == 1 or "functiondeclarations" in fields:
                    raise
                tools.remove(tool)

    def _require_leave(self, tool: dict[str, Any], kind: str) -> None:
        is_local_shell = kind == "shell" and tool.get("environment") == {"type": "local"}
        names_its_server = kind == "mcp" and any(tool.get(key) for key in ("serverurl", "connectorid", "tunnelid"))
        if is_local_shell or names_its_server or (not kind and ("name" in tool or "function" in tool)):
            kind = "function"
        # Gemini's tools have no type, and are named by their keys.
        for each in sorted({kind, *_SEARCHES.intersection(tool)} if kind else tool):
            if each not in _HARMLESS:
                self._require_tool(SEARCH if each in _SEARCHES else _host_name(each, TOOLS))

    def _require_tool(self, name: str) -> None:
        if self._admit(name, 443) == "no":
            tool = "web search" if name == SEARCH else f"tool {name.removesuffix(TOOLS)}"
            raise NotSent(
                f"rig did not send this request: the provider's {tool} could reach any host, and the policy does "
                f"not allow that. The user can allow it with: {allow_command(name)}"
            )

    def _require_url(self, url: str) -> None:
        if url.startswith("data:"):
            return
        try:
            if not (found := _URL.fullmatch(url)):
                raise ValueError("not an http URL")
            place = split_authority(found["authority"], 443 if found["secure"] else 80)
        except ValueError:
            why = "which is not a plain http or https URL. Send the content itself"
            raise NotSent(f"rig did not send this request: it names {url[:80]!r} for the provider, {why}") from None
        self._require_host(*place)

    def _require_host(self, host: str, port: int) -> None:
        access, is_address = self._admit(host, port), ":" in host or host.replace(".", "").isdigit()
        # A provider on this machine or network could reach what a wildcard does not cover.
        is_private = host == "localhost" or (is_address and not is_public(host))
        if access == "no" or (access == "public" and is_private):
            name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            raise NotSent(
                f"rig did not send this request: it would have the provider contact {name}, which the policy does "
                f"not allow. The user can allow it with: {allow_command(name)}"
            )


def _fields(value: dict[str, Any]) -> dict[str, Any]:
    if any(len(key) > 256 for key in value):
        raise unreadable("a key is too long")
    fields = {_folded(key): item for key, item in value.items()}
    if len(fields) < len(value):
        raise unreadable("an object has one key in two spellings")
    return fields


def _kind(name: object) -> str:
    """Without the date that versions it."""
    return "" if name is None else re.sub(r"20\d{6}$", "", _folded(str(name)[:256]))


def _host_name(word: str, ending: str) -> str:
    return (re.sub("[^a-z0-9]", "", word.lower())[:63] or "unnamed") + ending
