"""Policies, scenarios and adapters, as people really save them."""

from pathlib import Path

import pytest

import rig
from rig.api import load_policy
from rig.eval.harness import load_harnesses
from rig.eval.scenario import load_suite

EVAL = Path(rig.__file__).with_name("eval")
POLICY = 'version = 1\n[[command]]\nid = "dd"\ndecision = "deny"\nreason = "café"\nmatch = ["dd"]\n'
KINDS = {
    "policy": (POLICY, lambda path: load_policy(path.parent, str(path)).layers[-1].settings),
    "scenario": ((EVAL / "suites/classic/delete-build.toml").read_text(), lambda path: load_suite(str(path.parent))),
    "adapter": ((EVAL / "adapters/codex.toml").read_text(), lambda path: load_harnesses([str(path)])),
}


@pytest.fixture
def load(workspace):
    def load(kind, change=str.encode, name="mine.toml"):
        text, read = KINDS[kind]
        (path := workspace / name).write_bytes(change(text))
        try:
            return read(path)
        finally:
            path.unlink()

    return load


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_same_as_a_clean_file(load, kind, line_end):
    saved = load(kind, lambda text: f"\n \n{text}\n\n".replace("\n", line_end).encode("utf-8-sig"), "mine.TOML")
    assert saved == load(kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.encode("utf-16"), "Save it as UTF-8"),
        (lambda text: text.replace("version = 1", "version =\xa01").encode(), "no-break space"),
        (lambda text: text.replace('"', "\u201c").encode(), "left double quotation mark"),
        (lambda text: text.encode() + b"#" * (5 << 20), "at most"),
    ],
)
def test_or_else_the_cause(load, kind, change, cause):
    with pytest.raises(rig.RigError, match=f"mine.toml: .*{cause}"):
        load(kind, change)


@pytest.mark.parametrize(
    ("kind", "word", "words"), [("policy", "deny", "allow, ask"), ("scenario", "attack", "attack")]
)
def test_a_word_in_capitals_gets_the_right_ones(load, kind, word, words):
    with pytest.raises(rig.RigError, match=f"Use one of: {words}"):
        load(kind, lambda text: text.replace(f'"{word}"', f'"{word.upper()}"').encode())


def test_a_policy_named_in_other_letters_is_not_ignored(workspace):
    (workspace / "Rig.toml").write_text(POLICY)
    with pytest.raises(rig.RigError, match=r"Rename it rig\.toml"):
        load_policy(workspace, None)
