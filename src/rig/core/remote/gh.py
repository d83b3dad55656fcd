"""What gh may be asked to do. It is given one remote, and no argument may name another repository."""

import re

from rig.core.basics.errors import RigError
from rig.core.remote.requests import Gh

CREATE = "pr create"
PLAIN = ("title", "body", "base", "head", "draft")
_LISTING = ("json", "limit", "state", "label", "author", "assignee", "search")
_OPTIONS = {
    CREATE: (*PLAIN, "label", "assignee", "reviewer", "milestone"),
    "pr list": (*_LISTING, "base", "head", "draft"),
    "pr view": ("json", "comments"),
    "pr diff": ("patch", "name-only"),
    "pr checks": ("json", "required", "watch", "fail-fast", "interval"),
    "issue list": (*_LISTING, "mention", "milestone"),
    "issue view": ("json", "comments"),
    "run list": ("json", "limit", "branch", "commit", "status", "event", "workflow", "user"),
    "run view": ("json", "log", "log-failed", "job", "attempt", "verbose", "exit-status"),
}
_OTHER_REPOSITORIES = re.compile(r"(?i:\b(repo|org|user|owner)\W*:)|\bOR\b")


def owner_of(url: str) -> str:
    return "".join(re.split("[/:]", url.rstrip("/").lower())[-2:-1])


def arguments(request: Gh) -> list[str]:
    if request.command not in _OPTIONS:
        raise RigError(f"gh has your login only for these: {', '.join(_OPTIONS)}")
    listed = _OPTIONS[request.command]
    for name, value in request.options:
        if name not in listed:
            raise RigError(f"gh {request.command} takes only these options here: --{', --'.join(listed)}")
        if request.command.endswith(" list") and _OTHER_REPOSITORIES.search(value):
            raise RigError("gh reads only this repository here, so a search has no repo:, org:, user: or OR")
    if request.target and not request.command.startswith("pr ") and not request.target.isdigit():
        raise RigError(f"give gh {request.command} a number")
    options = [f"--{name}={value}" for name, value in request.options]
    return [*request.command.split(), *options, *filter(None, [request.target])]
