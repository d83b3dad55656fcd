"""Takes a plain `git push` off the end of a command, and finds out what it would do with the user's rights.

What runs outside is built anew from the words that were checked here. None of the command's own text goes with it.
"""

import os
import re
import shlex
from functools import partial
from pathlib import Path

from rig.core.basics.errors import UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.users_machine import UsersMachine
from rig.tools import shell
from rig.tools.actions import Push, PushPlan

_WORD = r"[\w@%+=:,./^-][\w@%+=:,./^~-]*"
_QUOTED = r"""'[\w@%+=:,./^~ -]+'|"[\w@%+=:,./^~ -]+\""""
_ARGUMENT = f"(?:{_WORD}|{_QUOTED})"
_AT_THE_END = re.compile(
    rf"(?:\A|&&|[;\n])[ \t\n]*(?P<push>git(?: +-C +{_ARGUMENT})? +push(?: +{_ARGUMENT})*)(?: +2>&1)?\s*\Z"
)
# No option here names a program, a repository or a setting.
_OPTION = re.compile(
    r"-[ufdnqv46]+|--(set-upstream|force|force-if-includes|force-with-lease(=.*)?|tags|follow-tags|all|branches|delete"
    r"|dry-run|quiet|verbose|progress|porcelain|atomic|prune|mirror|verify|no-verify|push-option=.*)"
)
# After one of these, the push would not have meant what it means alone.
_CHANGE_THE_SHELL = ("pushd", "popd", "export", "declare", "unset", "alias", "source", ".", "eval", "exit", "exec")
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE")
_HOOKS = ("pre-push", "reference-transaction")
_MAX_COMMAND = 20_000


def split_push(text: str, repository: Repository, wrappers: dict[str, str]) -> Push | None:
    found = _AT_THE_END.search(text) if len(text) <= _MAX_COMMAND else None
    if not found:
        return None
    before, words = text[: found.start()], shlex.split(found["push"])
    whole, first = shell.Script(text, wrappers), shell.Script(before, wrappers)
    # The same words could be the end of a comment or of a quotation.
    if whole.unread or first.is_broken or len(whole.commands) != len(first.commands) + 1:
        return None
    commands = [form for forms in first.commands for form in forms]
    moves = [form[1:] for form in commands if form[0] == "cd"]
    if words[1] == "-C":
        moves.append([words[2]])
    if any(form[0] in _CHANGE_THE_SHELL for form in commands) or not _stays_in(repository, moves):
        return None
    arguments = words[4:] if words[1] == "-C" else words[2:]
    if not all(_OPTION.fullmatch(word) for word in arguments if word.startswith("-")):
        return None
    return Push(before.strip(), shlex.join(["git", "push", *arguments]), partial(_plan, arguments, repository))


def _stays_in(repository: Repository, moves: list[list[str]]) -> bool:
    folder = repository.workspace
    for arguments in moves:
        if len(arguments) != 1 or not (folder := folder / arguments[0]).is_dir():
            return False
        try:
            if Repository(folder.resolve()).top != repository.top:
                return False
        except UsageError:
            return False
    return True


def _plan(arguments: list[str], repository: Repository) -> PushPlan | None:
    """None if it does not go to one of the repository's remotes, or could run what a command has put there."""
    machine = UsersMachine(repository.trees)
    machine.variables = {name: value for name, value in machine.variables.items() if name not in _OTHER_REPOSITORY}
    if not (program := machine.program("git")):
        return None
    # Naming the git directory keeps git from taking a folder that a command has made for the repository.
    git = [program, "-C", str(repository.top), f"--git-dir={repository.git_folder}"]

    def ask(*words: str) -> str:
        return machine.output([*git, *words]).strip()

    remote = next((word for word in arguments if not word.startswith("-")), "")
    if not remote:
        branch = ask("symbolic-ref", "--short", "-q", "HEAD")
        keys = (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote")
        remotes = ask("remote").split()
        remote = next(filter(None, (ask("config", key) for key in keys)), remotes[0] if len(remotes) == 1 else "origin")
        arguments = [*arguments, remote]
    urls = ask("remote", "get-url", "--push", "--all", "--", remote).splitlines()
    if not urls or remote.startswith("-") or not all(_is_elsewhere(url, repository, machine) for url in urls):
        return None
    folder = repository.top / ask("rev-parse", "--git-path", "hooks")
    events = ask("config", "--get-regexp", r"^hook\..*\.event$").split()
    hooks = [name for name in _HOOKS if os.access(folder / name, os.X_OK) or name in events]
    if [word for word in arguments if word in ("--verify", "--no-verify")][-1:] == ["--no-verify"]:
        hooks = [name for name in hooks if name != "pre-push"]
    # Git finds ssh and the credential helpers on PATH, where a command may have put programs of those names.
    dropped = [name for name in os.environ if name not in machine.variables and name.isidentifier()]
    script = f"unset -v {' '.join(dropped)}; export PATH={shlex.quote(machine.variables['PATH'])}; "
    # A nested repository's remote may be one that a command chose, and the question does not name it.
    script += f"exec {shlex.join([*git, 'push', '--recurse-submodules=no', *arguments])} </dev/null"
    return PushPlan(script, tuple(re.sub(r"(?<=://)[^/]*@", "", url) for url in urls), tuple(hooks))


def _is_elsewhere(url: str, repository: Repository, machine: UsersMachine) -> bool:
    """A push to a folder runs that folder's hooks, and `ext::` runs the rest of the address."""
    if re.match(r"(ext|fd)::|file://.*%", url):
        return False
    if re.match(r"[^/]+:", url) and not url.startswith("file:"):
        return True
    path = repository.top / os.path.expanduser(re.sub(r"^file://[^/]*", "", url))
    if url.startswith("../"):
        path = Path(repository.top.parent, url.removeprefix("../"))
    return all(machine.is_trusted(f"{path}{ending}") for ending in ("", ".git", "/.git"))
