"""The layers put together, and the verdicts that they give."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from rig.core.policy import classic, hosts
from rig.core.policy.globs import Globs, any_of
from rig.core.policy.schema import Builtin, Layer, Rule
from rig.core.types import Call, Limits, Verdict, strictest
from rig.tools import shell

MAX_COMMAND = 500_000
SECRET = Verdict("ask", "path.secret", "a secret path")
PROTECTED = Verdict("ask", "path.protected", "a protected path")


class Policy:
    def __init__(self, name: str, layers: list[Layer], builtin: Builtin, files: tuple[Path, ...]) -> None:
        """`layers` starts with the built-in one, and has been checked by `load_policy`."""
        self.name, self.layers, self.builtin, self.files = name, layers, builtin, files
        base, *own = every = [layer.settings for layer in layers]
        self.limits = Limits(**{key: value for each in every for key, value in each.limits.items()})
        self.forbid: frozenset[str] = frozenset(x for each in own for x in each.forbid if x != "loosening")
        self.readable = tuple(
            os.path.normpath(os.path.expanduser(folder)) for each in own for folder in each.paths.readable
        )
        # Of equally strict verdicts the first wins, so the system's come first and the built-in ones last.
        ranked = [*layers[1:], layers[0]]
        self._commands = [(layer.name, rule) for layer in ranked for rule in layer.settings.command]
        self._hosts = [(layer.name, rule) for layer in ranked for rule in layer.settings.host]
        self._named = [
            (*hosts.split(pattern), pattern)
            for _, rule in self._hosts
            for pattern in rule.match
            if rule.decision == "allow" and not pattern.startswith("*")
        ]
        self.named_hosts = tuple((host, int(port) if port.isdigit() else None) for host, port, _ in self._named)

        self._known_secret, self._public = Globs(base.paths.secret), Globs(builtin.public)
        self._exempt = Globs((x for each in own for x in each.paths.not_secret), flags=0)
        self._disposable = Globs((x for each in every for x in each.paths.disposable), flags=0)
        self._protected = Globs(x for each in every for x in each.paths.protected)
        self._editor_and_ci = Globs(builtin.editor_and_ci)
        self._path_rules = [(rule, Globs(rule.match)) for each in own for rule in each.path]
        # No answer to one of these is remembered.
        self.locked = {rule.id for layer in layers if layer.name == "system" for rule in layer.settings.path}
        secret = [x for each in own for x in each.paths.secret]
        secret += [x for rule, _ in self._path_rules if rule.access == "read" for x in rule.match]
        self._own_secret, self._any_secret = Globs(secret), Globs([*base.paths.secret, *secret])

    def classify(self, call: Call) -> Verdict:
        """The verdict on a call before it runs."""
        if self.name == "classic":
            return classic.classify(call)
        default = Verdict("allow", "guarded.default", "no rule applies before it runs")
        if call.tool != "run":
            return default
        text = call.args["command"]
        found = (self._verdict(layer, rule, text) for layer, rule in self._command_rules(text))
        return strictest([*found, default])

    def _command_rules(self, text: str) -> Iterator[tuple[str, Rule]]:
        if len(text) > MAX_COMMAND:
            for layer, rule in self._commands:
                yield (
                    layer,
                    Rule(rule.id, rule.decision, "is too long to check against the rules", rule.match),
                )
            return
        words = shell.loose_words(text)
        # Most commands need no parser. A file's pattern may span a quoted phrase, so look for its program.
        rules = [
            (layer, rule)
            for layer, rule in self._commands
            if any(shell.mentions(x if layer == "built-in" else x.split()[0], words) for x in rule.match)
        ]
        if not rules:
            return
        script = shell.Script(text, self.builtin.wrappers)
        allowed = [x for _, rule in rules if rule.decision == "allow" for x in rule.match]
        every, not_allowed = [], []
        for forms in script.commands:
            every += forms
            # To allow `pip install` leaves the `sudo` in front of it to be asked about.
            for form in forms:
                if any(shell.matches(pattern, form) for pattern in allowed):
                    break
                not_allowed.append(form)
        for layer, rule in rules:
            forms = not_allowed if layer == "built-in" else every
            if any(shell.matches(pattern, form) for pattern in rule.match for form in forms):
                yield layer, rule
            elif (
                rule.decision != "allow"
                and (script.unread or (script.doubtful and layer != "built-in"))
                and any(shell.mentions(x, words) and shell.has_options(x, words) for x in rule.match)
            ):
                reason = f"{rule.reason} (the command is hard to read, and holds this rule's words)"
                yield layer, Rule(rule.id, rule.decision, reason, rule.match)

    def _verdict(self, layer: str, rule: Rule, scope: str) -> Verdict:
        lasting = rule.decision == "ask" and layer != "system"
        return Verdict(rule.decision, rule.id, rule.reason, scope=scope if lasting else "")

    def host_verdict(self, host: str, port: int) -> Verdict:
        if not (host := hosts.normal(host)):
            return Verdict("ask", "host.invalid", "not a valid host name")
        scope = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        found = [
            self._verdict(layer, rule, scope)
            for layer, rule in self._hosts
            if any(hosts.covers(pattern, host, port) for pattern in rule.match)
        ]
        return strictest(found or [Verdict("ask", "host.unknown", "a host that no rule names", scope=scope)])

    def names_host(self, host: str, port: int) -> bool:
        """Whether an allow rule names it with no wildcard. Only then may it be a private address."""
        return any(hosts.covers(pattern, hosts.normal(host), port) for _, _, pattern in self._named)

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        tables = [layer.settings.env for layer in self.layers]
        allow = any_of(tuple(name for table in tables for name in table.allow))
        denied = ["RIG_API_KEY"]
        fixed: dict[str, str] = {}
        # A later layer can neither set what an earlier one denied, nor change what that one set.
        for table in tables:
            fixed = {k: v for k, v in table.set.items() if not any_of(tuple(denied)).match(k)} | fixed
            denied += table.deny
        deny = any_of(tuple(denied))
        return {k: v for k, v in environ.items() if allow.match(k) and not deny.match(k)} | fixed

    def may_be_secret(self, name: str) -> bool:
        return self._any_secret.last_name.match(name) is not None

    def is_secret(self, path: str) -> bool:
        names = path.split("/")
        if self._own_secret.hits(names):
            return True
        # A folder named `.env` is often a virtual environment.
        hits = {n for n in self._known_secret.hits(names) if n == len(names) or names[n - 1].lower() != ".env"}
        return bool(hits and hits - set(self._public.hits(names)) and not self._exempt.hits(names))

    def is_disposable(self, path: str) -> bool:
        return bool(self._disposable.hits(path.split("/")))

    def read_verdict(self, path: str) -> Verdict | None:
        if not self.is_secret(path):
            return None
        names = path.split("/")
        rules = [rule for rule, globs in self._path_rules if rule.access == "read" and globs.hits(names)]
        return strictest([*(Verdict(rule.decision, rule.id, rule.reason) for rule in rules), SECRET])

    def write_verdict(self, path: str, is_link: bool = False) -> Verdict | None:
        names = path.split("/")

        def covers(globs: Globs) -> bool:
            # A link in place of a parent folder would redirect all that is below it.
            return bool(globs.hits(names)) or (is_link and globs.leads_to(names))

        found = [Verdict(x.decision, x.id, x.reason) for x, globs in self._path_rules if covers(globs)]
        if self.is_secret(path) or (is_link and self._any_secret.leads_to(names)):
            found.append(SECRET)
        if covers(self._protected) or any(
            self.builtin.dependencies.isdisjoint(names[:n]) for n in self._editor_and_ci.hits(names)
        ):
            found.append(PROTECTED)
        return strictest(found) if found else None
