"""Stands in for gh. It does what needs the work tree, and asks rig for the rest."""

import os
import re
import shutil
import subprocess
import sys

from rig.inside.asking import ask, fail, git

_SWITCHES = {"draft", "comments", "patch", "name-only", "required", "watch", "fail-fast", "log", "log-failed", "web"}
_SWITCHES |= {"verbose", "exit-status", "fill", "fill-first", "fill-verbose"}
_SHORT = {"t": "title", "b": "body", "B": "base", "H": "head", "d": "draft", "F": "body-file", "f": "fill"}
_SHORT |= {"a": "assignee", "r": "reviewer", "m": "milestone", "L": "limit", "s": "state", "A": "author", "S": "search"}
_SHORT |= {"c": "comments", "q": "jq", "R": "repo", "w": "web", "i": "interval", "l": "label"}
_SHORT_OF_RUN = {"b": "branch", "c": "commit", "s": "status", "e": "event", "w": "workflow", "j": "job", "v": "verbose"}


def parse_gh(words: list[str]) -> tuple[str, str, list[tuple[str, str]]]:
    command, rest, target, options = " ".join(words[:2]).replace(" ls", " list"), iter(words[2:]), "", []
    short = _SHORT | (_SHORT_OF_RUN if command.startswith("run ") else {})
    for word in rest:
        name, has_value, value = word.lstrip("-").partition("=")
        if not word.startswith("-"):
            target = word.removeprefix("#")
            continue
        if not word.startswith("--") and word[1:2] in short:
            name, has_value, value = short[word[1]], word[2:], word[2:].removeprefix("=")
        is_switch = name in _SWITCHES
        options.append((name, value if has_value else "true" if is_switch else next(rest, "")))
    return command, target, options


def from_commits(branch: str, base: str, *, only_first: bool) -> dict[str, str]:
    """The title and body that `--fill` gives."""
    others = [f"--remotes=*/{base}"] if base else [f"--exclude=*/{branch}", "--remotes"]
    commits = git("rev-list", "--reverse", branch, "--not", *others, "--")
    if len(commits) == 1 or (commits and only_first):
        title, *body = git("show", "-s", "--format=%s%n%b", commits[0])
        return {"title": title, "body": "\n".join(body).strip()}
    subjects = git("show", "-s", "--format=- %s", *commits) if commits else []
    return {"title": branch.replace("-", " ").replace("_", " "), "body": "\n".join(subjects)}


def repository_of(remote: str) -> list[str]:
    """Its owner and its name."""
    url = "".join(git("config", f"remote.{remote}.url"))
    return url.replace(":", "/").rstrip("/").removesuffix(".git").lower().split("/")[-2:]


def host_of(remote: str) -> str:
    found = re.match(r"(?:\w+://)?(?:[^/@]*@)?([^/:]*)", "".join(git("config", f"remote.{remote}.url")))
    return found[1].lower() if found else ""


def chosen_remote(repository: str) -> str:
    """The one for that repository, or else the one that gh prefers."""
    remotes = [name for name in git("remote") if git("config", f"remote.{name}.vcs") == ["rig"]]
    if repository:
        remotes = [name for name in remotes if repository_of(name) == repository.lower().split("/")[-2:]]
    if not remotes:
        fail("gh has the user's login only for the remotes of the project's own repository")
    host = os.environ.get("GH_HOST", "").lower() or "github"
    remotes = [name for name in remotes if host in host_of(name)] or remotes
    preferred = [name for name in remotes if git("config", f"remote.{name}.gh-resolved")]
    return next(name for name in (*preferred, "upstream", "github", "origin", *remotes) if name in remotes)


def as_head(branch: str, remote: str) -> str:
    """A branch that is pushed to a fork has the fork's owner before it."""
    named = git("for-each-ref", "--format=%(push:remotename)", f"refs/heads/{branch}")[:1]
    has_it = [name for name in git("remote") if git("for-each-ref", f"refs/remotes/{name}/{branch}")]
    likely = [name for name in (*named, "origin", *has_it) if name in has_it or not has_it]
    host = host_of(remote)
    owner = next((repository_of(name)[0] for name in likely if host_of(name) == host), "")
    return f"{owner}:{branch}" if owner and owner != repository_of(remote)[0] else branch


def read(file: str) -> str:
    try:
        with open(0 if file == "-" else file, encoding="utf-8-sig", errors="replace") as text:
            return text.read()
    except OSError as error:
        fail(f"{file}: {error.strerror}")


def main() -> None:
    words = sys.argv[1:]
    if words[:2] == ["auth", "status"] or not {"--version", "--help", "-h"}.isdisjoint(words[:3]):
        print("rig has the user's gh run `pr create`, and read this repository's pull requests, issues and runs.")
        return
    command, target, options = parse_gh(words)
    branch = "".join(git("symbolic-ref", "--short", "-q", "HEAD"))
    if "/" in target and target.rpartition("/")[2].isdigit() and "://" in target:  # As `pr create` prints it.
        options.append(("repo", "/".join(target.split("/")[3:5])))
        target = target.rpartition("/")[2]
    given = dict(options)
    remote = chosen_remote(given.get("repo", os.environ.get("GH_REPO", "")))
    head = as_head(branch, remote)
    if command == "pr create":
        made = {"head": head}
        if given.keys() & {"fill", "fill-first", "fill-verbose"}:
            made |= from_commits(
                given.get("head", branch).rpartition(":")[2], given.get("base", ""), only_first="fill-first" in given
            )
        if file := given.get("body-file"):
            made["body"] = read(file)
        options += [(name, value) for name, value in made.items() if name not in given]
    elif command in ("pr view", "pr diff", "pr checks"):
        target = target or head
    here = ("repo", "jq", "body-file", "fill", "fill-first", "fill-verbose")
    options = [(name, value) for name, value in options if name not in here]
    answer, _ = ask({"type": "Gh", "remote": remote, "command": command, "target": target, "options": options})
    sys.stderr.write(answer["errors"])
    if "jq" in given and not answer["code"]:  # gh's own could print its variables, and so the login.
        if not shutil.which("jq"):
            fail("--jq needs the program jq here. Leave it out, and read the JSON")
        sys.exit(subprocess.run(["jq", "-rc", given["jq"]], input=answer["output"].encode()).returncode)
    sys.stdout.write(answer["output"])
    sys.exit(answer["code"])
