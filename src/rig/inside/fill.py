"""Fills a new named draft. It finds the project as a call does, and so has only stand-ins for secrets.

Source files and git's state are copied, so that they hold still. It leaves out git's objects, which never change, and
large ignored folders, which the draft sees copy-on-write. Each text also goes to the end of one file, the draft's base.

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
# The kinds of path that are not copied.
SHOWN, OBJECTS = "shown", "objects"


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


class Copier:
    """Paths start at the top of the project, which is the current folder."""

    def __init__(self, ignored: set[str], texts: str, max_bytes: int) -> None:
        """No file that a command writes may pass `max_bytes`, so the base may come in several parts."""
        self._ignored, self._texts_folder, self._max_bytes = ignored, texts, max_bytes
        self._end = 0
        self._begin_part()
        self.records: list[str] = []

    def _begin_part(self) -> None:
        descriptor = os.open(f"{self._texts_folder}/{self._end}", TO_CREATE, 0o600)
        self.texts, self._part_start = os.fdopen(descriptor, "wb", buffering=BLOCK), self._end

    def _note(self, path: str, kind: str, numbers: str = "", target: str = "") -> None:
        self.records.append(f"{path}\0{kind}\0{numbers}\0{target}\0")

    def copy_tree(self, root: str, place: str) -> None:
        waiting, modes = [(root, place)], []
        while waiting:
            folder, place = waiting.pop()
            try:
                source = os.open(folder, TO_LIST)
            except PermissionError:  # The draft has the rights there that a command has.
                self._note(folder, SHOWN)
                continue
            except (FileNotFoundError, NotADirectoryError):  # It went while the rest was copied.
                continue
            os.mkdir(place, 0o700)
            modes.append((place, mode := stat.S_IMODE(os.fstat(source).st_mode)))
            self._note(folder, "folder", str(mode))
            target = os.open(place, TO_LIST)
            waiting += [(child(folder, name), f"{place}/{name}") for name in self._copy_folder(folder, source, target)]
            os.close(source)
            os.close(target)
        for place, mode in reversed(modes):
            os.chmod(place, mode)

    def _copy_folder(self, folder: str, source: int, target: int) -> list[str]:
        """Returns the names of its subfolders."""
        subfolders = []
        for each in list(os.scandir(source)):
            path = child(folder, each.name)
            try:
                if path in self._ignored and is_large(path):
                    self._note(path, SHOWN)
                elif each.is_file(follow_symlinks=False):
                    self._copy_file(path, each.name, source, target)
                elif not each.is_dir(follow_symlinks=False):
                    self._copy_other(path, each.name, source, target)
                elif holds_objects(path):
                    self._note(path, OBJECTS)
                else:
                    subfolders.append(each.name)
            except PermissionError:
                self._note(path, SHOWN)
            except FileNotFoundError:
                continue
        return subfolders

    def _copy_other(self, path: str, name: str, source: int, target: int) -> None:
        """A socket or a device is left out."""
        mode = os.lstat(name, dir_fd=source).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(leads_to := os.readlink(name, dir_fd=source), name, dir_fd=target)
            self._note(path, "link", "0", leads_to)
        elif stat.S_ISFIFO(mode):
            os.mkfifo(name, stat.S_IMODE(mode), dir_fd=target)
            self._note(path, "fifo", str(stat.S_IMODE(mode)))

    def _copy_file(self, path: str, name: str, source: int, target: int) -> None:
        """This runs for every source file, so it makes as few system calls as it can."""
        original = os.open(name, TO_READ, dir_fd=source)
        try:
            status, offset = os.fstat(original), self._end
            if status.st_size > min(MAX_FILE_BYTES, self._max_bytes) or not stat.S_ISREG(status.st_mode):
                self._note(path, SHOWN)
                return
            if offset + status.st_size > self._part_start + self._max_bytes:
                self.texts.close()
                self._begin_part()
            mode, left = stat.S_IMODE(status.st_mode), status.st_size
            copy = os.open(name, TO_CREATE, mode, dir_fd=target)
            # To ask for a whole block would map and unmap that much memory for each small file.
            while left and (block := os.read(original, min(left, BLOCK))):
                left -= len(block)
                self._end += self.texts.write(block)
                while block:
                    block = block[os.write(copy, block) :]
        finally:
            os.close(original)
        if mode > 0o777:  # Writing takes these bits away.
            os.fchmod(copy, mode)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        made = os.fstat(copy)
        os.close(copy)
        self._note(
            path, "file", f"{mode} {self._end - offset} {made.st_mtime_ns} {offset} {made.st_ino} {made.st_ctime_ns}"
        )


def main() -> None:
    order = marshal.loads(sys.stdin.buffer.read())
    os.umask(0)
    os.chdir(order["top"])
    try:
        copier = Copier(order["ignored"], order["texts"], order["max_bytes"])
        for root, place in order["trees"]:
            copier.copy_tree(root, place)
        copier.texts.close()
    except OSError as error:
        sys.exit(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
    sys.stdout.buffer.write(os.fsencode("".join(copier.records)))


if __name__ == "__main__":
    main()
