"""The home of a wrapped agent: new for each run, with the user's set-up and this project's history in it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from rig.core.basics.state import private_folder
from rig.core.guest.belongings import Belongings
from rig.core.guest.history import MAX_COPIED_MB, AgentHistory
from rig.core.sandbox.toolchains import LASTING_CACHES
from rig.core.sandbox.view import Mount

# A login shell reads the system's profile, which sets PATH anew.
PATH_VARIABLE = "RIG_USERS_PATH"
_RESTORES_PATH = f'[ -z "${PATH_VARIABLE}" ] || export PATH="${PATH_VARIABLE}"\n'.encode()
SHELL_PROFILES = {"~/.profile": _RESTORES_PATH, "~/.zprofile": _RESTORES_PATH}


class AgentHome:
    """`written` has the files that rig makes for it, by their path from `~/`. `scrub` is for the user's files."""

    def __init__(
        self,
        given: Belongings,
        history: AgentHistory,
        written: Mapping[str, bytes],
        scrub: Callable[[str, bytes], bytes],
    ) -> None:
        self._given, self._history, self._home = given, history, Path.home().resolve()
        self._contents = {given.inside(name): text.encode() for name, text in given.profile.files.items()}
        for place, source in given.copies.items():
            self._contents[place] = scrub(given.label(place), source.read_bytes())
        self._contents |= {given.inside(name): content for name, content in (SHELL_PROFILES | dict(written)).items()}
        # An organisation's settings. Each covers a hidden file, and the agent does not start without it.
        self._in_system = {Path(name) for name in written if name.startswith("/")}
        # What the agent does not get of the user's set-up.
        self.left_out = given.left_out()
        if history.has_left_out:
            self.left_out.insert(0, f"conversations beyond the newest {MAX_COPIED_MB} MB")

    def furnish(self, run: Path) -> list[Mount]:
        """Writes in the run's own folder, before any command has run. Returns what else is to be mounted."""
        # Memory may lie in a folder of history, and then has to cover what lasts there.
        memory = map(self._given.inside, self._given.profile.memory)
        folders = {place: run / "memory" / place.relative_to(self._home) for place in memory}
        mounts = [Mount("private", str(place), [str(folder)]) for place, folder in folders.items()]
        folders[self._home], caches = run / "home", {self._home / cache for cache in LASTING_CACHES}
        for number, (place, content) in enumerate(self._contents.items()):
            above = next((each for each in folders if each in place.parents), None)
            if above and caches.isdisjoint(place.parents):
                file = folders[above] / place.relative_to(above)
            else:
                file = run / f"given-{number}"
                mounts.append(Mount("added" if place in self._in_system else "file", str(place), [str(file)]))
            private_folder(file.parent)
            file.write_bytes(content)
            source = self._given.copies.get(place)
            file.chmod(0o700 if source and source.stat().st_mode & 0o100 else 0o600)
        return [*self._history.mounts, *mounts, *self._given.mounts]
