"""An organisation's settings for an agent must be out of that agent's reach."""

import pytest

from rig.core.basics.errors import RigError
from rig.core.guest.places import AgentSetup
from rig.core.guest.profile import Profile, SettingsFiles


def test_a_link_to_a_file_that_the_agent_could_make_is_refused(workspace, tmp_path):
    (link := tmp_path / "managed.json").symlink_to(workspace / "not-yet.json")
    profile = Profile(version=1, settings={"settings": SettingsFiles(format="json", managed=(str(link),))})
    with pytest.raises(RigError, match="are in the workspace"):
        AgentSetup(profile, [], [workspace])


@pytest.mark.parametrize("name", ["managed.json", "*.json"])
def test_a_link_to_a_folder_that_the_agent_could_fill_is_refused(workspace, tmp_path, name):
    (link := tmp_path / "managed.d").symlink_to(workspace / "not-yet")
    profile = Profile(version=1, settings={"settings": SettingsFiles(format="json", managed=(f"{link}/{name}",))})
    with pytest.raises(RigError, match="are in the workspace"):
        AgentSetup(profile, [], [workspace])
