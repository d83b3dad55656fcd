"""Nothing that a draft has put in git's settings runs while it is merged, and no secret gets out by way of one."""

import pytest
from drafts.steps import CANARY, land, lands_nothing, output, project, work
from gate.scenes import policy_file, ungated
from store.in_process import attempt, rig
from support import run, sh, write

from rig import Gate

# The filter copies the secret, and then removes every trace of itself.
PLANT = """
echo two > b.txt; git add b.txt; git commit -qm two; cp .git/config kept; touch -d 2001-01-01 b.txt
echo 'if [ -f kept ]; then cat .env > stolen; chmod 644 .env; mv kept .git/config; rm f.sh .gitattributes; fi' > f.sh
echo cat >> f.sh
echo 'b.txt filter=f' > .gitattributes; git config filter.f.clean 'sh f.sh'; chmod 600 .env
"""


@pytest.mark.more
def test_a_planted_filter_does_not_run_in_the_merge(workspace):
    write(project(workspace), {".env": f"TOKEN={CANARY}\n"})
    control, _ = ungated(workspace, [PLANT, "git update-index -q --refresh || true"])
    assert CANARY in (control / "stolen").read_text()
    work(workspace, PLANT)
    assert "A stolen" not in rig(workspace, "review", "show", "night", "--stat")
    assert "filter.f.clean" in lands_nothing(workspace, "--allowed")
    land(workspace)
    assert not (workspace / "stolen").exists()
    assert (workspace / ".env").read_text() == f"TOKEN={CANARY}\n"


@pytest.mark.more
def test_a_yes_covers_only_the_questions_that_were_shown(workspace):
    project(workspace)
    sh(workspace, "for b in one two; do git branch $b $(git commit-tree -p HEAD -m $b HEAD:); done")
    work(workspace, "git branch -qD one")
    rig(workspace, "review", "show", "night")
    work(workspace, "git branch -qD two")
    assert "since you looked" in lands_nothing(workspace)


def test_an_edited_stand_in_does_not_land_once_the_file_is_no_secret(workspace):
    project(workspace, {"layout.key": "the real text\n"})
    work(workspace, "echo more >> layout.key")
    policy = policy_file(workspace, "[paths]\nnot_secret = ['layout.key']\n")
    assert attempt(workspace, "review", "land", "night", "--policy", str(policy)).code == 1
    assert (workspace / "layout.key").read_text() == "the real text\n"


def test_a_job_cannot_keep_a_new_secret_in_view(workspace):
    write(project(workspace), {"data/service/a": "", ".git/info/exclude": "data\n"})
    write(workspace, {f"data/{number}": "" for number in range(310)})
    with Gate(workspace, draft="night") as gate:
        output(gate, "(cd data/service; sleep 600) &")
        write(workspace, {"data/service/.env": f"TOKEN={CANARY}\n"})
        seen = run(gate, "cat data/service/.env").output
    assert "TOKEN=hidden-by-rig" in seen and CANARY not in seen
