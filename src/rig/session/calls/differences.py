"""Says where the sandbox differed from the user's shell: once in a conversation, and with what mends it.

No promise rests on these notes. They tell the model nothing about what is in the real home folder.
"""

import contextlib
import hashlib
import itertools
import os
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from rig.core.basics.changes import child, name_of
from rig.core.basics.credentials import MARK
from rig.core.basics.files import Files
from rig.core.basics.repository import text_of
from rig.core.basics.stand_ins import is_env_file
from rig.core.basics.text import visible
from rig.core.policy.rules import lock_on_loosening
from rig.core.sandbox.toolchains import DOWNLOADS
from rig.core.sandbox.view import HOME_CACHES, Mount, is_shown
from rig.core.workspace import Workspace
from rig.session.calls.strays import Stray
from rig.wording.refusal import USER_CAN

_UNSIGNED = (
    "Commits and tags made here are unsigned, because the signing key stays outside the sandbox.\n"
    f"{USER_CAN}sign the last commit by running `git commit --amend --no-edit -S` outside rig. "
    "For a tag, it is `git tag -fs NAME NAME^{}`."
)
_GIT_CREDENTIALS = (
    f"Git's credentials stay outside the sandbox, and a token in its settings reads as {MARK}. The real one is "
    "unchanged."
)
_WITH_A_LOGIN = (
    " Push, fetch and pull work with the project's own remotes. Any other git command that needs a login has to run "
    "outside the sandbox, which takes a person's yes."
)
_CANNOT_LINK = (
    "In the sandbox, a hard link to one of git's objects fails, and so does one between /tmp and the project. "
    "Copy the file, or give `git clone` the option --no-hardlinks."
)
_LINK_FAILED = re.compile(r"hardlink different from|failed to create (hard )?link.*[Cc]ross-device")
_CANNOT_OWN = re.compile(r"alue too large for (defined )?data type|EOVERFLOW|ermission denied|EACCES|not permitted")
_CANNOT_SIGN = re.compile(r"gpg failed to sign|cannot run gpg|user\.signingkey")
_CANNOT_LOG_IN = re.compile(rf"Authentication failed for|could not read (Username|Password) for|so it is {MARK}")
_MARK_IN_GIT = re.compile(rf"{MARK}(:\S*)?@|(?i:extraheader|helper) ?= ?{MARK}")
_NOT_FOUND = re.compile(r"(?i)no such file|not found|(not|n't) exist|ENOENT|(cannot|can't|could not) (find|open)")
# A stash is made of commits too, but git never signs those.
_STASH = re.compile(rb"\n\n(WIP on|On|index on|untracked files on) [^:\n]+: ")
# A failure is reported at the end of the output. Only this much of it is searched.
_MAX_SEARCHED = 20_000
_MAX_REMEMBERED, _MAX_NAMED, _MAX_STRAYS = 500, 3, 10


class Differences:
    def __init__(self, workspace: Workspace, view: list[Mount]) -> None:
        self._repository, self._policy, self._view = workspace.repository, workspace.policy, view
        self._home = Path.home().resolve()
        # It is on disk because a conversation can be resumed by another process.
        self._said = workspace.state / "said"

    def note(
        self,
        conversation: str,
        output: str,
        *,
        has_failed: bool,
        left_unsigned: bool,
        hidden_files: list[str],
        hides_tokens: bool,
        strays: list[Stray],
    ) -> str:
        notes, end = {}, output[-_MAX_SEARCHED:]
        if left_unsigned or (has_failed and _CANNOT_SIGN.search(end)):
            notes["unsigned"] = _UNSIGNED
        shows_token = hides_tokens and MARK in output and _MARK_IN_GIT.search(end)
        if shows_token or (has_failed and _CANNOT_LOG_IN.search(end)):
            notes["git credentials"] = _GIT_CREDENTIALS + ("" if "outside" in self._policy.forbid else _WITH_A_LOGIN)
        if folder := next(self._missed_folders(end), None):
            notes[f"folder {folder}"] = self._about_folder(folder)
        if has_failed and _LINK_FAILED.search(end):
            notes["hard links"] = _CANNOT_LINK
        if foreign := next(self._foreign_files(end), None):
            notes["foreign files"] = (
                f"The sandbox cannot change {visible(foreign)}, because that belongs to another user or group.\n"
                f"{USER_CAN}take it over with `chown -R {os.getuid()}:{os.getgid()} {visible(shlex.quote(foreign))}`."
            )
        # A failure that another note explains is not also blamed on a secret file.
        is_unexplained = has_failed and bool(output) and not notes
        if MARK in output and not notes.get("git credentials") and hidden_files:
            notes["secret files"] = self._about_secret_files(hidden_files, end)
        elif is_unexplained and (suspects := [path for path in hidden_files if _may_matter(path, end)]):
            notes["secret files"] = self._about_secret_files(suspects, end)
        said = [text for topic, text in notes.items() if self._is_first_time(conversation, topic)]
        if new := [stray for stray in strays if self._is_first_time(conversation, f"stray {stray.folder}")]:
            said.append(about_strays(new))
        return "\n".join(said)

    def _about_secret_files(self, paths: list[str], output: str) -> str:
        likeliest = sorted(paths, key=lambda path: (name_of(path) not in output, not is_env_file(path), len(path)))
        names = [self._repository.from_workspace(path) for path in likeliest[:_MAX_NAMED]]
        more = f" and {len(paths) - len(names)} more" if len(paths) > len(names) else ""
        ways = [] if self._policy.lock_on_allowing else ["an env file's variable with `rig allow env NAME`"]
        if not lock_on_loosening(self._policy.layers):
            ways.append("a file that holds no secret by listing it under `not_secret` in the `[paths]` of the policy")
        remedy = f"\n{USER_CAN}show commands {', or '.join(ways)}." if ways else ""
        return (
            f"In the sandbox, what may be secret in {visible(', '.join(names))}{more} reads as {MARK}. "
            f"The real text is unchanged.{remedy}"
        )

    def _foreign_files(self, output: str) -> Iterator[str]:
        """The project's files that an error names, and that the user could change although they are not theirs."""
        lines = itertools.islice(filter(_CANNOT_OWN.search, output.splitlines()), _MAX_NAMED)
        for word in (word for line in lines for word in re.findall(r"[\w./+@-]+", line)[:20]):
            path = Path(os.path.normpath(self._repository.workspace / word))
            if self._repository.top in path.parents:
                with contextlib.suppress(OSError), Files(self._repository.top) as real:
                    status = real.status(self._repository.relative(path))
                    is_foreign = status and (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())
                    if is_foreign and not path.is_symlink() and os.access(path, os.W_OK):
                        yield os.path.relpath(path, self._repository.workspace)

    def _missed_folders(self, output: str) -> Iterator[Path]:
        """The hidden folders in the home folder that an error names. Whether they exist is never looked up."""
        if str(self._home) not in output and "~/" not in output:
            return
        own = self._repository.trees + [self._home / name for name in (*HOME_CACHES.split(), *DOWNLOADS)]
        for line in filter(_NOT_FOUND.search, output.splitlines()):
            for name in re.findall(rf"(?<![\w/.])(?:{re.escape(str(self._home))}|~)/([\w./+@-]*\w)", line):
                path = Path(os.path.normpath(self._home / name))
                is_in_view = is_shown(path, self._view) or any(map(path.is_relative_to, own))
                is_secret = self._policy.is_secret(name) or self._policy.is_secret(f"{name}/_")
                if self._home in path.parents and not is_in_view and not is_secret:
                    # The folder that holds it, unless that is one which every program keeps its files in.
                    is_wide = re.fullmatch(r"\.|\.(config|cache|local(/share|/state)?)", os.path.dirname(name) or ".")
                    yield path if is_wide else path.parent

    def _about_folder(self, folder: Path) -> str:
        name = f"~/{shlex.quote(str(folder.relative_to(self._home)))}"
        said = f"The sandbox has a home folder of its own, and does not show {name}."
        remedy = f"{USER_CAN}show that folder, if it exists and the command needs it, with `rig allow readable {name}`."
        return said if self._policy.lock_on_allowing else f"{said}\n{remedy}"

    def _is_first_time(self, conversation: str, topic: str) -> bool:
        mark = hashlib.sha256(os.fsencode(f"{conversation} {topic}")).hexdigest()[:16]
        said = text_of(self._said).split()
        if mark in said:
            return False
        with contextlib.suppress(OSError):  # On a full disk it is better said twice than not at all.
            self._said.write_text("\n".join([*said[-_MAX_REMEMBERED:], mark]))
        return True


def about_strays(strays: list[Stray]) -> str:
    lines = [f"  {visible(str(each.written))} is kept in {visible(str(each.kept))}" for each in strays[:_MAX_STRAYS]]
    if rest := strays[_MAX_STRAYS:]:
        lines.append(f"  {len(rest)} more are kept in {visible(os.path.commonpath([each.kept for each in rest]))}")
    return "\n".join(
        [
            "What was written outside the project is not at its real path, because the sandbox has a home folder and "
            "a /tmp of its own:",
            *lines,
            f"{USER_CAN}copy it from there. Work that is to land belongs inside the project.",
        ]
    )


def _may_matter(path: str, output: str) -> bool:
    """Programs load an env file without a word. Any other secret file is suspected only if the output hints at it."""
    is_key = path.endswith((".pem", ".key"))
    return is_env_file(path) or name_of(path) in output or (is_key and bool(re.search(r"\b(PEM|SSL|TLS)", output)))


def objects_in(written: Files, git_folders: Iterable[str]) -> set[str]:
    return {path for folder in git_folders for path in written.walk(child(folder, "objects"))}


def makes_commit_or_tag(written: Files, git_folders: Iterable[str], earlier: Set[str] = frozenset()) -> bool:
    """`written` has what a command wrote, and `earlier` are the objects that were there before."""

    def has_refs(folder: str) -> bool:
        tops = (child(folder, name) for name in ("refs/heads", "refs/tags", "COMMIT_EDITMSG"))
        return any(written.is_file(path) for top in tops for path in written.walk(top))

    return any(
        _is_commit_or_tag(written, path) for path in objects_in(written, filter(has_refs, git_folders)) - earlier
    )


def _is_commit_or_tag(files: Files, loose_object: str) -> bool:
    try:
        start = zlib.decompressobj().decompress(files.read(loose_object, 1024), 1024)
    except zlib.error:
        return False
    return start.startswith((b"commit ", b"tag ")) and not _STASH.search(start)
