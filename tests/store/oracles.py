"""What the property test sees of a project, with git and plain reads alone, and what a late landing may not undo."""

import re
import subprocess
import tempfile
from typing import NamedTuple

# Every line and commit message of the user's has this form, and no two are alike.
USERS_LINE = re.compile(r"(?m)^user \d+ [0-9a-f]+$")


class Fact(NamedTuple):
    """In `files`, `index`, `head` and `history`, the path `name` has the line `value`.

    In `branches`, `stashes` and `tags`, the ref `name` has the commit `value`. `messages` are those of all commits.
    """

    place: str
    name: str
    value: str

    def __str__(self):
        return f"{self.place}: {self.name} {self.value[:20]}"


def git(folder, *arguments, stdin=b""):
    done = subprocess.run(["git", *arguments], cwd=folder, input=stdin, capture_output=True)
    found_nothing = arguments[0] == "grep" and done.returncode == 1 and not done.stderr
    assert done.returncode == 0 or found_nothing, f"The repository is damaged: {done.stderr}"
    return done.stdout.decode("latin-1")


def facts_of(top):
    """Reflogs do not count, apart from the list of stashes, because git expires them by itself."""
    facts = set()
    for path in top.rglob("*"):
        name = path.relative_to(top)
        if name.parts[0] != ".git" and path.is_file():
            facts |= {Fact("files", str(name), line) for line in _lines_in(path)}

    # With no stages of a conflict left out, which `git grep --cached` would do.
    for entry in git(top, "ls-files", "--stage").splitlines():
        _, blob, _, name = entry.split(maxsplit=3)
        facts |= {Fact("index", name, line) for line in _lines_of_blob(top, blob)}

    stashes = []
    for ref in git(top, "for-each-ref", "--format=%(refname) %(objectname)").splitlines():
        name, commit = ref.split()
        if name == "refs/stash":
            stashes = git(top, "rev-list", "--walk-reflogs", name).split()
            facts |= {Fact("stashes", name, stash) for stash in stashes}
        elif name.startswith("refs/tags/"):
            facts.add(Fact("tags", name, commit))
        else:
            facts |= {Fact("branches", name, each) for each in git(top, "rev-list", name).split()}

    log = git(top, "log", "--all", *stashes, "--format=commit %H%n%B")
    facts |= {Fact("messages", "", line) for line in USERS_LINE.findall(log)}
    commits = re.findall(r"(?m)^commit (\w+)$", log)
    for found in git(top, "grep", "--text", "^user ", "HEAD", *commits, "--").splitlines():
        commit, name, line = found.split(":", 2)
        facts.add(Fact("head" if commit == "HEAD" else "history", name, line))
    return facts


_BLOBS = {}


def _lines_of_blob(top, blob):
    if blob not in _BLOBS:
        _BLOBS[blob] = USERS_LINE.findall(git(top, "cat-file", "blob", blob))
    return _BLOBS[blob]


def _lines_in(path):
    return set(USERS_LINE.findall(path.read_bytes().decode("latin-1")))


def values(facts, *places):
    return {fact.value for fact in facts if fact.place in places}


def findable(facts):
    """The user's lines that are in a file or in git."""
    return values(facts, "files", "index", "history", "messages")


def lines_kept_in(folder):
    """The user's lines in the plain files and the git packs of rig's `kept` folder."""
    lines = set()
    for path in folder.rglob("*"):
        if path.suffix == ".pack":
            with tempfile.TemporaryDirectory() as scratch:
                git(scratch, "init", "-q", "--bare", "--template=")
                git(scratch, "index-pack", "--stdin", stdin=path.read_bytes())
                lines.update(USERS_LINE.findall(git(scratch, "cat-file", "--batch-all-objects", "--batch")))
        elif path.is_file():
            lines |= _lines_in(path)
    return lines


class Meanwhile:
    """What the user has done since a draft began, or since a change set was held."""

    def __init__(self, start):
        self._start, self._added, self._removed = start, set(), set()

    def note(self, added, removed):
        self._added |= added
        self._removed |= removed

    def undone(self, before, after):
        """What a landing that led from `before` to `after` took back of it.

        Only what still stood before the landing counts, and only if it differs from the start: to stash a line and
        pop it again is not to write it. A line may move to another file. One that was removed must not be back in the
        file that it was removed from. In another, it is a copy that the agent made.
        """
        standing = self._added & before

        def new_lines(place):
            return values(standing, place) - values(self._start, place)

        # To commit a rename that was there at the start is to commit its lines, although none of them is new.
        committed = {fact for fact in standing - self._start if fact.place == "head"}
        renamed = values({fact for fact in committed if fact._replace(place="files") in self._start}, "head")
        in_files = (new_lines("files") | new_lines("head") | renamed) & values(before, "files")
        gone = {Fact("files", "", line) for line in in_files - values(after, "files")}
        gone |= {Fact("index", "", line) for line in new_lines("index") - values(after, "index")}
        gone |= {fact for fact in standing - self._start - after if fact.place in ("branches", "stashes", "tags")}
        back = {fact for fact in (self._removed & self._start & after) - before if fact.place not in ("index", "head")}
        return sorted([*(f"gone from {fact}" for fact in gone), *(f"back in {fact}" for fact in back)])
