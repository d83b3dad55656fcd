import pytest

from rig.api import load_policy
from rig.core.policy import load


@pytest.fixture
def places(tmp_path, home, workspace, monkeypatch):
    """Where each layer is read from, with the system's moved into the test's folder."""
    monkeypatch.setattr(load, "SYSTEM_POLICY", tmp_path / "system.toml")
    (home / ".config/rig").mkdir(parents=True)
    return {
        "system": load.SYSTEM_POLICY,
        "user": home / ".config/rig/policy.toml",
        "project": workspace / "rig.toml",
    }


@pytest.fixture
def layered(places, workspace):
    def write_and_load(choice=None, **texts):
        for name, text in texts.items():
            places[name].write_text(text)
        return load_policy(workspace, choice)

    return write_and_load


@pytest.fixture
def rule():
    def as_toml(kind, decision, *patterns, more=""):
        head = f"[[{kind}]]\nid = '{kind}-{decision}'\ndecision = '{decision}'\nreason = 'because'\n"
        return f"{head}match = {list(patterns)}\n{more}\n"

    return as_toml
