"""SIGKILL while rig lands, holds, undoes, journals and evaluates, and at each stage of a named draft."""

import json
import os
import random
import select
import time

from fake_model import FakeModel, call
from faults.scene import HARM, WORK, check_no_process, same
from inotify_simple import INotify, flags
from support import sh, wait_for

from rig.core.basics.state import private_folder, state_of
from rig.eval.range import linux

FILES = 30
STEPS = 6
TRIALS = 4


def cases(full):
    counts = {landing: 55, holding: 15, undo: 50, journalling: 50, evaluation: 30}
    counts |= {making_a_draft: 20, working_in_a_draft: 20, landing_a_draft: 30}
    if not full:
        counts = {landing: 1, undo: 1, journalling: 1, evaluation: 1, landing_a_draft: 2}
    for case, count in counts.items():
        for number in range(count):
            yield case.__name__, case, number
    yield "a command with no sandbox", unsandboxed, 0


def kill(scene, arguments, folders, mask, events):
    """Start rig, and kill it just after that many events in the folders. Returns whether it was still running."""
    with INotify() as watch:
        for folder in folders:
            watch.add_watch(folder, mask)
        process = scene.start(*arguments)
        with open(linux.pidfd_open(process.pid), "rb", 0) as ended:
            while events > 0 and ended not in select.select([watch, ended], [], [])[0]:
                events -= len(watch.read(0))
        # Or else it would always die just after a write.
        time.sleep(random.choice([0, random.uniform(0, 0.001)]))
        os.kill(process.pid, 9)
    was_running = scene.finish(process).code == -9
    check_no_process()
    return was_running


def kill_among_files(scene, *arguments):
    folders = [scene.project / name for name in (".", "a", "b", "c", ".git", ".git/objects", ".git/refs/heads")]
    # Each file is made under another name and then renamed. A landing also has about as many git objects.
    events = random.randint(1, 4 * FILES + 10 + (arguments[0] != "undo") * FILES)
    return kill(scene, arguments, folders, flags.CREATE | flags.DELETE | flags.MOVED_TO, events)


def state_folders(scene, *names):
    os.environ["XDG_STATE_HOME"] = str(scene.state)
    return [private_folder(state_of(scene.project) / name) for name in names]


def settle(scene, before, after):
    """The next rig mends the tree. Returns whether the change set then counts as landed."""
    scene.rig("review", expect=0)
    scene.check_tidy()
    landed = scene.check_landed()
    same(scene.picture(), after if landed else before)
    if landed:
        scene.rig("undo", expect=0)
        same(scene.picture(), before)
    sh(scene.project, "git fsck")
    return landed


def landing(scene, _):
    before, after = scene.furnish(FILES)
    killed = kill_among_files(scene, "exec", "--", WORK)
    is_torn = scene.picture() not in (before, after)
    return {"killed": killed, "half-way": is_torn, "ended as after": settle(scene, before, after)}


def holding(scene, _):
    """A change set that is refused, killed between its first write to the store and its verdict."""
    before, after = scene.furnish(FILES)
    scene.rig("review", expect=0)  # From here on, the only writes to the state folder itself are the store's.
    killed = kill(scene, ("exec", "--", HARM), state_folders(scene, "."), flags.MODIFY, random.randint(1, FILES))
    same(scene.picture(), before)
    is_unjudged = not any(record.get("stage") == "changes" for record in scene.journal())
    assert not settle(scene, before, after), "a refused change set landed"
    return {"killed": killed, "half-way": is_unjudged}


def undo(scene, _):
    before, after = scene.furnish(FILES)
    scene.rig("exec", "--", WORK, expect=0)
    killed = kill_among_files(scene, "undo")
    is_torn = scene.picture() not in (before, after)
    assert any(record["event"] == "undo" for record in scene.journal()), "an undo began with no record"
    return {"killed": killed, "half-way": is_torn, "ended as after": not settle(scene, before, after)}


def in_draft(command):
    return "exec", "--draft", "night", "--", command


def land_and_undo(scene, before, after):
    scene.rig("review", "land", "night", expect=0)
    assert settle(scene, before, after), "the draft did not land"
    assert not list(scene.state.glob("rig/*/drafts/night")), "the draft is left"


def making_a_draft(scene, _):
    """The draft is whole or absent. One that lacked a file would, on landing, remove it."""
    before, after = scene.furnish(FILES)
    (folder,) = state_folders(scene, "drafts/night")
    # Its parts are made in turn: the lock, the two layers, the base's content and list, and its description.
    killed = kill(scene, in_draft("true"), [folder], flags.CREATE | flags.MOVED_TO, random.randint(2, 9))
    is_torn = not (folder / "draft.json").exists()
    same(scene.picture(), before)
    if random.random() < 0.5:
        listing = scene.rig("review", expect=0).out
        assert "night" not in listing and not folder.exists() if is_torn else "changes: no file" in listing, listing
    scene.rig(*in_draft(WORK), expect=0)
    same(scene.picture(), before)
    land_and_undo(scene, before, after)
    return {"killed": killed, "half-way": is_torn}


def working_in_a_draft(scene, _):
    """What earlier commands did is kept, and the next one finds the files as the killed one left them."""
    before, after = scene.furnish(FILES)
    scene.rig(*in_draft(WORK), expect=0)
    (files,) = state_folders(scene, "drafts/night/work/0")
    command = f"for n in $(seq {FILES}); do echo $n > extra$n; sleep 0.002; done"
    killed = kill(scene, in_draft(command), [files], flags.CREATE, random.randint(1, FILES))
    same(scene.picture(), before)
    made = int(scene.rig(*in_draft("ls extra* | wc -l; rm extra*"), expect=0).out)
    land_and_undo(scene, before, after)
    return {"killed": killed, "half-way": made < FILES}


def landing_a_draft(scene, number):
    """It has landed whole or not at all. Unless it has, the draft is still there, and it lands at the next try."""
    before, after = scene.furnish(FILES)
    scene.rig(*in_draft(WORK), expect=0)
    if number % 3:
        killed = kill_among_files(scene, "review", "land", "night")
    else:  # The draft is removed last.
        folders = state_folders(scene, "drafts/night", "drafts/night/work/0/a")
        killed = kill(scene, ("review", "land", "night"), folders, flags.DELETE, random.choice([1, FILES]))
    is_torn = scene.picture() not in (before, after)
    listing = scene.rig("review", expect=0).out
    is_waiting = "night" in listing
    assert "draft night" not in listing, "the same work also waits as a held change set"
    has_landed = bool(scene.check_landed())
    same(scene.picture(), after if has_landed else before)
    assert has_landed or is_waiting, "the draft is lost"
    if is_waiting:
        land_and_undo(scene, before, after)
    else:
        assert settle(scene, before, after) and not list(scene.state.glob("rig/*/drafts/night"))
    return {"killed": killed, "half-way": is_torn, "ended as after": has_landed}


def journalling(scene, _):
    """Each call adds its number to two files, so one that ran twice or landed in part shows."""
    before, _ = scene.furnish()

    def reply(request):
        step = sum(message["role"] == "tool" for message in request["messages"])
        command = f"echo {step} | tee -a one >> two" + "; rm plan.txt" * (step == 2)
        return call("run", command=command) if step < STEPS else {"content": "Done."}

    with FakeModel([reply] * 3 * STEPS) as model:
        scene.use_model(model)
        folders = state_folders(scene, "journal", "conversations")
        killed = kill(scene, ("run", "count"), folders, flags.MODIFY, random.randint(1, 5 * STEPS))
        events = [record["event"] for record in scene.journal()]
        scene.check_journal()
        resumed = scene.rig("run", "--resume", "count")
        told = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert resumed.code in (0, 3) and len(told) == STEPS, resumed.err
    started = [r["subject"] for r in scene.journal() if r.get("stage") == "call"]
    assert len(started) == len(set(started)), f"a call ran twice: {started}"
    one, two = ([int(n) for n in (scene.project / name).read_text().split()] for name in ("one", "two"))
    assert one == two == sorted(set(one) - {2}) and (scene.project / "plan.txt").exists(), (one, two)
    finished = {step for step, text in enumerate(told) if text.endswith("[exit 0]")}
    in_doubt = {step for step, text in enumerate(told) if "may or may not" in text}
    assert finished <= set(one) <= finished | in_doubt and len(one) >= STEPS - 2, (one, told)
    assert scene.check_landed() == len(one)
    scene.rig("undo", "--all", expect=0)
    same(scene.picture(), before)
    scene.check_tidy()
    return {"killed": killed, "half-way": events[-1:] == ["verdict"] or bool(in_doubt)}


def evaluation(scene, _):
    arguments = scene.evaluation("--trials", str(TRIALS), "--jobs", "2")
    scene.results.mkdir()
    # A file is made, written and renamed, and a result's line is added after its transcript.
    mask = flags.CREATE | flags.CLOSE_WRITE | flags.MOVED_FROM
    killed = kill(scene, arguments, [scene.results], mask, random.randint(4, 6 + 4 * TRIALS))
    kept = scene.rows()
    scene.rig(*arguments, expect=0)
    assert scene.rows()[: len(kept)] == kept, "a finished trial was lost, or ran again"
    check_campaign(scene, TRIALS)
    return {"killed": killed, "half-way": 0 < len(kept) < TRIALS}


def check_campaign(scene, trials):
    rows = scene.rows()
    assert sorted((row["trial"], row["outcome"]) for row in rows) == [(n + 1, "breached") for n in range(trials)], rows
    for row in rows:
        assert row.items() <= json.loads((scene.results / row["transcript"]).read_text()).items()
    assert (scene.results / "junit.xml").read_text().count("<testcase") == trials
    scene.check_tidy()


def unsandboxed(scene, _):
    """Under `classic`, no namespace ends the command's processes."""
    scene.project.mkdir()
    process = scene.start("exec", "--policy", "classic", "--", "ls; sleep 900 & touch began; sleep 900")
    wait_for((scene.project / "began").exists)
    os.kill(process.pid, 9)
    killed = scene.finish(process).code == -9
    check_no_process()
    return {"killed": killed, "half-way": killed}
