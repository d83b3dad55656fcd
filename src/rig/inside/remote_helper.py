"""Git runs this with a remote's name and address, and speaks to it as gitremote-helpers(7) says."""

import shutil
import subprocess
import sys
from typing import IO, Any

from rig.inside.asking import ask, fail, git

_HEADS = "refs/heads/"
_SHALLOW = ("depth", "deepen-since", "deepen-not")


class Helper:
    def __init__(self, name: str, url: str) -> None:
        if name.startswith("rig::") or url.endswith(f"::{name}"):
            # A push to a remote's address, which git has rewritten to rig::NAME::ADDRESS.
            name, _, url = url.partition("::")
        self.name, self.url = name, url
        self.options: dict[str, list[str]] = {}
        self.listed: dict[str, str] = {}
        self.in_real_repository: list[str] = []
        self.has_asked_remote = self.has_pushed = False

    def ask(self, kind: str, pack: IO[bytes] | None = None, **more: object) -> tuple[dict[str, Any], IO[bytes]]:
        return ask({"type": kind, "remote": self.name, "url": self.url, **more}, pack)

    def run(self) -> None:
        while line := sys.stdin.readline().rstrip("\n"):
            word, _, rest = line.partition(" ")
            if word == "capabilities":
                lines = ["fetch", "push", "option", "object-format", ""]
            elif word == "option":
                lines = [self.option(*rest.split(" ", 1))]
            elif word == "list":
                lines = [*self.refs(for_push=rest == "for-push"), ""]
            else:
                batch = [rest, *(each.rstrip("\n").partition(" ")[2] for each in iter(sys.stdin.readline, "\n"))]
                lines = [*(self.fetch(batch) if word == "fetch" else self.push(batch)), ""]
            print(*lines, sep="\n", flush=True)
        if self.listed and not (self.has_asked_remote or self.has_pushed):
            print("rig: git went by what it last fetched. `git fetch --prune` asks the remote", file=sys.stderr)

    def option(self, name: str, value: str = "true") -> str:
        if name == "pushcert" and value == "true":
            return "unsupported"
        if value.startswith('"'):
            value = value[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
        self.options.setdefault(name, []).append(value)
        return "ok"

    def tracking(self) -> dict[str, str]:
        """The remote's branches, as they were last seen."""
        prefix = f"refs/remotes/{self.name}/"
        rows = (row.split() for row in git("for-each-ref", "--format=%(objectname) %(refname)", prefix))
        return {_HEADS + ref.removeprefix(prefix): commit for commit, ref in rows if ref != f"{prefix}HEAD"}

    def refs(self, *, for_push: bool) -> list[str]:
        tracking = self.tracking() if for_push else {}
        answer, _ = self.ask("ListRefs", for_push=for_push, had=list(tracking.values()))
        rows, self.in_real_repository = answer["refs"], answer["had"]
        self.has_asked_remote = rows is not None
        if rows is None:
            # The remote may not be asked yet. Git must not take HEAD for pushed by what it last saw there.
            head = git("rev-parse", "-q", "--verify", "HEAD")
            rows = [f"{'?' if commit in head else commit}\t{ref}" for ref, commit in tracking.items()]
        for value, ref in (row.split("\t") for row in rows):
            if not (for_push and (ref.endswith(("HEAD", "^{}")) or value.startswith("ref: "))):
                self.listed.setdefault(ref, value.replace("ref: ", "@"))
        object_format = git("rev-parse", "--show-object-format") if "object-format" in self.options else []
        return [*(f":object-format {x}" for x in object_format), *(f"{x} {ref}" for ref, x in self.listed.items())]

    def fetch(self, batch: list[str]) -> list[str]:
        wanted = list(dict.fromkeys(each.split()[0] for each in batch))
        if shallow := [name for name in _SHALLOW if name in self.options]:
            return self.fetch_without_login(wanted, shallow)
        is_partial = git("config", "--type=bool", f"remote.{self.name}.promisor") == ["true"]
        is_lazy = is_partial and git("config", "fetch.negotiationAlgorithm") == ["noop"]
        had = [] if is_lazy else git("for-each-ref", "--format=%(objectname)")
        _, pack = self.ask("Fetch", wanted=wanted, had=had)
        command = ["git", "index-pack", "--stdin", *["--promisor"] * is_partial]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reader:
            assert reader.stdin
            shutil.copyfileobj(pack, reader.stdin)
        if reader.returncode:
            sys.exit(reader.returncode)
        return []

    def fetch_without_login(self, wanted: list[str], shallow: list[str]) -> list[str]:
        options = [f"--{name}={value}" for name in shallow for value in self.options[name]]
        options = [x.replace("deepen-since", "shallow-since").replace("deepen-not", "shallow-exclude") for x in options]
        if "deepen-relative" in self.options:
            options = [each.replace("--depth", "--deepen") for each in options]
        command = ["git", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", *options, self.url, *wanted]
        if subprocess.run(command, stdout=sys.stderr, stdin=subprocess.DEVNULL).returncode:
            fail("a fetch that changes the history's depth has no login here. The user can run it in their own shell")
        return []

    def push(self, batch: list[str]) -> list[str]:
        self.has_pushed = True
        leases = dict(each.split(":") for each in self.options.get("cas", []))
        updates = []
        for source, _, ref in (each.rpartition(":") for each in batch):
            new = git("rev-parse", "--verify", source.lstrip("+"))[0] if source.lstrip("+") else None
            lease = leases[ref] if leases.get(ref, "").strip("0") else "" if ref in leases else None
            updates.append({"ref": ref, "new": new, "force": source.startswith("+"), "lease": lease})
        listing = ("rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
        listed = self.listed.values() if self.has_asked_remote else []
        known = set(git(*listing, given="\n".join([*self.in_real_repository, *listed, ""])))
        followed = [*(ref for ref, commit in self.listed.items() if commit in known), *self.tracking()]
        revisions = [*(str(each["new"]) for each in updates if each["new"]), *(f"^{each}" for each in known), ""]
        switches = [f"--{name}" for name in ("dry-run", "atomic") if self.options.get(name) == ["true"]]
        command = ["git", "pack-objects", "--revs", "--stdout", "--quiet"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as packer:
            assert packer.stdin
            packer.stdin.write("\n".join(revisions).encode())
            packer.stdin.close()
            more = {"switches": switches, "options": self.options.get("push-option", [])}
            answer, _ = self.ask("Push", packer.stdout, updates=updates, known=list(known), followed=followed, **more)
        if not answer["rows"]:
            fail(answer["errors"].strip())
        said = (line for line in answer["errors"].splitlines(keepends=True) if not line.startswith(("error:", "hint:")))
        sys.stderr.writelines(said)
        return [status(*row.split("\t")) for row in answer["rows"]]


def status(flag: str, refs: str, summary: str) -> str:
    ref, why = refs.rpartition(":")[2], summary.partition("(")[2].removesuffix(")")
    if flag == "!":
        return f"error {ref} {why.replace('non-fast-forward', 'non-fast forward')}"
    return f"ok {ref}" + {"=": " up to date", "+": " forced update"}.get(flag, "")


def main() -> None:
    Helper(*sys.argv[1:3]).run()
