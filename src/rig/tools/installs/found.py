"""What was found out about a package manager, with the credentials taken out. Only their places are noted."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit, urlunsplit

from msgspec import Struct

from rig.core.basics.users_machine import UsersMachine
from rig.core.door.addresses import normal_host
from rig.core.door.login_places import Login, LoginPlace
from rig.core.policy.hosts import of_url as host_of
from rig.core.sandbox.box import INSTALL_FILES

Kind = Literal["python", "page", "npm", "cargo", "go", "git", "plain"]
NO_PROGRAM = "It is not installed outside the workspace."
# Some services put a token in the path. It is a long run of letters and digits, where a name would have words.
TOKEN = re.compile(r"(?=[A-Za-z0-9]*[0-9])(?=[A-Za-z0-9]*[A-Za-z])[A-Za-z0-9]{16,}")
_CREDENTIAL = re.compile(r"://[^/\s]*@|(?im:^[^#;\n]*(_auth\w*|_password|token)\s*=)")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----")


class UsersIndex(Struct):
    kind: Kind
    url: str
    # Its own host, and then those that it sends downloads to.
    hosts: list[str]
    # Addresses from which its packages are downloaded.
    downloads: list[str] = []
    # By origin. Their paths are filled in once the downloads are known.
    logins: dict[str, Login] = {}


def origin_of(url: str) -> str:
    scheme = urlsplit(url).scheme
    return f"{scheme}://{host_of(url)}".removesuffix(":443" if scheme == "https" else ":80")


def kept_at(
    sent_as: Literal["Basic", "Bearer", "plain"], *places: LoginPlace, named_by: tuple[LoginPlace, str] | None = None
) -> Login | None:
    """A login, if there is one in those places."""
    login = Login("", (), places, sent_as, named_by)
    return login if places[-1].read() and login.read() else None


def naming(place: LoginPlace, address: str) -> tuple[LoginPlace, str]:
    """A login's `named_by`, for a place that gives this address."""
    return place, urlsplit(address).netloc.rpartition("@")[2]


class FoundSetup:
    """What one package manager needs inside. `notes` tell the user of logins, and of what will not work."""

    def __init__(self, name: str, machine: UsersMachine) -> None:
        self.name, self.machine = name, machine
        self.indexes: list[UsersIndex] = []
        self.folders: list[str] = []
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.hidden: list[str] = []
        self.notes: list[str] = []
        self.authorities: list[str] = []
        self.authority_paths: list[str] = []
        # The tool's own files and variables, in which an address may have a login. The last one wins.
        self.sources: list[str] = []
        self.user_folder = Path(machine.variables.get("XDG_CONFIG_HOME") or Path.home() / ".config")

    def refuse_links_into_workspace(self, *files: Path) -> None:
        """The program would read these by itself, and a repository of dotfiles may be the workspace."""
        if any(os.path.exists(file) and not self.machine.is_trusted(file) for file in files):
            raise PermissionError

    def reads(self, *files: str | Path, prefix: str | tuple[str, ...] = ()) -> None:
        """Take note of the tool's settings files, and of its variables, which start with `prefix` in either case."""
        self.sources += [str(file) for file in files if self.machine.text(file)]
        self.sources += [f"${name}" for name in self.machine.variables if name.upper().startswith(prefix)]

    def index(self, kind: Kind, address: str, login: Login | None = None) -> str:
        """Take note of an index, and return its address as the sandbox may see it."""
        scheme = re.match(r"(sparse|registry|git)\+", address)
        prefix = scheme[0] if scheme else ""
        parts = urlsplit(address.removeprefix(prefix))
        if parts.scheme in ("", "file"):
            path = os.path.expanduser(unquote(parts.path) if parts.scheme else address)
            self._folder(path, kind)
            return address if parts.scheme else path
        path = "/".join("hidden-by-rig" if TOKEN.search(name) else name for name in parts.path.split("/"))
        url = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, "", ""))
        if "@" in parts.netloc:
            key = (f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}",)
            in_urls = (kept_at("Basic", LoginPlace(source, "url", key)) for source in reversed(self.sources))
            login = login or next(filter(None, in_urls), None)
        if ("@" in parts.netloc and not login) or parts.query or path != parts.path:
            self.needs_login(url)
        if not host_of(url):
            self.notes.append(f"{url} is not reached over HTTP, so it does not work in the sandbox.")
            return prefix + url
        index = next((each for each in self.indexes if each.url.rstrip("/") == url.rstrip("/")), None)
        if not index:
            self.indexes.append(index := UsersIndex(kind, url, [host_of(url)]))
        self.add_login(index, url, login)
        return prefix + url

    def add_login(self, index: UsersIndex, url: str, login: Login | None = None) -> None:
        """For one of the index's hosts. pip, uv and Go fall back on the netrc file."""
        origin, parts = origin_of(url), urlsplit(url)
        file = os.path.expanduser(self.machine.variables.get("NETRC") or "~/.netrc")
        if index.kind in ("python", "page", "go") and origin not in index.logins and os.path.exists(file):
            if self.machine.is_trusted(file):
                for name in (parts.netloc, parts.hostname or ""):
                    login = login or kept_at("Basic", LoginPlace(file, "netrc", (name,)))
            else:
                self.note(f"rig takes no login from {file}, which leads into a folder that an agent has worked in.")
        if login and index.kind == "git":
            self.needs_login(url)
        elif login:
            with contextlib.suppress(ValueError):  # The door reaches no host with such a name.
                normal_host(parts.hostname or "")
                index.logins[origin] = login

    def needs_login(self, where: str) -> None:
        self.note(
            f"rig cannot carry your login for {where}. What needs it fails in the sandbox: "
            "install that yourself, or with `rig exec --outside`."
        )

    def lacks_login(self, where: str) -> None:
        self.note(
            f"Your login for {where} is empty. If a variable holds it, set that and run `rig allow installs` again."
        )

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _folder(self, path: str, kind: Kind) -> None:
        if not self.machine.is_trusted(path) or not os.path.isdir(path):
            return
        found = [path]
        if kind == "python":
            # The pages of an index in a folder often link to files in a folder beside it.
            page = next(Path(path).glob("*/index.html"), None)
            for link in re.findall(r'href="([^"#]+)', self.machine.text(page))[:1] if page else []:
                target = os.path.normpath(os.path.join(os.path.dirname(page or ""), unquote(urlsplit(link).path)))
                if Path(target).parent.parent == Path(path).parent:
                    found.append(os.path.dirname(target))
        self.folders += [folder for folder in map(os.path.normpath, found) if folder not in self.folders]

    def file(self, name: str, text: str) -> str:
        """Give the sandbox a file, and return its path there. One under `root/` or `home/` is in that place too."""
        self.files[name] = text
        return f"{INSTALL_FILES}/{name}"

    def authority(self, path: str) -> str:
        """A list of certificate authorities, as a path in the sandbox. A private key beside them is left out."""
        path = os.path.expanduser(path)
        text = self.machine.text(path)
        certificates = "".join(f"{each}\n" for each in _CERTIFICATE.findall(text))
        if not certificates:
            return path
        self.authorities.append(certificates)
        if os.path.realpath(path).startswith(("/etc/ssl/certs/", "/etc/pki/ca-trust/")) and "PRIVATE" not in text:
            path = os.path.realpath(path)  # The sandbox shows the system's list, which is then always up to date.
        else:
            path = self.file(f"{self.name}-authorities-{len(self.authorities)}.crt", certificates)
        self.authority_paths.append(path)
        return path

    def pass_authorities(self, *variables: str) -> None:
        for name in variables:
            if path := self.machine.variables.get(name):
                self.variables[name] = self.authority(path)

    def hide_if_it_holds_credentials(self, *files: str | Path) -> None:
        """The sandbox shows the system's folders, and with them any settings files that are there."""
        for file in files:
            text = self.machine.text(file)
            paths = (urlsplit(url).path for url in re.findall(r"https?://[\w.:-]+/\S*", text))
            if _CREDENTIAL.search(text) or any(map(TOKEN.search, paths)):
                self.hidden.append(os.path.realpath(file))
