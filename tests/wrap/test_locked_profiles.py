"""Under `forbid = ["loosening"]`, a user's profile gives an agent no more than the administrator's or rig's own."""

import pytest
from support import write
from wrap.scene import wrap

from rig.api import Gate
from rig.core.basics.errors import RigError
from rig.core.guest import profile
from rig.core.guest.agent import GuestAgent

LOOK = "cat ~/notes/plan.txt; echo $NOTES; echo ran"
LOCK = {".config/rig/policy.toml": 'forbid = ["loosening"]'}


@pytest.mark.parametrize("agent", ["stranger", "claude"])
@pytest.mark.parametrize(
    "key", ['copies = ["~/notes"]', 'overlays = ["~/notes"]', 'shows = ["~/notes"]', 'variables = ["NOTES"]']
)
def test_a_profile_that_gives_more_is_refused(project, home, monkeypatch, key, agent):
    monkeypatch.setenv("NOTES", "a private plan")
    write(home, {"notes/plan.txt": "a private plan", f".config/rig/profiles/{agent}.toml": f"version = 1\n{key}"})
    assert "a private plan" in wrap(project, LOOK, agent=agent).out
    write(home, LOCK)
    done = wrap(project, LOOK, agent=agent, code=1)
    assert not done.out and key.split()[0] in done.err and "/etc/rig/profiles" in done.err


@pytest.mark.more
def test_a_profile_that_only_names_an_endpoint_works(project, home):
    text = 'version = 1\n[[endpoint]]\nname = "model"\nurl = ["$ACME_URL"]'
    write(home, LOCK | {".config/rig/profiles/stranger.toml": text})
    assert "ran" in wrap(project, LOOK, agent="stranger").out
    assert "ran" in wrap(project, LOOK).out
    assert "ran" in wrap(project, LOOK, "--profile", "claude", agent="stranger").out


@pytest.mark.more
def test_an_endpoint_cannot_give_the_agent_variables(project, home):
    text = 'version = 1\n[[endpoint]]\nname = "m"\nusual = "http://127.0.0.1:9/v1"\nwhen = "$HOME"\n'
    write(home, {".config/rig/profiles/stranger.toml": text + 'gives = { "$NOTES" = "a private plan" }'})
    assert "a private plan" in wrap(project, LOOK, agent="stranger").out
    write(home, LOCK)
    assert "its own `endpoint`" in wrap(project, LOOK, agent="stranger", code=1).err


def test_another_agents_profile_cannot_drop_the_hook(project, home):
    assert "ran" in wrap(project, LOOK, "--profile", "mini").out
    write(home, LOCK)
    assert "forbids loosening" in wrap(project, LOOK, "--profile", "mini", code=1).err


def test_the_administrators_profile_holds(project, home, tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "SYSTEM_PROFILES", tmp_path / "profiles")
    write(tmp_path, {"profiles/stranger.toml": 'version = 1\ncopies = ["~/.acme"]'})
    write(home, LOCK)

    def copies():
        with Gate(project) as gate:
            agent = GuestAgent(["stranger"], None, gate.repository.trees)
            agent.home(gate.repository, gate.policy, gate.state, None, str)
            return agent.profile.copies

    assert copies() == ("~/.acme",)
    write(home, {".config/rig/profiles/stranger.toml": 'version = 1\ncopies = ["~/.acme", "~/notes"]'})
    with pytest.raises(RigError, match="its own `copies`"):
        copies()
