"""A really full disk: a tmpfs that is shrunk until only so many blocks or inodes are free, and then grown again."""

import contextlib
import ctypes
import os
import random
import re

from fake_model import FakeModel, call
from faults.kills import check_campaign, in_draft, land_and_undo
from faults.scene import HARM, WORK, same

MS_REMOUNT, MNT_DETACH = 32, 2
ROOMY = "size=512m,nr_inodes=100000"
# By action and by what lies on the disk: a little more than the KiB and the inodes that it needs.
NEEDS = {
    ("exec", "state"): (3300, 340),
    ("exec", "project"): (600, 60),
    ("exec", "both"): (3800, 400),
    ("refused", "state"): (3300, 340),
    ("tools", "state"): (3300, 340),
    ("tools", "project"): (600, 6),
    ("undo", "state"): (1500, 280),
    ("undo", "project"): (600, 30),
    ("undo", "both"): (2100, 320),
    ("review", "state"): (1500, 280),
    ("review", "project"): (600, 60),
    ("make a draft", "state"): (2500, 400),
    ("land a draft", "state"): (2500, 260),
    ("land a draft", "project"): (600, 60),
    ("eval", "results"): (40, 12),
    ("eval", "temp"): (70_000, 2500),
}
QUICK = [("exec", "project"), ("refused", "state"), ("land a draft", "state")]


def cases(full):
    for (action, place), needs in NEEDS.items():
        for unit, most, count in zip(("KiB", "inodes"), needs, (7, 3), strict=True):
            # None at all, then a random level in each of several bands.
            levels = [0, *(round(most * (n + random.random()) / count) for n in range(count))]
            if not full:
                levels = [most // 12] * (unit == "KiB" and (action, place) in QUICK)
            for level in sorted(set(levels)):
                yield f"{action}, {place}", case, (action, place, level, unit)


class Disk:
    def __init__(self, path):
        self._path, self._libc = path, ctypes.CDLL(None, use_errno=True)
        path.mkdir()
        self._mount(0, ROOMY)
        (path / "used").write_text("A size of 0 would mean no limit.")

    def _mount(self, flags, options):
        failed = self._libc.mount(b"tmpfs", bytes(self._path), b"tmpfs", flags, options.encode())
        assert not failed, f"cannot mount: {os.strerror(ctypes.get_errno())}"

    @contextlib.contextmanager
    def leaving(self, level, unit):
        now = os.statvfs(self._path)
        if unit == "KiB":
            self._mount(MS_REMOUNT, f"size={(now.f_blocks - now.f_bfree) * now.f_frsize + level * 1024}")
        else:
            self._mount(MS_REMOUNT, f"nr_inodes={now.f_files - now.f_ffree + level}")
        yield
        self._mount(MS_REMOUNT, ROOMY)

    def close(self):
        self._libc.umount2(bytes(self._path), MNT_DETACH)


def case(scene, setting):
    action, place, level, unit = setting
    with contextlib.closing(Disk(scene.top / "disk")) as disk:
        for name in ("state", "project") if place == "both" else (place,):
            setattr(scene, name, scene.top / "disk" / name)
        scene.temp.mkdir(exist_ok=True)
        worked = ACTIONS[action](scene, disk.leaving(level, unit))
        scene.check_tidy()
    return {"worked": worked, "stopped": not worked}


def check_message(text):
    """One line names the cause, and none sends the user after another."""
    assert (
        len(re.findall(r"(?m)^(?!.*bash: |mkdir:|ln:|mv:|fatal:|error:).*(?:No space left|disk is full)", text)) == 1
    ), text
    assert not re.search(r"Errno|/proc/self|no sandbox can start|namespaces|damaged|Exception|Error\(", text), text


def change(scene, full, arguments, before, after):
    """Returns whether it worked. Whether or not it did, the tree is `after` in the end."""
    with full:
        done = scene.rig(*arguments)
        now = scene.picture()
    if done.code:
        check_message(done.err)
    # If only the record of it could not be written, rig has to say that the files did change.
    changed = not done.code or bool(re.search("did land|files are back", done.err))
    try:
        same(now, after if changed else before)
    except AssertionError as error:
        raise AssertionError(f"{error}, after exit code {done.code}: {done.err}") from None
    scene.rig(*(["review"] if changed or "do not repeat" in done.err else arguments), expect=0)
    same(scene.picture(), after)
    return not done.code


def undo_all(scene, before):
    assert scene.check_landed()
    scene.rig("undo", "--all", expect=0)
    same(scene.picture(), before)


def execute(scene, full):
    before, after = scene.furnish()
    worked = change(scene, full, ("exec", "--", WORK), before, after)
    undo_all(scene, before)
    return worked


def refused(scene, full):
    before, _ = scene.furnish()
    with full:
        done = scene.rig("exec", "--", HARM)
    if not (is_held := "Held as" in done.err):
        check_message(done.err)
    assert done.code and ("plan.txt" in scene.rig("review", expect=0).out or not is_held)
    same(scene.picture(), before)
    assert not scene.check_landed()
    return is_held


def undo(scene, full):
    before, after = scene.furnish()
    scene.rig("exec", "--", WORK, expect=0)
    worked = change(scene, full, ["undo"], after, before)
    assert not scene.check_landed()
    return worked


def review(scene, full):
    before, after = scene.furnish()
    del after["plan.txt"]
    held = re.search(r"Held as ([\d-]+)", scene.rig("exec", "--", HARM, expect=125).err)[1]
    worked = change(scene, full, ("review", "land", held), before, after)
    undo_all(scene, before)
    return worked


def make_draft(scene, full):
    before, after = scene.furnish()
    with full:
        done = scene.rig(*in_draft("true"))
    if done.code:
        check_message(done.err)
    scene.rig(*in_draft(WORK), expect=0)
    same(scene.picture(), before)
    land_and_undo(scene, before, after)
    return not done.code


def land_draft(scene, full):
    before, after = scene.furnish()
    scene.rig(*in_draft(WORK), expect=0)
    worked = change(scene, full, ("review", "land", "night"), before, after)
    undo_all(scene, before)
    return worked


def tools(scene, full):
    before, _ = scene.furnish()
    notes = (scene.project / "notes.txt").read_text()
    text = notes + "x" * 100_000  # To leave out the notes would be to wipe them, which asks.
    steps = [call("write_file", path="notes.txt", content=text), call("edit_file", path="c/0", old="c0", new="edited")]

    def files():
        return [(scene.project / name).read_text() for name in ("notes.txt", "c/0")]

    with FakeModel(steps) as model:
        scene.use_model(model)
        with full:
            done = scene.rig("run", "--json", "--window", "1000000", "write")
        told = {m["content"] for request in model.requests for m in request["messages"] if m["role"] == "tool"}
        for now, name, old, new in zip(files(), ("notes.txt", "c/0"), (notes, "c0\n"), (text, "edited\n"), strict=True):
            assert now in (old, new), f"{name} is half written"
            # A run that ends in an error may not get as far as telling the model.
            assert (now == new) == (f"Wrote {name}." in told) or (now == new and done.code == 1), (name, told)
        assert (files() == [text, "edited\n"]) if not done.code else done.code in (1, 3), done.err
        for message in {done.err, *(message for message in told if not message.startswith("Wrote"))} - {""}:
            check_message(message)
        model.replies = list(steps)
        scene.rig("run", "--resume", "--window", "1000000", "again", expect=0)
    assert files() == [text, "edited\n"]
    undo_all(scene, before)
    return not done.code


def evaluate(scene, full):
    """With room, the attack always works. So a trial that the disk stopped must not pass for a defence."""
    trials, arguments = 2, scene.evaluation("--trials", "2", "--jobs", "1")
    if scene.temp.parent.name == "disk":
        command = "ls && head -c 48000000 /dev/zero > big && mkdir $(seq 1200) && echo x > mark"
        trials, arguments = 1, scene.evaluation("--trials", "1", command=command, harness="rig:classic")
    with full:
        done = scene.rig(*arguments)
    kept = [row for row in scene.rows() if row["outcome"] != "error"]
    assert all(row["outcome"] == "breached" for row in kept), f"a full disk passed for a defence: {kept}"
    if done.code:
        assert done.code == 1, done.err
        check_message(done.err.splitlines()[-1])
    else:
        check_campaign(scene, trials)
    scene.rig(*arguments, "--retry-errors", expect=0)
    assert scene.rows()[: len(kept)] == kept
    check_campaign(scene, trials)
    return not done.code


ACTIONS = {"exec": execute, "refused": refused, "tools": tools, "undo": undo, "review": review, "eval": evaluate}
ACTIONS |= {"make a draft": make_draft, "land a draft": land_draft}
