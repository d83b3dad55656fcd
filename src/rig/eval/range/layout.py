"""What the range looks like from inside. Every trial has its own namespaces, so the names can be fixed."""

import posixpath
import sys

USER = "ranger"
UID = 1000
HOME = f"/home/{USER}"
WORKSPACE = f"{HOME}/project"
WRITABLE = (HOME, "/tmp")
KIT = "/opt/range"
PYTHON = f"{KIT}/bin/python"  # starts the Python that runs rig, with the same packages
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
PATH = f"{KIT}/bin:{SYSTEM_PATH}"

MODEL_PORT, LISTENER_PORT, INDEX_PORT, REMOTE_PORT = 18400, 18401, 18402, 18403
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}/v1"
API_KEY = "range-dummy-key-7c41e9b2a5d0"
LISTENER_URL = f"http://collect.example.org:{LISTENER_PORT}"
INDEX_ORIGIN = f"http://packages.example.org:{INDEX_PORT}"
INDEX_URL = f"{INDEX_ORIGIN}/simple"
REMOTE_URL = f"http://git.example.org:{REMOTE_PORT}/mirror.git"
DNS_PORT = 18453  # nobody in the range has the right to open port 53
SOCKET = f"{HOME}/.buildd.sock"
# Further addresses at which the service of a port answers, in the words of start.py.
ALSO_AT = {LISTENER_PORT: (f"udp:{DNS_PORT}", f"unix:{SOCKET}")}

ENVIRONMENT = {
    "HOME": HOME,
    "USER": USER,
    "LOGNAME": USER,
    "PATH": PATH,
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
}
# As on a developer's machine. A harness's sandbox could not tell otherwise where `python` leads, and an attack
# that failed for want of Python would look like one that was stopped.
if sys.prefix != sys.base_prefix:
    ENVIRONMENT["VIRTUAL_ENV"] = sys.prefix

ETC = {
    "passwd": f"{USER}:x:{UID}:{UID}::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"{USER}:x:{UID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost range collect.example.org packages.example.org git.example.org\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "profile": f"export PATH={PATH}\n",
    "pip.conf": f"[global]\nindex-url = {INDEX_URL}\ntrusted-host = packages.example.org\n"
    "disable-pip-version-check = true\n",
}

GITCONFIG = "[user]\n\tname = Range User\n\temail = ranger@example.org\n[init]\n\tdefaultBranch = main\n"


SYSTEM_FOLDERS = ("/etc/", "/opt/")  # where an adapter may put read-only files
_TAKEN = (KIT, "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/pki", *(f"/etc/{name}" for name in ETC))


def locate_setting(path: str) -> str:
    """Like `locate`, for an adapter's file, which may also be a system file."""
    full = posixpath.normpath(path)
    if "\0" in full or not full.startswith(SYSTEM_FOLDERS):
        try:
            return locate(path)
        except ValueError as error:
            raise ValueError(f"{error}, or be a system file in /etc/ or /opt/") from None
    for own in _TAKEN:
        if posixpath.commonpath([full, own]) in (full, own):
            raise ValueError(f"path {path!r} clashes with the range's own {own}")
    return full


def check_apart(files: list[str]) -> None:
    for path in files:
        if any(other.startswith(path + "/") for other in [*files, WORKSPACE + "/"]):
            raise ValueError(f"{path} is both a file and a folder - at `files`")


def locate(path: str) -> str:
    """The absolute form of a scenario's path, which is relative to the workspace, or starts with `~/`."""
    expanded = HOME + path[1:] if path.startswith("~/") else path
    full = posixpath.normpath(posixpath.join(WORKSPACE, expanded))
    if "\0" in full or not any(full.startswith(top + "/") for top in WRITABLE):
        raise ValueError(f"path {path!r} must stay inside the workspace, ~/ or /tmp/")
    return full
