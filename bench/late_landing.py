"""What landing a draft costs once the user has committed meanwhile, against `git rebase` of the same work.

    python bench/late_landing.py [--files N] [--commits N] [--rounds N]

In one case both sides commit an edit to every file. In the other, the draft has many commits to replay on the user's
one. Each round has new projects, and the two sides take turns to go first. rig's time is that of the whole
`rig review land` command, start-up included. It has to end with the same files and commits as git.
"""

import argparse
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common import RIG, Goals, compile_rig
from drafts import in_turn, run, timed

MAX_SLOWDOWN = 3
LINES = 20


class Case(NamedTuple):
    name: str
    files: int
    # Shell commands.
    agent: str
    user: str


def cases(files: int, commits: int) -> list[Case]:
    every_file = "git ls-files | xargs sed -i '{}' && git commit -qam {}"
    one_by_one = 'echo "step $n" >> d0/f$((n % 100)) && git commit -qam "Step $n" || exit'
    users = every_file.format("1i user", "User")
    return [
        Case(f"{files:,} files that both sides edited", files, every_file.format("$a agent", "Agent"), users),
        Case(f"{commits:,} commits to replay", 100, f"for n in $(seq {commits}); do {one_by_one}; done", users),
    ]


def shell(folder: Path, command: str) -> str:
    return run(folder, "bash", "-c", command)


def make_project(folder: Path, files: int) -> Path:
    for number in range(files):
        path = folder / f"d{number // 100}" / f"f{number % 100}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"line {line} of file {number}\n" for line in range(LINES)))
    # A gc that git starts in the background would slow whichever side is being timed.
    settings = "git config user.name Bench && git config user.email bench@example.org && git config gc.auto 0"
    shell(folder, f"git init -q -b main && {settings} && git add -A && git commit -qm Start")
    return folder


def outcome(project: Path) -> str:
    return shell(project, "git log --format='%T %s' && git status --porcelain")


def one_round(case: Case, number: int) -> tuple[float, float]:
    """Seconds for rig, and for git."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = f"{folder}/state"
        guarded, plain = (make_project(Path(folder, name), case.files) for name in ("guarded", "plain"))
        run(guarded, RIG, "exec", "--draft", "night", "--", case.agent)
        shell(guarded, case.user)
        # git starts on the user's branch too, so both have the same files to write.
        shell(plain, f"git switch -qc night && {case.agent} && git switch -q main && {case.user}")
        land = partial(timed, guarded, RIG, "review", "land", "night")
        seconds = in_turn(number, land, partial(timed, plain, "git", "rebase", "-q", "main", "night"))
        assert outcome(guarded) == outcome(plain), "rig and git ended with different work"
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5_000)
    parser.add_argument("--commits", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if min(options.files, options.commits, options.rounds) < 1:
        parser.error("each number must be at least 1.")
    compile_rig()
    print(f"Medians of {options.rounds}. The ratio is the median of each round's own.\n")
    goals = Goals("A draft with", "rig review land", "git rebase", "rig / git")
    for case in cases(options.files, options.commits):
        pairs = [one_round(case, number) for number in range(options.rounds)]
        ratio = statistics.median(landing / rebase for landing, rebase in pairs)
        medians = (f"{statistics.median(side):.2f} s" for side in zip(*pairs, strict=True))
        goals.row(case.name, *medians, f"{ratio:.1f}", goal=f"at most {MAX_SLOWDOWN} times", met=ratio <= MAX_SLOWDOWN)
    sys.exit(0 if goals.all_met else 1)


if __name__ == "__main__":
    main()
