"""Turns the indexes that were found into what the door needs: where each login is kept, and which paths it may read."""

import glob
import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from rig.core.door.login_places import Login
from rig.core.policy.hosts import of_url
from rig.tools.installs.found import TOKEN, UsersIndex, origin_of

_PYTHON_FILES = (".whl", ".tar.gz", ".zip", ".whl.metadata", ".tar.gz.metadata")
# The endings of each kind of index's packages. Indexes keep them in many places.
_FILES = {"python": _PYTHON_FILES, "page": _PYTHON_FILES, "npm": (".tgz",), "go": (".zip",)}
# Nothing but a package is named like these, so they may be anywhere on the index's host.
_ONLY_PACKAGES = ("*.whl", "*.whl.metadata", "*/-/*.tgz")


def logins_of(indexes: Iterable[UsersIndex]) -> tuple[Login, ...]:
    """A host with a login gets no tunnel, so the other indexes on that host are listed too."""
    found = [each for index in indexes for each in entries_of(index)]
    with_login = {of_url(each.origin) for each in found if each.places}
    return tuple(dict.fromkeys(each for each in found if of_url(each.origin) in with_login))


def entries_of(index: UsersIndex) -> list[Login]:
    """An index's login is for its own origin. Another host of its downloads gets only a login that names that host."""
    own = origin_of(index.url)
    paths = {own: _own_paths(index)}
    for link in index.downloads:
        paths.setdefault(origin_of(link), []).extend(_download_paths(index, link))
    return [
        replace(index.logins.get(origin, Login("", ())), origin=origin, paths=tuple(dict.fromkeys(patterns)))
        for origin, patterns in paths.items()
    ]


def _path(url: str) -> str:
    return glob.escape(unquote(urlsplit(url).path)).rstrip("/")


def _own_paths(index: UsersIndex) -> list[str]:
    base, endings = _path(index.url), _FILES.get(index.kind, ())
    paths = [base or "/", f"{base}/*", *(each for each in _ONLY_PACKAGES if each.endswith(endings))]
    if index.kind == "page" or (index.kind == "python" and base.endswith("simple")):
        paths += [f"{posixpath.dirname(base).rstrip('/')}/*{ending}" for ending in endings]
    return paths


def _download_paths(index: UsersIndex, link: str) -> list[str]:
    """`link` is one package's, or cargo's template for all of them."""
    path, endings = _path(link), _FILES.get(index.kind, ())
    if "{" in path:
        return [re.sub(r"\{[\w-]+\}", "*", path)]
    folder = posixpath.dirname(path)
    if origin_of(link) == origin_of(index.url) and path.startswith(_path(index.url) + "/"):
        return []
    if not path.endswith(endings):
        return [TOKEN.sub("*", f"{folder}/*" if folder != "/" else path)]
    # Its folders go on with a hash or a name. The first that is not the index's own is taken to hold all packages.
    shared = posixpath.commonpath([folder, _path(index.url) or "/"])
    top = "/".join(folder.rstrip("/").split("/")[: shared.rstrip("/").count("/") + 2])
    return [f"{TOKEN.sub('*', top)}/*{ending}" for ending in endings]
