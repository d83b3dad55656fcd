"""What a command sees of the host: the system, the user's toolchains, and nothing else."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from rig.core.basics.repository import stamp_of, text_of
from rig.core.basics.settings_files import is_telling
from rig.core.basics.users_machine import is_out_of_reach
from rig.core.sandbox import toolchains
from rig.core.sandbox.group_copy import prefer_group_copy
from rig.core.sandbox.tool_state import ToolState

SYSTEM = "/usr /etc /opt /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /sys/devices/system/cpu"
SYSTEM_SECRETS = (
    "/etc/shadow* /etc/gshadow* /etc/security/opasswd /etc/ssh/ssh_host_*_key /etc/ssl/private /etc/krb5.keytab "
    "/etc/pki/tls/private /etc/letsencrypt /etc/wireguard /etc/NetworkManager/system-connections "
    "/etc/apt/auth.conf* /etc/kubernetes /etc/rancher /etc/environment /etc/credstore* /etc/rig/policy.toml "
    # An organisation's settings for an agent may hold a gateway's token. That agent, if it is wrapped, gets a copy.
    "/etc/claude-code/managed-*.json /etc/claude-code/managed-settings.d/*.json /etc/codex/*config.toml "
    "/etc/opencode/opencode.json* /etc/qwen-code/settings.json /etc/qwen-code/system-defaults.json"
)
# Tools write to these as they build. A command sees the user's copy, and its writes stay with rig.
HOME_CACHES = ".cargo/registry .cargo/git .m2/repository"
# How many levels of a shown folder are searched for secrets. Every start pays for the search.
TOOLCHAIN_LEVELS, PROJECT_LEVELS = 2, 4
Test = Callable[[str], bool]
# Takes a file's path as the policy's patterns see it, and its real place.
ContentTest = Callable[[str, str], bool]


class Mount(NamedTuple):
    """One step in building a view. The keeper says what each kind does."""

    kind: Literal[
        "show", "private", "empty", "own", "overlay", "parts", "copy", "bind", "link", "hide", "device", "file", "added"
    ]
    target: str
    sources: list[str] = []  # noqa: RUF012
    upper: str = ""


def identity(mount: Mount) -> object:
    """A file that has been replaced has to be shown again."""
    stamp = stamp_of(mount.sources[0]) if mount.kind == "file" else None
    return mount.kind, mount.target, stamp and stamp[0]


def is_shown(path: Path, view: Iterable[Mount]) -> bool:
    return any(mount.kind in ("show", "link", "file") and f"{path}/".startswith(f"{mount.target}/") for mount in view)


def trusted_program(name: str, trees: Iterable[Path]) -> str | None:
    """Like `which`, but never a program that a command could have planted."""
    for program in (Path(folder, name) for folder in os.get_exec_path()):
        runs = program.is_absolute() and os.path.isfile(program) and os.access(program, os.X_OK)
        if runs and is_out_of_reach(program, trees):
            return os.path.realpath(program)
    return None


def trusted_bubblewrap(trees: list[Path]) -> str | None:
    program = trusted_program("bwrap", trees)
    preferred = prefer_group_copy(program)
    return preferred if preferred and is_out_of_reach(preferred, trees) else program


def trusted_shell(trees: Iterable[Path]) -> str:
    return trusted_program("bash", trees) or "/bin/sh"


def host_view(
    trees: list[Path],
    environment: Mapping[str, str],
    readable: Iterable[str],
    state_root: Path,
    may_be_secret: Test,
    is_secret: Test,
    *,
    with_tool_state: bool = True,
    holds_secret: ContentTest = lambda path, place: False,
) -> list[Mount]:
    """The mounts that show the host's folders, and hide the secrets in them.

    `trees` are the folders that commands can write. `may_be_secret` is a quick test of a bare name, which saves
    asking `is_secret` about most paths.
    """
    home, trusted = Path.home().resolve(), partial(toolchains.is_trusted, trees)
    private = [home, Path("/tmp"), Path("/var/tmp"), Path("/run"), Path("/dev"), Path("/proc")]
    system = list(filter(trusted, map(Path, SYSTEM.split())))
    editable = toolchains.editable_sources(environment, trees)
    projects = [*editable, *filter(trusted, map(Path, readable))]
    shown: dict[Path, Mount] = {}
    links = {str(Path.home()): str(home)} if Path.home() != home else {}
    downloads = toolchains.downloads(toolchains.READ_ONLY, home, os.environ)
    read_only = {path: usual for usual, path in downloads.items() if trusted(path)}
    links |= {str(usual): str(path) for path, usual in read_only.items() if path != usual}
    for path in filter(os.path.isdir, (*system, *toolchains.on_path(home, environment, trees), *read_only, *projects)):
        real = path.resolve()
        # A folder that holds a private one, as /home does, is never shown.
        if path in system or not any(folder.is_relative_to(real) for folder in private):
            shown.setdefault(real, Mount("show", str(real)))
            if real != path:
                links[os.path.normpath(path)] = str(real)

    for path in filter(os.path.isfile, projects):
        real = path.resolve()
        is_kept_out = any(map(real.is_relative_to, (state_root, Path("/proc"), Path("/dev"))))
        names = {path, real}
        if not is_kept_out and not any(is_secret(str(x)[1:]) or holds_secret(x.name, str(real)) for x in names):
            shown[real] = Mount("file", str(real), [str(real)])
            if real != path:
                links[os.path.normpath(path)] = str(real)

    def visible(path: Path) -> bool:
        """Whether a folder above `path` already shows it. The nearest that is shown or private decides."""
        return next((folder in shown for folder in path.parents if folder in shown or folder in private), False)

    secrets = [path for pattern in SYSTEM_SECRETS.split() for path in Path("/").glob(pattern[1:])]
    secrets += [source / ".git" for source in editable]
    tests, of_projects = (may_be_secret, is_secret), set(map(Path.resolve, projects))
    for folder in shown:
        if folder in of_projects:
            secrets += _secrets(str(folder), folder.name, PROJECT_LEVELS, *tests, holds_secret)
        # /usr, the Nix and Guix stores and the kernel's list of CPUs are large, and hold nothing of the user's.
        elif not folder.is_relative_to("/usr") and folder.name not in ("store", "cpu"):
            # In the system's folders and toolchains, only a file with a telling name is worth reading at every start.
            secrets += _secrets(
                str(folder), folder.name, TOOLCHAIN_LEVELS, *tests, lambda *f: is_telling(f[0]) and holds_secret(*f)
            )
    hidden = {path.resolve() for path in (*secrets, state_root) if os.access(path, os.R_OK) and visible(path.resolve())}
    # Hiding a folder hides all that is in it.
    hidden = {path for path in hidden if hidden.isdisjoint(path.parents)}

    mounts = [mount for path, mount in shown.items() if not visible(path)]
    mounts += [Mount("link", path, [real]) for path, real in links.items() if not visible(Path(path))]
    mounts += [Mount("hide", str(path)) for path in hidden if not any(path.is_relative_to(tree) for tree in trees)]
    if with_tool_state:
        written = [folder for folder in map(Path.resolve, projects) if is_cache(folder, [state_root, *trees])]
        mounts += [_for_one_run("overlay", folder, [str(folder)]) for folder in written if folder in shown]
        mounts += list(_tool_state(ToolState(trees, is_secret), mounts, may_be_secret, is_secret))
    return mounts


def _for_one_run(kind: Literal["overlay", "parts", "copy"], target: Path, sources: list[str]) -> Mount:
    """What is written there goes to the sandbox's scratch folder."""
    return Mount(kind, str(target), sources, f"written/{kind}-{zlib.crc32(os.fsencode(target))}")


def _tool_state(state: ToolState, view: list[Mount], may_be_secret: Test, is_secret: Test) -> Iterator[Mount]:
    files = state.settings(lambda path: is_shown(path, view))
    for usual, folder, parts, copies in state.installed():
        search = (TOOLCHAIN_LEVELS, may_be_secret, is_secret, lambda path, place: False)
        secrets = [each for part in parts for each in _secrets(str(folder / part), part, *search)]
        # The tool looks at the usual place, and its records name the real one.
        for place in (each for each in {usual, folder} if not is_shown(each, view)):
            yield _for_one_run("parts", place, [str(folder), *parts])
            yield from (Mount("hide", str(place / x.relative_to(folder))) for x in secrets if not x.is_symlink())
        files |= {usual / name: content for name, content in copies.items()}
    for place in (each for each in files if not is_shown(each, view)):
        yield _for_one_run("copy", place, [os.fsdecode(files[place])])


def is_cache(folder: Path, kept_apart: list[Path]) -> bool:
    """Whether a readable folder is one that a tool writes to. In any other, a write should fail rather than vanish."""
    names = folder.parts[len(os.path.commonpath([folder, Path.home().resolve()]).split("/")) :]
    is_named = any(name.lower().endswith(("cache", "caches")) for name in (*names, folder.name))
    is_marked = os.path.exists(folder / "CACHEDIR.TAG") or folder.is_relative_to(os.getenv("XDG_CACHE_HOME") or "-")
    return (is_named or is_marked) and os.path.isdir(folder) and _can_overlay(folder, kept_apart)


def _can_overlay(folder: Path, kept_apart: list[Path]) -> bool:
    """The kernel refuses an overlay of a folder that has a mount below it, or that holds the overlay's own writes."""
    mounted = [Path(line.split()[1].replace("\\040", " ")) for line in text_of("/proc/self/mounts").splitlines()]
    return not any(folder in path.parents for path in (*kept_apart, *mounted))


def show_installation(path: Path, may_be_secret: Test, is_secret: Test, levels: int = TOOLCHAIN_LEVELS) -> list[Mount]:
    """One more program or folder, with its secrets hidden as a toolchain's are."""
    if not path.is_dir():
        return [Mount("file", str(path), [str(path)])]
    secrets = _secrets(str(path), path.name, levels, may_be_secret, is_secret, lambda path, place: False)
    return [Mount("show", str(path)), *(Mount("hide", str(each)) for each in secrets if not each.is_symlink())]


def _secrets(
    folder: str, name: str, levels: int, may_be_secret: Test, is_secret: Test, holds_secret: ContentTest
) -> Iterator[Path]:
    """The secret files and folders in `folder`, whose path the policy's patterns see as `name`."""
    # If a file with a meaningless name would be secret here, then every file is.
    all_secret = is_secret(f"{name}/_")
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            path = f"{name}/{entry.name}"
            suspect = all_secret or may_be_secret(entry.name)
            if entry.is_dir(follow_symlinks=False):
                if suspect and is_secret(f"{path}/_"):
                    yield Path(entry.path)
                elif levels > 1:
                    yield from _secrets(entry.path, path, levels - 1, may_be_secret, is_secret, holds_secret)
            elif suspect and is_secret(path):
                if os.path.isfile(entry) and not _is_certificate(entry.path):
                    yield Path(entry.path)
            elif holds_secret(path, entry.path):
                yield Path(entry.path)


def _is_certificate(path: str) -> bool:
    """TLS stops working without its list of authorities, which is named like a key."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        content = file.read(4 << 20) if path.endswith(".pem") else b""
        return b"BEGIN CERTIFICATE" in content and b"PRIVATE KEY" not in content
    return False


def caches(trees: list[Path], environment: Mapping[str, str], view: list[Mount]) -> dict[str, str]:
    """Where a command finds each cache, and where the user has it."""
    home, may_show = Path.home().resolve(), partial(toolchains.is_trusted_folder, trees)
    paths = [Path.home() / name for name in HOME_CACHES.split()]
    if cargo := environment.get("CARGO_HOME"):
        paths += [Path(cargo, "registry"), Path(cargo, "git")]
    found = {path.resolve(): path.resolve() for path in filter(may_show, paths)}
    for path in ToolState(trees).stores():
        if _can_overlay(path.resolve(), trees):
            found[path.resolve() if is_shown(path, view) else path] = path.resolve()
    for usual, path in toolchains.downloads(toolchains.DOWNLOADS, home, os.environ).items():
        # No mount point can be made in a folder that is shown read-only.
        if may_show(path) and (path.resolve() == usual or not is_shown(usual, view)):
            found[usual] = path.resolve()
    return {str(place): str(path) for place, path in sorted(found.items())}
