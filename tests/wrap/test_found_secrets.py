"""A wrapped agent, and the secrets that are found by content or let through by name."""

import pytest
from cli.launch import rig_in
from support import sh, write
from wrap.scene import wrap

pytestmark = pytest.mark.more


def test_it_gets_stand_ins_and_the_one_allowed_variable(project):
    write(
        project, {"terraform.tfvars": 'password = "canary-91d2c7"\n', ".env": "A_KEY=canary-77x1\nB_KEY=wanted-81kP\n"}
    )
    script = 'cat terraform.tfvars .env; echo "[$B_KEY]"'
    assert sh(project, script).count("canary") == 2
    rig_in(project, "allow", "env", "B_KEY")
    out = wrap(project, script).out
    assert "canary" not in out and "B_KEY=wanted-81kP" in out and "[wanted-81kP]" in out


def test_its_own_settings_stay_ordinary_and_what_runs_by_itself_is_named(project):
    site = ".venv/lib/site-packages"
    done = wrap(project, f"echo 'password: Own81kPw04' > own.yml; mkdir -p {site}; echo import os > {site}/a.pth")
    assert f"runs by itself: {site}/a.pth" in done.err
    assert "Own81kPw04" in wrap(project, "echo 'size: 1' >> own.yml; cat own.yml").out
