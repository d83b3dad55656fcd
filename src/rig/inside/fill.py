"""Fills a new named draft. It finds the project as a call does, and so has only stand-ins for secrets.

Source files and git's state are copied, so that they hold still. It leaves out git's objects, which never change, and
large ignored folders, which the draft sees copy-on-write. Each text also goes to a part of the draft's base.

Its input is an order, as session/named/making.py writes it. Its output is four fields for each path, each ending in a
NUL: the path, its kind, the numbers of a `BaseFile`, and a link's target. It imports little, to start quickly.
"""

import marshal
import os
import stat
import sys

# An ignored folder or file beyond these shows through, and so does any one file beyond the last.
MAX_IGNORED_FILES, MAX_IGNORED_BYTES, MAX_FILE_BYTES = 300, 16 << 20, 256 << 20
BLOCK = 1 << 20
TO_READ, TO_CREATE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, os.O_WRONLY | os.O_CREAT | os.O_EXCL
TO_LIST = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# The kinds of record that are not of a copy. The offsets of the files after a part's record are in that part.
SHOWN, OBJECTS, PART = "shown", "objects", "part"
# A folder, its copy, and the names of some files in it.
Batch = tuple[str, str, list[str]]
BATCH, BATCHES_FOR_A_WORKER = 100, 4


def child(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def is_large(top: str) -> bool:
    """A folder's names are counted before any is looked at, which settles most folders of dependencies at once."""
    waiting, count, size = [top], 1, 0
    while count <= MAX_IGNORED_FILES and size <= MAX_IGNORED_BYTES:
        if not waiting:
            return False
        try:
            status = os.lstat(path := waiting.pop())
            names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else []
        except FileNotFoundError:
            continue
        except OSError:
            break
        waiting += [f"{path}/{name}" for name in names]
        count, size = count + len(names), size + status.st_size
    return True


def holds_objects(path: str) -> bool:
    if os.path.basename(path) != "objects" or not (".git" in path.split("/") or path.startswith("../")):
        return False
    git_folder = os.path.dirname(path).removesuffix("/lfs")
    return all(os.path.isfile(f"{git_folder}/{name}") for name in ("HEAD", "config"))


def record(path: str, kind: str, numbers: str = "", target: str = "") -> str:
    return f"{path}\0{kind}\0{numbers}\0{target}\0"


class Walk:
    """Makes all but the ordinary files. Paths start at the top of the project, which is the current folder."""

    def __init__(self, ignored: set[str]) -> None:
        self._ignored = ignored
        self.records: list[str] = []
        self.batches: list[Batch] = []
        # The mode that each copied folder gets once it is full, outermost first.
        self.modes: list[tuple[str, int]] = []

    def tree(self, root: str, place: str) -> None:
        waiting = [(root, place)]
        while waiting:
            folder, place = waiting.pop()
            try:
                mode, entries = stat.S_IMODE(os.lstat(f"{folder}/.").st_mode), list(os.scandir(folder))
            except PermissionError:  # The draft has the rights there that a command has.
                self.records.append(record(folder, SHOWN))
                continue
            except (FileNotFoundError, NotADirectoryError):  # It went while the rest was copied.
                continue
            os.mkdir(place, 0o700)
            self.modes.append((place, mode))
            self.records.append(record(folder, "folder", str(mode)))
            names = []
            for each in entries:
                path = child(folder, each.name)
                if path in self._ignored and is_large(path):
                    self.records.append(record(path, SHOWN))
                elif each.is_file(follow_symlinks=False):
                    names.append(each.name)
                elif not each.is_dir(follow_symlinks=False):
                    self.records.append(copy_other(path, f"{place}/{each.name}"))
                elif holds_objects(path):
                    self.records.append(record(path, OBJECTS))
                else:
                    waiting.append((path, f"{place}/{each.name}"))
            self.batches += [(folder, place, names[start : start + BATCH]) for start in range(0, len(names), BATCH)]


def copy_other(path: str, place: str) -> str:
    """A link or a pipe. A socket or a device is left out."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(target := os.readlink(path), place)
            return record(path, "link", "0", target)
    except FileNotFoundError:
        return ""
    if stat.S_ISFIFO(mode):
        os.mkfifo(place, stat.S_IMODE(mode))
        return record(path, "fifo", str(stat.S_IMODE(mode)))
    return ""


class Copier:
    """No file that a command writes may pass `max_bytes`, so a part of the base does not either."""

    def __init__(self, texts: str, max_bytes: int) -> None:
        self._texts_folder, self._max_bytes = texts, max_bytes
        self._records: list[str] = []
        self._begin_part()

    def _begin_part(self) -> None:
        name = f"{os.getpid()}-{len(self._records)}"
        descriptor = os.open(f"{self._texts_folder}/{name}", TO_CREATE, 0o600)
        self._texts, self._end = os.fdopen(descriptor, "wb", buffering=BLOCK), 0
        self._records.append(record(name, PART))

    def copy(self, batches: list[Batch]) -> bytes:
        """Returns the records."""
        for folder, place, names in batches:
            try:
                source = os.open(folder, TO_LIST)
            except (FileNotFoundError, NotADirectoryError):
                continue
            target = os.open(place, TO_LIST)
            for name in names:
                self._records.append(self._copy_file(child(folder, name), name, source, target))
            os.close(source)
            os.close(target)
        self._texts.close()
        return os.fsencode("".join(self._records))

    def _copy_file(self, path: str, name: str, source: int, target: int) -> str:
        """This runs for every source file, so it makes as few system calls as it can."""
        try:
            original = os.open(name, TO_READ, dir_fd=source)
        except PermissionError:
            return record(path, SHOWN)
        except FileNotFoundError:
            return ""
        status = os.fstat(original)
        mode, left = stat.S_IMODE(status.st_mode), status.st_size
        if left > min(MAX_FILE_BYTES, self._max_bytes) or not stat.S_ISREG(status.st_mode):
            os.close(original)
            return record(path, SHOWN)
        if self._end + left > self._max_bytes:
            self._texts.close()
            self._begin_part()
        copy, offset = os.open(name, TO_CREATE, mode, dir_fd=target), self._end
        # To ask for a whole block would map and unmap that much memory for each small file.
        while left and (block := os.read(original, min(left, BLOCK))):
            left -= len(block)
            self._end += self._texts.write(block)
            while block:
                block = block[os.write(copy, block) :]
        if mode > 0o777:  # Writing takes these bits away.
            os.fchmod(copy, mode)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        made = os.fstat(copy)
        os.close(copy)
        os.close(original)
        size = self._end - offset
        return record(path, "file", f"{mode} {size} {made.st_mtime_ns} {offset} {made.st_ino} {made.st_ctime_ns}")


def copy_side_by_side(batches: list[Batch], workers: int, texts: str, max_bytes: int) -> list[bytes]:
    workers, pipes = max(1, min(workers, len(batches) // BATCHES_FOR_A_WORKER)), {}
    for number in range(1, workers):
        ours, theirs = os.pipe()
        if not (worker := os.fork()):
            with open(theirs, "wb") as pipe:
                pipe.write(Copier(texts, max_bytes).copy(batches[number::workers]))
            os._exit(0)
        os.close(theirs)
        pipes[worker] = ours
    records = [Copier(texts, max_bytes).copy(batches[::workers])]
    for worker, ours in pipes.items():
        with open(ours, "rb") as source:
            records.append(source.read())
        if os.waitpid(worker, 0)[1]:
            sys.exit(1)
    return records


def main() -> None:
    order = marshal.loads(sys.stdin.buffer.read())
    os.umask(0)
    os.chdir(order["top"])
    walk = Walk(order["ignored"])
    try:
        for root, place in order["trees"]:
            walk.tree(root, place)
        records = copy_side_by_side(walk.batches, order["workers"], order["texts"], order["max_bytes"])
        for place, mode in reversed(walk.modes):
            os.chmod(place, mode)
    except OSError as error:
        sys.exit(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
    sys.stdout.buffer.write(b"".join([os.fsencode("".join(walk.records)), *records]))


if __name__ == "__main__":
    main()
