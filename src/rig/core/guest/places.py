"""The user's set-up of one agent: its arguments, variables and settings. Values are read and replaced by place."""

import fnmatch
import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rig.core.guest.documents import (
    Document,
    Keys,
    items,
    parse,
    parse_assignment,
    read_outside,
    real_path,
    require_outside,
)
from rig.core.guest.profile import Profile, SettingsFiles


class SettingPlace(Struct, frozen=True):
    """`holder` is `$` for a variable, `-` for an option, or else the name of some settings."""

    holder: str
    keys: Keys

    @classmethod
    def parse(cls, text: str, names: Keys = ()) -> "SettingPlace":
        """With `names` for its first stars."""
        if text[0] in "$-":
            return cls(text[0], (text.removeprefix("$"),))
        holder, _, keys = text.partition(":")
        left = list(names)
        return cls(holder, tuple(left.pop(0) if key == "*" and left else key for key in keys.split(".")))

    def __str__(self) -> str:
        """As a profile writes it."""
        return {"$": "$", "-": ""}.get(self.holder, f"{self.holder}:") + ".".join(map(str, self.keys))

    def label(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]+", "-", "-".join(map(str, (self.holder, *self.keys)))).strip("-")


class AgentSetup:
    """It starts as the user has it, and is changed in memory into what the agent gets."""

    def __init__(self, profile: Profile, arguments: Sequence[str], trees: Sequence[Path]) -> None:
        self.profile, self.arguments, self._trees = profile, list(arguments), trees
        self.variable_table = SettingPlace.parse(profile.variable_table) if profile.variable_table else None
        self.from_files = from_files = self._variables_in_files()
        self._users_variables = from_files | dict(os.environ)
        self.variables = {
            name: value
            for name, value in self._users_variables.items()
            if name in from_files or any(fnmatch.fnmatchcase(name, pattern) for pattern in profile.variables)
        }
        for settings in profile.settings.values():
            self.variables.pop(settings.variable or "", None)  # The agent gets it as a document.
        self.documents = {name: list(self._read(files)) for name, files in profile.settings.items()}
        self._as_given = {each.source: each.text() for each in self.documents_of_kind("argument")}

    def documents_of_kind(self, kind: str) -> list[Document]:
        return [each for documents in self.documents.values() for each in documents if each.kind == kind]

    def write_back_arguments(self) -> None:
        """An argument whose settings have not been changed stays as the user wrote it."""
        for document in self.documents_of_kind("argument"):
            if document.text() != self._as_given[document.source]:
                for number, argument in enumerate(self.arguments):
                    if argument.endswith(document.source):
                        self.arguments[number] = argument.removesuffix(document.source) + document.text()

    def _variables_in_files(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in self.profile.variable_files:
            if text := read_outside(real_path(file, self.profile), self._trees):
                import dotenv

                values = dotenv.dotenv_values(stream=io.StringIO(text))
                found = {name: value for name, value in values.items() if value is not None} | found
        return found

    def _read(self, settings: SettingsFiles) -> Iterator[Document]:
        yield from self._in_etc(settings.managed, settings.format)
        given = [found for option in settings.assigning_options for found in self._option(option)]
        yield from (parse_assignment(text) for _, text in sorted(given, reverse=True) if "=" in text)
        for option in settings.options:
            for _, text in self._option(option):
                if text.lstrip().startswith("{"):  # Anything else names a file.
                    yield replace(parse(text, settings.format, text, f"the value of {option}"), kind="argument")
        if settings.variable and (in_variable := os.environ.get(settings.variable)):
            name = f"the variable {settings.variable}"
            yield replace(parse(settings.variable, settings.format, in_variable, name), kind="variable")
        chosen = next((value for option in settings.named_by for _, value in self._option(option)), "")
        for file in settings.files:
            if "*" in file and not re.fullmatch(r"\w[\w.-]*", chosen):
                continue
            source = file.replace("*", chosen)
            path = real_path(source, self.profile)
            if (in_file := read_outside(path, self._trees)) is not None:
                document = parse(source, settings.format, in_file, str(path))
                projects = dict(items(document.data.get(settings.by_project)))
                if settings.only:
                    document.data = {key: document.data[key] for key in settings.only if document.data.get(key)}
                if projects:
                    document.data[settings.by_project] = {
                        folder: entry for folder, entry in projects.items() if self._is_this_project(str(folder))
                    }
                if document.data:
                    yield document
        yield from self._in_etc(settings.system, settings.format)

    def _in_etc(self, patterns: Sequence[str], format: str) -> Iterator[Document]:
        """Of those that one pattern finds, the last by name wins. Each is known by the path that its links lead to."""
        found = [path for pattern in patterns for path in sorted(glob.glob(pattern), reverse=True)]
        for path in (*found, *patterns):  # What is not there yet too, since an agent could make a link's target.
            require_outside(Path(path), self._trees)
        for path in found:
            if os.access(path, os.R_OK) and (text := read_outside(Path(path), self._trees)) is not None:
                yield parse(os.path.realpath(path), format, text, path)

    def _is_this_project(self, folder: str) -> bool:
        """A linked work tree goes by its main one, which holds its git directory."""
        return any(Path(folder).is_relative_to(tree) or Path(folder, ".git") == tree for tree in self._trees)

    def _option(self, option: str) -> Iterator[tuple[int, str]]:
        """Each value of an option, with the number of the argument that it ends."""
        for number, argument in enumerate(self.arguments):
            if argument == "--":
                return
            if argument.startswith(f"{option}="):
                yield number, argument.partition("=")[2]
            elif argument == option and number + 1 < len(self.arguments):
                yield number + 1, self.arguments[number + 1]

    def _stored(self, place: SettingPlace) -> list[tuple[dict[str | int, Any], str | int]]:
        """Each table of the settings that has something at this place, with its key there."""
        if place.holder == "$" and (table := self.variable_table):
            place = SettingPlace(table.holder, (*table.keys, *place.keys))
        tables = (document.get(place.keys[:-1]) for document in self.documents.get(place.holder, ()))
        return [(table, place.keys[-1]) for table in tables if dict(items(table)).get(place.keys[-1]) is not None]

    def matching(self, text: str, names: Keys = ()) -> list[SettingPlace]:
        """The places that a pattern with stars stands for."""
        pattern = SettingPlace.parse(text, names)
        if "*" not in pattern.keys:
            return [pattern]
        found = (keys for document in self.documents[pattern.holder] for keys in document.matches(pattern.keys))
        return [SettingPlace(pattern.holder, keys) for keys in dict.fromkeys(found)]

    def values(self, place: SettingPlace) -> list[str]:
        """Every text that the user has there. The first is the one that the agent would use."""
        name = str(place.keys[0])
        found = [self._expanded(table[key]) for table, key in self._stored(place) if isinstance(table[key], str)]
        if place.holder == "-":
            found = [value for _, value in self._option(name)]
        elif place.holder == "$":
            found.insert(len(found) if self.profile.variable_table_wins else 0, self._users_variables.get(name, ""))
        return [value.strip() for value in found if value.strip()]

    def is_set(self, condition: str, names: Keys) -> bool:
        """A place is set by `true`, or by a text but 0. `PLACE=TEXT` asks for that text."""
        where, _, wanted = condition.partition("=")
        places = self.matching(where, names)
        texts = [text for place in places for text in self.values(place)[:1]]
        if wanted:
            return wanted in texts
        if where.startswith("-"):
            return any(argument.partition("=")[0] == where for argument in self.arguments)
        is_true = any(table[key] is True for place in places for table, key in self._stored(place))
        return is_true or any(text.lower() not in ("0", "false") for text in texts)

    def add_defaults(self) -> None:
        for holder, settings in self.profile.settings.items():
            for keys, value in settings.defaults.items():
                if not self._stored(place := SettingPlace.parse(f"{holder}:{keys}")):
                    self.put(place, value)

    def _expanded(self, text: str) -> str:
        def name_in(found: re.Match[str]) -> str:
            return next(filter(None, found.groups()), "")

        def content(found: re.Match[str]) -> str:
            path = Path(os.path.expanduser(name_in(found)))
            return (read_outside(path, self._trees) or "").strip() if path.is_absolute() else ""

        if self.profile.variable_reference:
            text = re.sub(self.profile.variable_reference, lambda v: self._users_variables.get(name_in(v), ""), text)
        return re.sub(self.profile.file_reference, content, text) if self.profile.file_reference else text

    def put(self, place: SettingPlace, value: Any) -> None:
        """Put `value` wherever the user has something at this place, or else add it."""
        name, stored = str(place.keys[0]), self._stored(place)
        for table, key in stored:
            table[key] = value
        if place.holder == "$":
            self.variables[name] = value
        elif place.holder == "-":
            for number, old in (given := list(self._option(name))):
                self.arguments[number] = self.arguments[number].removesuffix(old) + value
            if not given:
                self.arguments[:0] = [name, value]
        elif not stored:
            settings, documents = self.profile.settings[place.holder], self.documents[place.holder]
            if all(each.kind == "argument" for each in documents):
                source = settings.variable or next((file for file in settings.files if "*" not in file), "")
                documents.append(Document(source, settings.format, {}, "variable" if settings.variable else "file"))
            next(each for each in documents if each.kind != "argument").put(place.keys, value)

    def remove(self, place: SettingPlace) -> None:
        name = str(place.keys[0])
        for table, key in self._stored(place):
            del table[key]
        if place.holder == "$":
            self.variables.pop(name, None)
        elif place.holder == "-":
            for number, _ in reversed(list(self._option(name))):
                del self.arguments[number if self.arguments[number].startswith(f"{name}=") else number - 1 : number + 1]
