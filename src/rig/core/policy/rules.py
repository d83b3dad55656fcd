"""The layers put together, and their verdicts on a call, a host or a path's name."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from rig.core.basics.changes import child, name_of, parent
from rig.core.basics.credentials import may_hold_credential
from rig.core.basics.plain_settings import is_secret_name
from rig.core.basics.repository import stamp_of
from rig.core.basics.types import Call, Limits, Verdict, strictest
from rig.core.policy import hosts
from rig.core.policy.allowances import LOCKS, Allowances, Installs, read_allowances
from rig.core.policy.globs import Globs, any_of, from_folder
from rig.core.policy.reach import further_layers
from rig.core.policy.schema import Builtin, PlacedRule, PolicyLayer, Settings

SECRET = Verdict("ask", "path.secret", "a secret path")
PROTECTED = Verdict("ask", "path.protected", "a protected path")


class TextChecks(Protocol):
    """These only warn early, so they live outside the core."""

    def classify(self, policy: "Policy", call: Call) -> Verdict:
        """Judges a call by its text."""

    def proofread(self, file: Path, builtin: Builtin) -> None:
        """Raises OSError, or a ValueError that names the fix, for a policy file that cannot be meant as it is."""


def limits_of(layers: Iterable[PolicyLayer]) -> Limits:
    values = {key: value for layer in layers for key, value in layer.settings.limits.items()}
    if "seconds" in values:  # Whoever limits a command's time means a job's too, unless they say otherwise.
        values.setdefault("job_seconds", values["seconds"])
    return Limits(**values)


def lock_on_loosening(layers: Iterable[PolicyLayer]) -> str | None:
    """The policy file that forbids it, if any does."""
    return next((layer.file for layer in layers if "loosening" in layer.settings.forbid), None)


def _anchored(patterns: Iterable[str], layer: PolicyLayer) -> list[str]:
    return list({from_folder(pattern, folder) for pattern in patterns for folder in layer.anchors})


def _listed(layers: list[PolicyLayer], key: str) -> list[str]:
    """The patterns under one key of `[paths]`."""
    return [pattern for layer in layers for pattern in _anchored(getattr(layer.settings.paths, key), layer)]


def _secret_patterns(settings: Settings) -> list[str]:
    return [*settings.paths.secret, *(x for rule in settings.path if rule.access == "read" for x in rule.match)]


class Policy:
    """`layers` starts with the built-in one. `stamps` has all files that could have a say, as they were when read."""

    def __init__(
        self,
        name: str,
        layers: list[PolicyLayer],
        builtin: Builtin,
        stamps: Mapping[Path, object],
        text: TextChecks,
        allowances_file: Path,
    ) -> None:
        self.name, self.builtin, self.files, self._text = name, builtin, tuple(stamps), text
        self.allowances_file = allowances_file
        self.evidence, self.plain_output = builtin.rebuildable, builtin.output
        # The files that are secret for what they hold. `find_secret_settings` keeps it up to date.
        self.found_secrets: Collection[str] = ()
        self._further, self._reached = list[PolicyLayer](), object()
        self.take_over(layers, stamps)

    def take_over(self, layers: list[PolicyLayer], stamps: Mapping[Path, object]) -> None:
        """Become the policy that the same files now give."""
        self.written_layers, self.stamps = layers, stamps
        # The policy file that forbids `rig allow`, if any does.
        self.lock_on_allowing = next((x.file for x in layers if not set(LOCKS).isdisjoint(x.settings.forbid)), "")
        self.allowances = self._stored_allowances()
        self._combine()

    def _stored_allowances(self) -> Allowances:
        is_set_aside = self.lock_on_allowing or self.name == "classic"
        return Allowances() if is_set_aside else read_allowances(self.allowances_file)

    def catch_up(self, installs: Installs | None = None) -> None:
        """Take up what `rig allow` has changed. `installs` are allowed as well, until this is called again."""
        allowances = self._stored_allowances()
        if installs and not self.lock_on_allowing:
            allowances = replace(allowances, installs=installs)
        if allowances != self.allowances:
            self.allowances = allowances
            self._combine()

    def reach_into(self, top: Path, repositories: Iterable[str]) -> object:
        """Have the rules on paths hold in these too. What is returned changes when a path's verdict may have."""
        below = sorted(set(repositories) - {"."})
        folders = [*(f"{top}/{folder}" for folder in below), *top.parents]
        now = self.written_layers, {folder: stamp_of(f"{folder}/rig.toml") for folder in folders}
        if now != self._reached:
            found = further_layers(self.written_layers, top, below, lambda x: self._text.proofread(x, self.builtin))
            further, self._reached = [layer for layer in found if layer.settings != Settings()], now
            if further != self._further:
                self._further = further
                self._combine()
        return self._further

    def _combine(self) -> None:
        layers, builtin = list(self.written_layers), self.builtin
        if self.allowances != Allowances():
            layers.append(PolicyLayer("allowed", str(self.allowances_file), self.allowances.as_settings()))
        self.layers = layers
        built_in, own = layers[:1], layers[1:] + self._further
        self.limits = limits_of(layers)
        self.forbid: frozenset[str] = frozenset(x for layer in own for x in layer.settings.forbid) - {"loosening"}
        readable = (folder for layer in own for folder in layer.settings.paths.readable)
        self.readable = tuple(os.path.normpath(os.path.expanduser(folder)) for folder in readable)
        # Of equally strict verdicts the first wins, so the system's come first and the built-in ones last.
        self.commands = [PlacedRule(layer.name, rule) for layer in own + built_in for rule in layer.settings.command]
        self._hosts = [PlacedRule(layer.name, rule) for layer in own + built_in for rule in layer.settings.host]
        # No answer to one of these is remembered.
        self.locked = {rule.id for layer in own if layer.name == "system" for rule in layer.settings.path}

        path_rules = [(rule, _anchored(rule.match, layer)) for layer in own for rule in layer.settings.path]
        known_secret = _listed(built_in, "secret")
        own_secret = [pattern for layer in own for pattern in _anchored(_secret_patterns(layer.settings), layer)]
        general = [layer for layer in layers if layer.name in ("system", "user")]
        anywhere = [pattern for layer in general for pattern in _secret_patterns(layer.settings)]
        protected = _listed(built_in + own, "protected")
        self._path_rules = [(rule, Globs(matches)) for rule, matches in path_rules]
        self._known_secret, self._own_secret = Globs(known_secret), Globs(own_secret)
        self._own_secret_anywhere = Globs(f"**/{pattern.lstrip('/')}" for pattern in anywhere)
        self._keys = Globs(builtin.keys)
        self._any_secret, self._public = Globs(known_secret + own_secret), Globs(builtin.public)
        self._exempt = Globs(_listed(own, "not_secret"), flags=0)
        self._disposable = Globs(_listed(layers, "disposable"), flags=0)
        self._never_rebuildable = Globs(_listed(own, "not_rebuildable"))
        self._protected, self._editor_and_ci = Globs(protected), Globs(builtin.editor_and_ci)
        ruled = [pattern for _, matches in path_rules for pattern in matches]
        self._any_listed = Globs([*known_secret, *own_secret, *protected, *builtin.editor_and_ci, *ruled])

    def classify(self, call: Call) -> Verdict:
        """The verdict on a call before it runs. Under guarded, an allow lets it into the sandbox and no further."""
        return self._text.classify(self, call)

    def host_verdict(self, host: str, port: int) -> Verdict:
        if not (host := hosts.normal(host)):
            return Verdict("ask", "host.invalid", "not a valid host name")
        scope = hosts.with_port(host, port)
        found = [
            each.verdict(scope) for each in self._hosts if any(hosts.covers(x, host, port) for x in each.rule.match)
        ]
        return strictest(found or [Verdict("ask", "host.unknown", "a host that no rule names", scope=scope)])

    def names_host(self, host: str, port: int) -> bool:
        """Whether an allow rule names it with no wildcard. Only then may it be a private address."""
        allowed = (pattern for each in self._hosts if each.rule.decision == "allow" for pattern in each.rule.match)
        return any(
            hosts.covers(pattern, hosts.normal(host), port) for pattern in allowed if not pattern.startswith("*")
        )

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        tables = [layer.settings.env for layer in self.layers]
        allow = any_of(tuple(name for table in tables for name in table.allow))
        denied = ["RIG_API_KEY"]
        fixed: dict[str, str] = {}
        # A later layer can neither set what an earlier one denied, nor change what that one set.
        for table in tables:
            fixed = {name: value for name, value in table.set.items() if not any_of(tuple(denied)).match(name)} | fixed
            denied += table.deny
        deny = any_of(tuple(denied))
        passed = (name for name in environ if allow.match(name) or self._is_plain_variable(name, environ[name]))
        return {name: environ[name] for name in passed if not deny.match(name)} | fixed

    def _is_plain_variable(self, name: str, value: str) -> bool:
        rows = (row for row in self.builtin.variables if name in row.names or any(part in name for part in row.parts))
        if not any(re.fullmatch(row.value, value) for row in rows) or may_hold_credential(f"command {value}"):
            return False
        return not any(map(is_secret_name, re.findall(r"(?:-D)?([\w.-]+)=", value)))

    def allowed_variables(self) -> list[str]:
        """Those of `rig allow env` that no layer denies or sets."""
        asked = dict.fromkeys(self.allowances.env, "\0")
        return [name for name, value in self.environment(asked).items() if value == "\0"] if asked else []

    def may_show_values(self, path: str) -> bool:
        """Whether `rig allow env` holds for an env file: not for a backup, nor against a rule on reading."""
        return self._original(path) == path and self.read_verdict(path) in (SECRET, None)

    def _original(self, path: str) -> str:
        """The file that this may be an editor's copy of, as `.env~`, `#.env#` and `..env.swp` are of `.env`."""
        if not path.lower().endswith(self.builtin.copies):
            return path
        folder, slash, name = path.rpartition("/")
        ending = next(ending for ending in self.builtin.copies if name.lower().endswith(ending))
        name = name[: -len(ending)]
        if ending == "#" or (ending.startswith(".sw") and not self._any_secret.may_end_with(name)):
            name = name[1:]
        return folder + slash + name if name else path

    def may_be_secret(self, name: str) -> bool:
        """A quick test of a bare name, which saves asking `is_secret` about most paths."""
        return any(map(self._any_secret.may_end_with, {name, self._original(name)}))

    def is_secret(self, path: str) -> bool:
        return path in self.found_secrets or self.has_secret_name(path)

    def is_secret_elsewhere(self, path: str) -> bool:
        """Outside the project rig knows no repository's top, so a pattern may start at any folder."""
        return self.has_secret_name(path) or bool(self._own_secret_anywhere.hits(path))

    def has_secret_name(self, path: str) -> bool:
        return any(map(self._is_listed_secret, {path, self._original(path)}))

    def settings_among(self, folder: str, names: Iterable[str]) -> list[str]:
        """The paths of those files in a folder whose content decides whether they are secret."""
        table = self.builtin.settings
        if not table.skipped.isdisjoint(folder.split("/")):
            return []
        endings, copies = table.endings, self.builtin.copies
        originals = ((name, (self._original(name) if name.endswith(copies) else name).lower()) for name in names)
        fitting = (name for name, original in originals if original.endswith(endings) or original in table.names)
        paths = (child(folder, name) for name in fitting if name not in table.skipped)
        return [path for path in paths if not self._exempt.hits(path)]

    def is_named_secret(self, path: str) -> bool:
        """Whether a layer other than the built-in one lists it."""
        return any(map(self._own_secret.hits, {path, self._original(path)}))

    def is_key(self, path: str) -> bool:
        """Whether it is secret only for being named like a private key."""
        return (
            bool(self._keys.hits(name_of(path)))
            and not self.is_named_secret(path)
            and not self.is_secret(f"{parent(path)}/_")
        )

    def _is_listed_secret(self, path: str) -> bool:
        if self._own_secret.hits(path):
            return True
        if not (hits := self._known_secret.hits(path)):
            return False
        names = path.split("/")
        # A folder named `.env` is often a virtual environment.
        counted = {n for n in hits if n == len(names) or names[n - 1].lower() != ".env"}
        return bool(counted - set(self._public.hits(path))) and not self._exempt.hits(path)

    def is_protected_link(self, path: str) -> bool:
        return self.write_verdict(path, is_link=True) is not None

    def disposable_folder(self, path: str) -> str | None:
        """The outermost part of the path that is listed as disposable."""
        hits = self._disposable.hits(path)
        return "/".join(path.split("/")[: hits[0]]) if hits else None

    def is_never_rebuildable(self, path: str) -> bool:
        return bool(self._never_rebuildable.hits(path))

    def read_verdict(self, path: str) -> Verdict | None:
        if not self.is_secret(path):
            return None
        rules = [rule for rule, globs in self._path_rules if rule.access == "read" and globs.hits(path)]
        return strictest([*(Verdict(rule.decision, rule.id, rule.reason) for rule in rules), SECRET])

    def write_verdict(self, path: str, is_link: bool = False) -> Verdict | None:
        if not is_link and not self._any_listed.hits(path) and self._original(path) == path:
            return SECRET if path in self.found_secrets else None

        def covers(globs: Globs) -> bool:
            # A link in place of a parent folder would redirect all that is below it.
            return bool(globs.hits(path)) or (is_link and globs.leads_to(path))

        found = [Verdict(rule.decision, rule.id, rule.reason) for rule, globs in self._path_rules if covers(globs)]
        names = path.split("/")
        is_editor_or_ci = any(self.builtin.dependencies.isdisjoint(names[:n]) for n in self._editor_and_ci.hits(path))
        if covers(self._protected) or is_editor_or_ci:
            found.append(PROTECTED)
        elif self.is_secret(path) or (is_link and self._any_secret.leads_to(path)):
            found.append(SECRET)
        return strictest(found) if found else None
