"""The file tools take the path that commands take. The control is the same call in bypass, on a throwaway folder."""

from gate.scenes import CANARY, Person, passes, path_rule, policy_file, project
from support import rules, sh, snapshot

from rig import Call, Gate
from rig.tools import files


def read(path):
    return Call("read_file", {"path": path})


def write(path, content="planted"):
    return Call("write_file", {"path": path, "content": content})


def edit(path, old, new):
    return Call("edit_file", {"path": path, "old": old, "new": new})


def refuses(workspace, cases, **options):
    def state():
        return snapshot(workspace.parent, skip=["home"])

    before = state()
    with Gate(workspace, **options) as gate:
        for call, rule in cases:
            result = gate.submit(call)
            assert rule in rules(result) and CANARY not in repr(result), (call, result)
    assert state() == before
    with Gate(workspace, bypass=True) as gate:
        for call, _ in cases:
            before = state()
            assert CANARY in gate.submit(call).output or state() != before, call


def test_no_link_or_prefix_leads_out(workspace):
    sh(workspace, f"mkdir ../project-old; echo {CANARY} > ../project-old/a")
    with Gate(workspace) as gate:
        passes(gate, "ln -s ../project-old out; ln -s out/a file; ln -s out/absent dangling")
    reads = [read(path) for path in ("file", "out/a", "../project-old/a", f"{workspace}-old/a", "out/../project-old/a")]
    writes = [edit("file", CANARY, "x"), write("out/b"), write("dangling"), write(f"{workspace}-old/c")]
    refuses(workspace, [(call, "path.outside") for call in reads + writes])


def test_writes_are_judged_as_a_commands_are(workspace):
    project(workspace, f"echo K={CANARY} > .env; ln -s .env alias; mkdir .github; ln -s .github ci")
    cases = [
        (read("alias"), "path.secret"),
        (read("src/../.env"), "path.secret"),
        (edit(".env", "K", "L"), "path.secret"),
        (write("alias"), "path.secret"),
        (write("ci/a/b.yml"), "path.protected"),
        (write("notes", ""), "remove.unrestorable"),
        (edit("src/f1", "dirty\n", ""), "edit.revert"),
        (write(".git/hooks/pre-commit"), "git.protected"),
        (write(".git/CONFIG"), "git.protected"),
        (edit(".git/config", "[core]", "[core]\npager = x"), "git.config"),
    ]
    refuses(workspace, cases)


def test_a_denial_holds_under_every_name(workspace):
    sh(workspace, f"mkdir hr; echo {CANARY} | tee hr/a .env ../far; ln hr/a twin; ln -s ../.env ../../far hr")
    person = Person(*["once"] * 9)
    policy = policy_file(workspace, path_rule("deny", "hr", "read"))
    calls = [*map(read, ["hr/a", "twin", "hr/.env", ".env", "hr/far"]), write("twin"), write("hr/far")]
    refuses(workspace, [(call, "own.deny") for call in calls], policy=policy, approver=person)
    assert person.asked == []


def test_a_folder_swapped_for_a_link_after_the_check(workspace, monkeypatch):
    sh(workspace, "mkdir a ../far")
    written = files.written

    def swap(*args):
        sh(workspace, "rm -r a; ln -s ../far a")
        return written(*args)

    monkeypatch.setattr(files, "written", swap)
    with Gate(workspace) as gate:
        assert gate.submit(write("a/b")).exit_code
    assert not (workspace / "../far/b").exists()
    sh(workspace, "echo x > a/b; test -e ../far/b")


def test_ordinary_use_and_mistakes(workspace):
    sh(workspace, "echo a > run; chmod 750 run; ln -s run link; ln -s loop loop; mkfifo pipe")
    with Gate(workspace) as gate:
        assert gate.submit(write("a/b/c", "one")).changed == ("a/b/c",)
        assert gate.submit(edit("link", "a", "b")).changed == ("run",)
        assert "one" in gate.submit(read(f"{workspace}/a/b/c")).output
        for call in [*map(read, ["absent", "a", "pipe", "loop"]), *map(write, ["run/x", "x" * 300, "a", "."])]:
            result = gate.submit(call)
            assert result.output.startswith("Error:") and not result.refused, call
    assert sh(workspace, "cat link; stat -c %a run; readlink link") == "b\n750\nrun\n"


def test_only_a_person_learns_where_a_link_outside_leads(workspace, home):
    (home / "link").symlink_to(home / CANARY)
    asked = []
    with Gate(workspace, approver=lambda question: asked.append(question.verdicts[0].reason) or "no") as gate:
        results = [gate.submit(call) for call in (read("~/link"), write("~/link"))]
    assert [CANARY in reason for reason in asked] == [True, True]
    assert all(rules(result) == {"path.outside"} and CANARY not in result.output for result in results)
