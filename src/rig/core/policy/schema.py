"""What a policy file can hold."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rig.core.basics.types import Decision, Verdict
from rig.core.facts.records import Evidence, PlainOutput

Text = Annotated[str, Meta(pattern=r"\A(?=\s*\S)[^\x00]*\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Rule(Table, frozen=True):
    id: Text
    decision: Decision
    reason: Text
    match: Annotated[tuple[Text, ...], Meta(min_length=1)]
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()


class PathRule(Rule, frozen=True):
    # A rule on reading also covers writing.
    access: Literal["write", "read"] = "write"


class Paths(Table, frozen=True):
    secret: tuple[Text, ...] = ()
    not_secret: tuple[Text, ...] = ()
    protected: tuple[Text, ...] = ()
    disposable: tuple[Text, ...] = ()
    not_rebuildable: tuple[Text, ...] = ()
    readable: tuple[Text, ...] = ()


class Env(Table, frozen=True):
    allow: tuple[Text, ...] = ()
    deny: tuple[Text, ...] = ()
    set: dict[Variable, Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]] = field(default_factory=dict)


class ModelTable(Table, frozen=True):
    # The patterns of the hosts that may be a model endpoint. A layer without the key has no say.
    hosts: tuple[Text, ...] | None = None


class JournalTable(Table, frozen=True):
    """Where each record is sent. Only the system policy can have it."""

    syslog: str = ""
    otlp: str = ""
    otlp_headers: dict[str, str] = field(default_factory=dict)
    otlp_ca: str = ""


class Settings(Table, frozen=True):
    version: Literal[1] = 1
    forbid: tuple[Literal["bypass", "classic", "outside", "always", "loosening", "allow"], ...] = ()
    command: tuple[Rule, ...] = ()
    host: tuple[Rule, ...] = ()
    path: tuple[PathRule, ...] = ()
    paths: Paths = field(default_factory=Paths)
    env: Env = field(default_factory=Env)
    model: ModelTable = field(default_factory=ModelTable)
    journal: JournalTable | None = None
    limits: dict[str, int] = field(default_factory=dict)

    def rules(self) -> dict[str, tuple[Rule, ...]]:
        return {"command": self.command, "host": self.host, "path": self.path}


class PolicyLayer(Struct, frozen=True):
    name: Literal["built-in", "system", "user", "workspace", "allowed"]
    file: str
    settings: Settings
    # The folders of the work tree from which its path patterns start.
    anchors: tuple[str, ...] = (".",)
    # Of the file's bytes, for the system's layer alone.
    sha256: str = ""


class PlacedRule(Struct, frozen=True):
    layer: str
    rule: Rule

    def verdict(self, scope: str) -> Verdict:
        rule = self.rule
        is_lasting = rule.decision == "ask" and self.layer != "system"
        return Verdict(rule.decision, rule.id, rule.reason, scope=scope if is_lasting else "")


class InertSetting(Table, frozen=True):
    keys: tuple[str, ...]
    values: tuple[str, ...] = ()
    switch: bool = False


class InertInGit(Table, frozen=True):
    files: tuple[str, ...]
    when_new: tuple[str, ...]
    settings: tuple[InertSetting, ...]


class PlainVariables(Table, frozen=True):
    """Variables that pass, by their names or by a part of one, if the value fits and shows no sign of a credential."""

    names: frozenset[str] = frozenset()
    parts: tuple[str, ...] = ()
    value: str = ".*"


class SettingsNames(Table, frozen=True):
    endings: tuple[str, ...]
    names: frozenset[str]
    skipped: frozenset[str]


class Builtin(Table, frozen=True):
    """The table that only guarded.toml has."""

    public: tuple[str, ...]
    editor_and_ci: tuple[str, ...]
    dependencies: frozenset[str]
    copies: tuple[str, ...]
    keys: tuple[str, ...]
    checkouts: tuple[str, ...]
    variables: tuple[PlainVariables, ...]
    settings: SettingsNames
    git: InertInGit
    output: PlainOutput
    rebuildable: tuple[Evidence, ...]
    wrappers: dict[str, str]
