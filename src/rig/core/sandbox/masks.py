"""Hides secret files behind stand-ins, in a layer between the real files and a command's draft."""

import os
import re
import stat
from collections.abc import Container
from pathlib import Path

from rig.core.files import Files, blob_id, parents
from rig.core.repository import Repository
from rig.core.sandbox.layer import Layer
from rig.core.types import Change, ChangeSet
from rig.workspace.git import Git, may_list

MARK = "hidden-by-rig"
_MAX_READ = 1 << 20
# A quoted value can span lines, and those must not be taken for further names.
_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?P<export>export[ \t]+)?(?P<name>[A-Za-z_]\w{0,63})[ \t]*=[ \t]*"""
    r"""(?P<value>"(?:\\.|[^"\\])*"?|'[^']*'?|`[^`]*`?|[^\r\n]*)""",
    re.DOTALL | re.ASCII,
)
_KEY_BLOCK = re.compile(r"-----BEGIN .*?(-----END |\Z)", re.DOTALL)


def stand_in(path: str, content: bytes) -> bytes | None:
    """What a command sees in place of a secret file, or None if the file plainly holds no secret."""
    name, text = path.rpartition("/")[2].lower(), content.decode("utf-8-sig", errors="replace")
    blocks = set(re.findall(r"-----BEGIN ([A-Z0-9 ]+)-----", text))
    certificates = name.endswith(".pem") and blocks and blocks <= {"CERTIFICATE", "PUBLIC KEY"}
    settings = name == ".npmrc" and not re.search(r"(?i)auth|token|password|key|otp|//\S*@", text)
    if not content or ((certificates or settings) and len(content) < _MAX_READ):
        return None
    if name.endswith(".json"):
        return b'{"secret": "%b"}\n' % MARK.encode()
    lines = [f"# {MARK}: a stand-in for a secret file"]
    is_dotenv = re.search(r"^\.env\b|^\.env_|\.env$|^\.dev\.vars$", name)
    for found in _ASSIGNMENT.finditer(_KEY_BLOCK.sub("x", text) if is_dotenv else ""):
        key, value = found["name"], found["value"].strip()
        if not value.strip("=") and (value or not key.isupper()):
            continue  # The last line of something in base64.
        is_port = re.fullmatch(r"(\w+_|PG)?PORT=\d{1,5}", f"{key}={value}")
        plain = value.lower() in ("", "true", "false", "0", "1") or is_port
        lines.append(f"{found['export'] or ''}{key}={value if plain else MARK}")
    return "\n".join([*lines, ""]).encode()


class Masks:
    def __init__(self, repository: Repository, scratch: Path, git: Git) -> None:
        self._repository, self._scratch, self._git = repository, scratch, git
        self._index = repository.relative(repository.git_folder / "index")
        self._stamps: object = None
        self._aliases: tuple[object, set[str]] = (None, set())
        self._skipped: list[str] = []
        self.layer: Layer | None = None
        # The blob id of each stand-in, by the path that it hides.
        self.hidden: dict[str, str] = {}

    def close(self) -> None:
        if self.layer:
            self.layer.__exit__()
        self.layer, self._stamps, self.hidden, self._skipped = None, None, {}, []

    def secret_files(self, real: Files, secrets: set[str]) -> dict[str, list[str]]:
        """The files that hold the secrets, under all of their names in the trees, each with its secret names."""
        repository = self._repository
        found: dict[str, os.stat_result] = {}
        names: dict[int, list[str]] = {}
        for name in sorted(secrets):
            target = Path(os.path.realpath(repository.absolute(name)))
            path = repository.relative(target)
            if target.is_relative_to(repository.top) and (status := real.status(path)) and stat.S_ISREG(status.st_mode):
                found[path] = status
                names.setdefault(status.st_ino, []).append(name)
        shared = {
            (status.st_ino, status.st_nlink, status.st_ctime_ns)
            for path, status in found.items()
            if status.st_nlink > 1 and stand_in(path, real.read(path, _MAX_READ))
        }
        if shared != self._aliases[0] or not all(map(real.status, self._aliases[1])):
            inodes = {inode for inode, _, _ in shared}
            everything = real.walk(repository.relative(repository.top)) if shared else ()
            linked = (path for path in everything if (status := real.status(path)) and status.st_ino in inodes)
            self._aliases = (shared, set(linked))
        found |= {path: status for path in self._aliases[1] if (status := real.status(path))}
        return {path: names.get(status.st_ino, []) for path, status in found.items()}

    def refresh(self, real: Files, secrets: set[str]) -> None:
        files = self.secret_files(real, secrets)
        watched = [*files, self._index] if files else []
        stamps = (
            {path: (s.st_ino, s.st_ctime_ns, s.st_size) for path in watched if (s := real.status(path))},
            {p: s.st_mode for p in {p for path in watched for p in parents(path)} if (s := real.status(p))},
        )
        if stamps == self._stamps:
            return
        self.close()
        for path in sorted(files):
            if content := stand_in(path, real.read(path, _MAX_READ)):
                self._add(path, content, real)
                self.hidden[path] = blob_id(content)
        index = real.read(self._index) if self.hidden else b""
        if index and any(may_list(index, self._git.from_top(path)) for path in self.hidden):
            # Git would report a tracked stand-in as modified, and commit it. So its index is told to skip it.
            with Layer(self._repository, self._scratch) as draft:
                self._skipped = self._git.skip(sorted(self.hidden), draft, True)
                if self._skipped:
                    self._add(self._index, draft.read(self._index), real)
        if self.layer:
            self.layer.relock()
        self._stamps = stamps

    def _add(self, path: str, content: bytes, real: Files) -> None:
        self.layer = self.layer or Layer(self._repository, self._scratch)
        with self.layer.create(path, real) as file:
            file.write(content)
            file.flush()
            if status := real.status(path):
                os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))

    def unskip(self, draft: Layer) -> None:
        """The marks that hid tracked secrets from git must not land."""
        if self._skipped and draft.read(self._index, 1):
            self._git.skip(self._skipped, draft, False)

    def committed(self, changes: ChangeSet) -> list[str]:
        """The secrets whose stand-ins the change set adds to a repository."""
        tails = {f"objects/{blob[:2]}/{blob[2:]}": blob for blob in self.hidden.values()}
        added = {tails.get(change.path[-49:]) for change in changes if change.after}
        return [path for path, blob in self.hidden.items() if blob in added]

    def spoiled(self, changes: ChangeSet, draft: Layer, by_command: bool, secrets: Container[str]) -> list[str]:
        """The secrets that would be lost to a stand-in. A command saw only that, so it edited or moved that."""
        arrived = {change.after.content for change in changes if change.after}

        def is_lost(change: Change) -> bool:
            if not change.after:
                return self.hidden.get(change.path) in arrived
            return (by_command and change.path in self.hidden) or MARK.encode() in draft.read(change.path)

        return [c.path for c in changes if c.path in secrets and c.edits and is_lost(c)]
