"""Proofreading is outside the core, so the core must refuse a policy that is wrong or too loose by itself."""

import pytest

from rig import RigError
from rig.api import PolicyText


@pytest.fixture(autouse=True)
def no_proofreading(monkeypatch):
    monkeypatch.setattr(PolicyText, "proofread", staticmethod(lambda *_: None))


@pytest.mark.parametrize(
    "text",
    [
        "not toml",
        "version = 2",
        "paths.secrets = ['x']",
        "paths.not_secret = ['.env']",
        "limits.undo_days = 1",
        "[[host]]\nid = 'a'\ndecision = 'allow'\nreason = 'b'\nmatch = ['*']",
    ],
)
def test_a_wrong_or_loosening_workspace_policy_is_refused(layered, text):
    with pytest.raises(RigError, match=r"rig\.toml"):
        layered(project=text)


def test_a_right_one_still_holds(layered):
    assert layered(project="paths.secret = ['notes']").is_secret("notes")
