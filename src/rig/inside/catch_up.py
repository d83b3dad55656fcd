"""Makes a lasting view show what the user has changed. An overlay does not notice changes below it.

It finds the view in the project's place, and the project as a new call would see it under a prefix. So it has only
stand-ins for secrets. Writing through the view is also what makes a development server reload.

Its input is an order, as session/live/follower.py writes it. Its output is fields that end in NULs. The first says what
became of git's directories: "same", "written", "busy", or "partly" if their values were written but a folder there
would not go. Then comes each path that it has dealt with, and the stamp that it left there, or "-" if it wrote nothing.
"""

import contextlib
import errno
import fcntl
import marshal
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

# A file that the view shows already is written again, up to this size, so that its watchers hear of it.
MAX_ANNOUNCED = 1 << 20
# The parts of a git directory that are not compared, and those that only ever gain files.
APART, ONLY_GROW = ("logs", "modules", "worktrees", "rr-cache"), ("objects", "lfs")
# A git that has just started is given this long to take its lock first.
HEAD_START_SECONDS = 0.05
NOT_WRITTEN, REMOVED = "-", ""


class Busy(Exception):
    """The view's own programs are at work there."""


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def look(status: os.stat_result | None) -> tuple[int, ...]:
    if not status:
        return ()
    return (status.st_mode,) if is_folder(status) else (status.st_mode, status.st_size, status.st_mtime_ns)


def names_in(folder: str) -> list[str]:
    return os.listdir(folder) if is_folder(status_of(folder)) else []


def blocks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            yield block


def retry(error: type[OSError], attempt: Callable[[], int]) -> int:
    for _ in range(100):
        with contextlib.suppress(error):
            return attempt()
        time.sleep(0.002)
    return attempt()


class View:
    """`left` are the paths that hold work of its own. Whatever changed in it after `since` may do so too."""

    def __init__(self, source: str, since: int, left: set[str]) -> None:
        self.source, self.since, self.left = source, since, left
        self.done: dict[str, str] = {}
        self.modes: dict[str, int] = {}

    def try_to_show(self, path: str, *, announce: bool) -> None:
        try:
            self.show(path, announce=announce)
        except Busy:
            self.done.pop(path, None)
        except OSError as error:
            # These come of a folder that the user has moved or removed, and pass when rig has the view forget it.
            if error.errno in (errno.ESTALE, errno.ENOENT):
                self.done.pop(path, None)
            else:  # It cannot be read or written, now or later.
                self.done.setdefault(path, NOT_WRITTEN)

    def show(self, path: str, *, announce: bool = False) -> None:
        wanted, seen = status_of(self.source + path), status_of(path)
        if is_folder(wanted) and is_folder(seen):
            for name in set(names_in(path)) - set(names_in(self.source + path)):
                self.remove(f"{path}/{name}")
        is_announced = announce and wanted and stat.S_ISREG(wanted.st_mode) and wanted.st_size <= MAX_ANNOUNCED
        are_links = wanted and seen and stat.S_ISLNK(wanted.st_mode) and stat.S_ISLNK(seen.st_mode)
        is_same = os.readlink(path) == os.readlink(self.source + path) if are_links else look(wanted) == look(seen)
        if is_same and not is_announced:
            self.done.setdefault(path, NOT_WRITTEN)
            return
        if seen and not (wanted and stat.S_IFMT(wanted.st_mode) == stat.S_IFMT(seen.st_mode) != stat.S_IFLNK):
            self.remove(path)
            seen = None
        if wanted:
            self.make(path, wanted, seen)

    def remove(self, path: str) -> None:
        seen = status_of(path)
        if path in self.left or (seen and not is_folder(seen) and seen.st_ctime_ns > self.since):
            raise Busy
        for name in names_in(path):
            self.remove(f"{path}/{name}")
        self.open_up(os.path.dirname(path))
        (os.rmdir if is_folder(seen) else os.unlink)(path)
        self.done[path] = REMOVED

    def open_up(self, folder: str) -> None:
        if not status_of(folder):
            self.show(folder)
        if not os.access(folder, os.W_OK):
            self.modes.setdefault(folder, stat.S_IMODE(os.lstat(folder).st_mode))
            os.chmod(folder, 0o700)

    def make(self, path: str, wanted: os.stat_result, seen: os.stat_result | None) -> None:
        if not seen:
            self.open_up(os.path.dirname(path))
        if stat.S_ISREG(wanted.st_mode):
            self.write(path, wanted, seen)
            return
        if is_folder(wanted):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(wanted.st_mode))
        elif stat.S_ISLNK(wanted.st_mode):
            os.symlink(os.readlink(self.source + path), path)
            os.utime(path, ns=(0, wanted.st_mtime_ns), follow_symlinks=False)
        self.note(path, status_of(path))

    def write(self, path: str, wanted: os.stat_result, seen: os.stat_result | None) -> None:
        """In place, so that a database which the view has open stays the same file."""
        if seen and seen.st_ctime_ns > self.since:
            raise Busy
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | (0 if seen else os.O_CREAT | os.O_EXCL), 0o600)
        except FileExistsError:
            raise Busy from None
        except OSError:  # It is read-only, someone else's, or a program that is running.
            self.remove(path)
            descriptor, seen = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), None
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # Whoever opens it meanwhile then waits, and finds it whole.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            if seen and look(os.fstat(descriptor)) != look(seen):
                raise Busy
            file.writelines(blocks_of(self.source + path))
            file.truncate()
            os.fchmod(descriptor, stat.S_IMODE(wanted.st_mode))
            # The time of its last reading tells rig whether the agent has seen this version.
            os.utime(descriptor, ns=(0, wanted.st_mtime_ns))
            self.note(path, os.fstat(descriptor))

    def note(self, path: str, status: os.stat_result | None) -> None:
        stamp = (*look(status), status.st_ctime_ns) if status else ()
        self.done[path] = " ".join(map(str, stamp))


class GitInView:
    """They become the user's all together, or not at all. `settled` is the prefix of their last values."""

    def __init__(self, view: View, folders: list[str], git: str, settled: str) -> None:
        self.view, self.folders, self._git, self._settled = view, folders, git, settled
        self._indexes = {f"{folder}/index" for folder in folders}

    def _is_same_index(self, index: str, prefix: str) -> bool:
        """`git status` writes an index anew, and only git can tell that it holds the same."""
        import subprocess

        if look(status_of(index)) == look(status_of(prefix + index)):
            return True
        listing = ["-c", "core.fsmonitor=false", "ls-files", "-z", "--stage", "-v"]
        folder = common = os.path.dirname(index)
        if status_of(f"{folder}/commondir"):
            common = os.path.join(folder, os.fsdecode(b"".join(blocks_of(f"{folder}/commondir"))).rstrip("\n"))
        variables = os.environ | {"GIT_COMMON_DIR": self.view.source + common}  # The view's settings may be leased.
        one, other = (
            subprocess.run(
                [self._git, f"--git-dir={os.path.dirname(each)}", *listing], capture_output=True, env=variables
            )
            for each in (index, prefix + index)
        )
        return (one.returncode, one.stdout) == (other.returncode, other.stdout)

    def _files(self, path: str) -> set[str]:
        """On either side, from this path down."""
        names = {*names_in(path), *names_in(self.view.source + path)}
        if path in self.folders and status_of(self.view.source + path):
            names = {*names.difference(APART, ONLY_GROW), "logs/refs/stash"}
        below = (self._files(f"{path}/{name}") for name in names if not name.startswith("rig-index"))
        return {path}.union(*below) - (self.view.left - self._indexes)

    def _differs(self, path: str) -> bool:
        wanted, seen = status_of(self.view.source + path), status_of(path)
        if path.endswith(".lock") or (is_folder(wanted) and is_folder(seen)) or look(wanted) == look(seen):
            return False
        if path in self._indexes:
            return not self._is_same_index(path, self.view.source)
        are_files = wanted and seen and wanted.st_mode == seen.st_mode and stat.S_ISREG(seen.st_mode)
        return not are_files or list(blocks_of(path)) != list(blocks_of(self.view.source + path))

    def _bring_objects(self, folder: str, since: int) -> None:
        """Most show through by themselves, but not one that git has looked for before."""
        is_new = (status := status_of(self.view.source + folder)) is not None and status.st_ctime_ns >= since
        for name in names_in(self.view.source + folder):
            if len(name) <= len("incomplete") and is_folder(status_of(f"{self.view.source}{folder}/{name}")):
                self._bring_objects(f"{folder}/{name}", since)
            elif is_new and not name.startswith("tmp_") and not status_of(f"{folder}/{name}"):
                self._replace(f"{folder}/{name}")

    def _replace(self, path: str) -> None:
        """In one step, as git does."""
        wanted, seen = status_of(self.view.source + path), status_of(path)
        if not wanted or not stat.S_ISREG(wanted.st_mode) or is_folder(seen):
            self.view.show(path)
            return
        self.view.open_up(os.path.dirname(path))
        new = f"{os.path.dirname(path)}/rig-index.lock"  # Git passes over a name that ends so.
        with open(new, "wb") as file:
            file.writelines(blocks_of(self.view.source + path))
        os.chmod(new, stat.S_IMODE(wanted.st_mode))
        os.utime(new, ns=(wanted.st_atime_ns, wanted.st_mtime_ns))
        os.rename(new, path)
        self.view.note(path, status_of(path))

    def _is_recent(self, path: str) -> bool:
        """Whether the view's own git has just written it. What the user's writes may show through."""
        seen = None if path.endswith("/index.lock") else status_of(path)
        if not seen or is_folder(seen) or seen.st_mtime_ns <= self.view.since:
            return False
        return look(seen) != look(status_of(self.view.source + path))

    def _require_idle(self, paths: set[str]) -> None:
        if any(map(self._is_recent, paths - self._indexes)):
            raise Busy
        if not all(self._is_same_index(index, self._settled) for index in self._indexes if status_of(index)):
            raise Busy

    def _hold_back_git(self, cleanup: contextlib.ExitStack) -> None:
        """A git that finds the index locked fails. But each first opens its settings, and waits if those are leased."""
        for folder in self.folders:
            with contextlib.suppress(OSError):
                descriptor = os.open(f"{folder}/config", os.O_RDONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, descriptor)
                retry(BlockingIOError, partial(fcntl.fcntl, descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK))
        time.sleep(HEAD_START_SECONDS)

    def _lock(self, folder: str, cleanup: contextlib.ExitStack) -> None:
        os.close(retry(FileExistsError, partial(os.open, f"{folder}/index.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL)))
        cleanup.callback(self._unlock, folder)

    def _remove_users_locks(self, paths: set[str]) -> None:
        """In a repository that is newer than the view they show through, and one that was seen stays for ever."""
        for path in (path for path in paths if path.endswith(".lock") and status_of(path)):
            with contextlib.suppress(Busy, OSError):
                self.view.remove(path)

    def _unlock(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{folder}/index.lock")

    def show(self, objects_since: int, changed: list[str]) -> str:
        """Returns "same", "written" or "partly". The view may show `changed` without listing them."""
        for folder in self.folders:
            for name in ONLY_GROW:
                self._bring_objects(f"{folder}/{name}", objects_since)
        paths = {path for top in (*self.folders, *changed) for path in self._files(top)}
        self._remove_users_locks({*paths, *(f"{index}.lock" for index in self._indexes)})
        if not (differing := sorted(filter(self._differs, paths))):
            return "same"
        with contextlib.ExitStack() as cleanup:
            self._hold_back_git(cleanup)
            for folder in filter(os.path.isdir, self.folders):
                self._lock(folder, cleanup)
            self._require_idle(paths)
            # What is new comes before what goes, so that a ref which has been packed is always in one place.
            going = [path for path in differing if not status_of(self.view.source + path)]
            for path in sorted(set(differing) - set(going)):
                self._replace(path)
            for path in going:
                self.view.try_to_show(path, announce=False)
        return "partly" if any(map(status_of, going)) else "written"


def main() -> None:
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # It comes when someone waits for a file that is being written.
    order = marshal.loads(sys.stdin.buffer.read())
    view = View(order["source"], order["since"], order["left"])
    try:
        folders = GitInView(view, order["git_folders"], order["git"], order["settled"])
        git = folders.show(order["objects_since"], order["changed_in_git"])
    except (Busy, OSError):
        git = "busy"
    for path, announce in order["paths"]:
        view.try_to_show(path, announce=announce)
    for folder, mode in view.modes.items():
        with contextlib.suppress(OSError):
            os.chmod(folder, mode)
    fields = [git, *(field for pair in view.done.items() for field in pair)]
    sys.stdout.buffer.write(os.fsencode("".join(f"{field}\0" for field in fields)))


if __name__ == "__main__":
    main()
