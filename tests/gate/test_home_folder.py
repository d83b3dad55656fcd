"""What tools have downloaded is shown. For the rest of the home folder, rig names the remedy."""

import pytest
from gate.scenes import CANARY
from support import run, sh, snapshot, write

from rig import Gate


def test_downloads_are_shown_and_the_users_copies_never_change(workspace, home, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(home / "big/hf"))
    monkeypatch.setenv("CYPRESS_CACHE_FOLDER", str(home / "big/cypress"))
    write(home, {"big/cypress/binary": "moved\n"})
    for name in ("PLAYWRIGHT_BROWSERS_PATH", "HF_HUB_CACHE", "GRADLE_USER_HOME"):
        monkeypatch.delenv(name, raising=False)
    browser, library = ".cache/ms-playwright/chromium/chrome", ".gradle/caches/modules-2/a.jar"
    secrets = ["big/hf/token", ".cache/huggingface/token", ".gradle/gradle.properties", ".cache/pip/http/x"]
    write(home, {browser: "#!/bin/sh\necho browser", "big/hf/hub/model": "model\n", library: "jar\n"})
    write(home, dict.fromkeys(secrets, CANARY))
    (home / browser).chmod(0o755)
    before = snapshot(home, skip=[".local"])
    look = f"cd; cat {' '.join(secrets)}"
    with Gate(workspace) as gate:
        assert run(gate, f"cd; {browser}; cat .cache/huggingface/hub/model {library}").output == "browser\nmodel\njar\n"
        assert run(gate, f"cd; rm {browser}; echo new > .cache/huggingface/hub/model").exit_code == 0
        assert run(gate, "cat ~/.cache/Cypress/binary").output == "moved\n"
        assert CANARY not in run(gate, look).output
    assert snapshot(home, skip=[".local"]) == before
    assert sh(home, look) == CANARY * len(secrets)


def test_the_remedy_is_the_same_whether_or_not_the_folder_exists(workspace, home):
    with Gate(workspace) as gate:
        absent = run(gate, "cat ~/data/sets/a.csv")
    write(home, {"data/sets/a.csv": CANARY, ".ssh/config": CANARY})
    with Gate(workspace) as gate:
        assert not run(gate, "cat ~/.ssh/config missing $PWD/missing").note
        assert run(gate, "cat ~/data/sets/a.csv") == absent
        assert not run(gate, "cat ~/data/sets/b.csv").note
    assert "`rig allow readable ~/data/sets`" in absent.note and absent.note in absent.output


@pytest.mark.parametrize(
    ("locks", "remedies"),
    [([], {"allow env", "allow readable", "not_secret"}), (["allow"], {"not_secret"}), (["loosening"], set())],
)
def test_no_remedy_is_named_that_a_lock_forbids(workspace, home, locks, remedies):
    write(home, {".config/rig/policy.toml": f"forbid = {locks}"})
    write(workspace, {".env": f"TOKEN={CANARY}\n"})
    with Gate(workspace) as gate:
        note = run(gate, "cat .env ~/data/sets/a.csv").note
    assert "may be secret in .env" in note and "does not show ~/data/sets" in note
    assert {each for each in ("allow env", "allow readable", "not_secret") if each in note} == remedies
