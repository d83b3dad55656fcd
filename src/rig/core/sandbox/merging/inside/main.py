"""Takes a plan as JSON on its input, and prints what came of it as JSON."""

import itertools
import json
import os
import stat
import subprocess
import sys

from .git import git
from .plan import Clash, GitMerged, MergePlan, read_plan
from .refs import GitMerge


def main() -> None:
    plan = read_plan(sys.stdin.readline())
    os.chdir(plan.top)
    start_no_programs()
    outcome, unrestored = GitMerged([], [], [], False, {}), []
    try:
        if plan.spare_objects:
            take_spare_objects(plan)
    except Clash as clash:
        unrestored = clash.args[0]
    try:
        if plan.merges_git:
            outcome = GitMerge(plan).run()
    except Clash as clash:
        # Git failed part of the way through its writes. To land the rest could lose commits or stashes.
        print(", ".join(clash.args[0]))
        sys.exit(1)
    outcome.clashing.extend(unrestored)
    for text in plan.texts:
        if places := merge_text(*text, with_markers=bool(plan.spare_branch)):
            outcome.clashing.append(text.path)
            if places >= 128:
                outcome.unmarked.append(text.path)
    git("update-index", "-q", "--refresh", fine=(0, 1, 128))
    json.dump(outcome, sys.stdout)


def merge_text(path: str, base: str, theirs: str, takes_both: bool, *, with_markers: bool) -> int:
    """Returns how many places clash, or 128 and more if it is not text."""
    # Without --diff3, git would keep only once the lines that two new sections have in common.
    options = ["--union", "--diff3"] if takes_both else ["-L", "yours", "-L", "before", "-L", "rig's"]
    done = subprocess.run(["git", "merge-file", "-p", *options, "--", path, base, theirs], capture_output=True)
    if done.returncode == 0 or (with_markers and 0 < done.returncode < 128):
        mode = os.stat(path).st_mode
        os.chmod(path, mode | stat.S_IWUSR)
        with open(path, "wb") as file:
            file.write(done.stdout)
        os.chmod(path, mode)
    return done.returncode


def take_spare_objects(plan: MergePlan) -> None:
    """Bring back the objects that the work needs, and that the user's `git gc` has pruned since it began."""
    work, spare = plan.work, plan.spare_objects
    if not (work.refs or work.added_stashes or plan.index_files or work.head.before != work.head.after):
        return
    tips = [*work.head, *itertools.chain(*work.refs.values()), *(stash.commit for stash in work.added_stashes)]
    wanted = "".join(f"{tip}\n" for tip in tips if tip.isalnum()).encode()
    listed = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin", "--not", "--all")
    names = git(*listed, given=wanted, fine=(0, 128), GIT_ALTERNATE_OBJECT_DIRECTORIES=spare).split()
    for file in plan.index_files or ():
        staged = git("ls-files", "--stage", "-z", fine=(0, 128), GIT_INDEX_FILE=file).split(b"\0")
        names += [row.split()[1] for row in staged if row and not row.startswith(b"160000")]
    found = git("cat-file", "--batch-check", given=b"".join(name + b"\n" for name in set(names))).splitlines()
    if missing := b"".join(row.split()[0] + b"\n" for row in found if row.endswith(b" missing")):
        pack = git("pack-objects", "--stdout", given=missing, fine=(0,), GIT_ALTERNATE_OBJECT_DIRECTORIES=spare)
        git("unpack-objects", "-q", given=pack)


def start_no_programs() -> None:
    """The work may have named programs in git's settings. If they ran, what lands could differ from what was shown."""
    settings = {"log.showSignature": "false", "submodule.recurse": "false", "diff.ignoreSubmodules": "all"}
    for key in os.fsdecode(git("config", "--list", "--name-only", "-z", fine=(0, 128))).split("\0"):
        section, last = key.partition(".")[0], key.rpartition(".")[2]
        if section == "filter":
            settings[key] = "false" if last == "required" else ""
        elif section == "merge" and last == "driver":
            settings[key] = "git merge-file %A %O %B"
        elif section == "hook" and last == "command":
            settings[key] = "true"
    os.environ.update(GIT_ALLOW_PROTOCOL="none", GIT_CONFIG_COUNT=str(len(settings)))
    for number, (key, value) in enumerate(settings.items()):
        os.environ.update({f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value})
