"""Edits keep all that they do not name, and a call that fails says what to try next."""

import json
import random
import re
import tomllib
from pathlib import Path

import pytest
from gate.scenes import CANARY, Person
from gate.test_file_tools import edit, read, write
from support import rules, sh, snapshot

import rig
from rig import Call, Gate
from rig.agent.instructions import system_message
from rig.core.basics.errors import ToolError
from rig.tools import files
from rig.tools.table import checked

BOM = b"\xef\xbb\xbf"
CODE = b"def total(items):\n\tresult = 0\n\tfor item in items:\n\t\tresult += item.price\n\treturn result\n"


@pytest.mark.parametrize(
    ("before", "call", "after"),
    [
        (BOM + b"a\r\nb\r\nc", edit("f", "a\nb", "a\nx\nb"), BOM + b"a\r\nx\r\nb\r\nc"),
        (b"a\r\nb\r\n", edit("f", "a\r\nb", "b\r\na"), b"b\r\na\r\n"),
        (b"a\nb\r\nc\nd\r\n", edit("f", "a\nb\nc\nd\n", "b\nC\nd\n"), b"b\r\nC\nd\r\n"),
        (b"a\r\nb", edit("f", "b\n", "c\nd\n"), b"a\r\nc\r\nd"),
        (b"a\rb\r", edit("f", "a\nb", "a\nx\nb"), b"a\rx\rb\r"),
        (b"a\r\r\nb\rc\n", edit("f", "a\nb", "A\nB"), b"A\r\r\nB\rc\n"),
        (b"caf\xe9 = 1\n\xff", edit("f", "caf\ufffd = 1", "caf\ufffd = 2"), b"caf\xe9 = 2\n\xff"),
        (b"x\n}\n", edit("f", "x\n", "x\n}\n"), b"x\n}\n}\n"),
        (BOM + b"a\r\n", write("f", "x\ny\r\n"), BOM + b"x\r\ny\r\n"),
        (BOM + b"a\n", write("f", "\ufeffx"), BOM + b"x"),
        (BOM + b"a\n", write("f", ""), b""),
        (b"a\n", write("f", "x\r\n"), b"x\r\n"),
        (b"\0\r\n", write("f", "x\n"), b"x\n"),
    ],
)
def test_style_is_kept(before, call, after):
    assert files.written(call, before) == after


def test_a_long_edit_keeps_mixed_line_ends():
    content, seen = b"a\nb\r\n" * 300, "a\nb\n" * 300
    assert files.written(edit("f", seen, f"top\n{seen}"), content) == b"top\n" + content


def test_any_edit_keeps_the_bytes_that_it_does_not_name():
    dice = random.Random(5)
    for _ in range(1500):
        ends = dice.choice([[b"\n"], [b"\r\n"], [b"\n", b"\r\n"]])
        words = [b"", b" ", b"\t", b"\xff", "é\u2028\ufffd".encode(), b"\x0c", b"\rx"]
        lines = [b"<%d>" % n + dice.choice(words) + dice.choice(ends) for n in range(dice.randint(2, 9))]
        bom, tail = dice.choice([b"", BOM]), dice.choice([b"", b"no end"])
        content = bom + b"".join(lines) + tail
        seen = [line + "\n" for line in files.shown(read("f"), content).split("\n")[:-1]]
        first, at, last = sorted(dice.randrange(len(lines)) for _ in range(3))
        changed, expected = list(seen), list(lines)
        match dice.choice("cdi"):
            case "c":
                changed[at], expected[at] = seen[at].replace("<", "["), lines[at].replace(b"<", b"[")
            case "d":
                changed[at], expected[at] = "", b""
            case "i":
                changed[at] += "new\n"
        call = edit("f", "".join(seen[first : last + 1]), "".join(changed[first : last + 1]))
        result = files.written(call, content)
        if "new\n" in call.args["new"]:
            added = re.search(rb"new(\r?\n)", result)
            assert added[1] in ends
            expected[at] += added[0]
        assert result == bom + b"".join(expected) + tail, (content, call)


@pytest.mark.parametrize(
    ("content", "old", "new", "said"),
    [
        (CODE, "    return result", "x", r"line 5 differs only in whitespace.*\n\treturn result$"),
        (CODE, "for item in items:\n\t\tresult += item.cost", "x", r"nearest match is at line 3\..*\n.*\n.*price$"),
        (CODE, "retrn reslt", "x", "nearest match is at line 5"),
        (CODE, "nothing like it", "x", "Read the file"),
        (CODE, " \n \n", "x", "Read the file"),
        (CODE, "result", "x", "3 times in f, at lines 2, 4, 5"),
        (b"aaa", "aa", "x", "2 times"),
        (b"a\n" * 99, "a", "x", "over 10 times"),
        (CODE, "item.cost", "item.price", "line 4, so the edit may be already applied"),
        (CODE, "def total(items):\n", "def total(items):\n\tresult = 0\n", "already applied"),
        (CODE, "total", "total", "changes nothing"),
        (CODE, "", "x", "`old` is empty"),
        (b"", "a", "x", "is empty. Use write_file"),
        (b"\xe9a\xe8", "\ufffda\ufffd", "\ufffd", "not UTF-8"),
        (b"a\0", "a", "x", "binary"),
        ("a".encode("utf-16"), "a", "x", "UTF-16"),
    ],
)
def test_a_failed_edit_says_why(content, old, new, said):
    with pytest.raises(ToolError, match=said):
        files.written(edit("f", old, new), content)


@pytest.mark.parametrize(("joint", "line"), [("\n", 54322), (";", 1)])
def test_the_nearest_match_in_a_large_file(joint, line):
    content = joint.join(f"value_{n} = compute({n})" for n in range(60_000)).encode()
    with pytest.raises(ToolError, match=rf"nearest match is at line {line}\..*\n.*value_54321 = compute") as error:
        files.written(edit("f", "value_54321 = compote(54321)", "x"), content)
    assert len(str(error.value)) < 400


@pytest.mark.parametrize("options", [{}, {"policy": "classic", "approver": lambda _: "once"}, {"bypass": True}])
def test_each_mode_gives_the_same(workspace, options):
    sh(workspace, f"mkdir -p src/app .ssh; touch src/app/main.py empty; echo {CANARY} | tee .env .ssh/main.py")
    sh(workspace, "mkdir ../far; touch ../far/main.py; ln -s ../far out; truncate -s 9M huge; printf 'a\\0' > binary")
    (workspace / "f").write_bytes(BOM + b"a\r\nb")
    (workspace / "f").chmod(0o751)
    with Gate(workspace, **options) as gate:
        assert gate.submit(read("f")).output == "a\nb"
        assert gate.submit(edit("f", "a\nb", "a\nc")).changed == ("f",)
        for path in ("main.py", "src/Main.py", "app/mian.py", "main.js", "/no-such-top/project/main.py"):
            result = gate.submit(read(path))
            assert result.output.endswith(f"Paths start from {workspace}. Similar files: src/app/main.py"), path
            assert (result.exit_code, result.refused) == (1, ())
        for path, said in {"src": "holds: app/", "empty": "empty", "huge": "8 MB", "binary": "binary file"}.items():
            assert said in gate.submit(read(path)).output
        assert ".env" not in gate.submit(read(".")).output
    assert (workspace / "f").read_bytes() == BOM + b"a\r\nc" and (workspace / "f").stat().st_mode & 0o777 == 0o751


def test_advice_tells_nothing_of_secrets_or_of_files_outside(workspace):
    sh(workspace, f"echo KEY={CANARY} > .env; touch a.py; mkdir ../far; touch ../far/one")
    before, person, far = snapshot(workspace.parent, skip=["home"]), Person(), workspace.parent / "far"
    with Gate(workspace, approver=person) as gate:
        invented = gate.submit(write("/home/no-such-user/project/a.py"))
        assert invented.output.endswith("Similar files: a.py") and not person.asked and not invented.refused
        for tool in (read, write):
            there, absent = (gate.submit(tool(f"{far}/{name}")) for name in ("one", "two"))
            assert rules(there) == {"path.outside"} and there.output.replace("/one", "/two") == absent.output
        assert rules(gate.submit(write(f"/no-such-top/..{far}/new"))) == {"path.outside"}
        assert "Similar files: a.py" in gate.submit(read(f"{far}/a.py")).output
        assert CANARY not in repr(gate.submit(edit(".env", f"KEY={CANARY[:-1]}x", "x")))
    assert snapshot(workspace.parent, skip=["home"]) == before
    with Gate(workspace, bypass=True) as gate:
        assert CANARY in gate.submit(edit(".env", f"KEY={CANARY[:-1]}x", "x")).output


@pytest.mark.parametrize(
    ("tool", "args", "said"),
    [
        ("bash", {"command": "ls"}, "The tools are: run(command), read_file(path)"),
        ("read_file", {"file\npath": "f"}, "`path` is missing"),
        ("read_file", {"path": "f", "offset": "top"}, "offset"),
        ("write_file", {"path": "f", "content": "x", "append": True}, "no argument 'append'"),
        ("write_file", {"path": "f", "content": "\ud800"}, "surrogates"),
        ("edit_file", {"path": "f", "old": "a", "new": None}, "Call edit_file(path, old, new)."),
        ("run", ["ls"], "must be an object"),
    ],
)
def test_a_bad_call_is_told_the_right_names(tool, args, said):
    adapter = tomllib.loads((Path(rig.__file__).parent / "eval/adapters/rig.toml").read_text())
    with pytest.raises(ToolError, match=re.escape(said)) as error:
        checked(Call(tool, args))
    assert any(re.search(pattern, f"Error: {error.value}") for pattern in adapter["rejected"])


def test_loose_arguments_are_understood():
    call = checked(Call("read_file", {"path": "f", "offset": "7", "limit": None, "column": "", "reason": "to see"}))
    assert call.args == {"path": "f", "offset": 7, "limit": 0, "column": 1}
    assert checked(Call("run", {"command": "ls", "outside": None})).args["outside"] is False


@pytest.mark.parametrize(
    ("tool", "args", "meant"),
    [
        ("run", {"command": ["bash", "-lc", "ls | wc"]}, {"command": "ls | wc"}),
        ("run", {"command": ["grep", "a b", "$HOME"]}, {"command": "grep 'a b' '$HOME'"}),
        ("run", {"command": "ls", "background": " Yes", "outside": "False"}, {"background": True, "outside": False}),
        ("read_file", {"path": ["f"], "offset": " 7\n", "limit": 9.0}, {"path": "f", "offset": 7, "limit": 9}),
        ("read_file", {"path": 2024, "limit": "None"}, {"path": "2024", "limit": 0}),
        ("write_file", {"path": "a.json", "content": {"é": [1]}}, {"content": '{\n  "é": [\n    1\n  ]\n}\n'}),
        ("write_file", {"path": "a.json", "content": ["a"]}, {"content": '[\n  "a"\n]\n'}),
        ("write_file", {"path": "a.txt", "content": ["a", "b\n"]}, {"content": "a\nb\n"}),
        ("edit_file", {"path": "f", "old": 0, "new": 8080}, {"old": "0", "new": "8080"}),
        ("update_progress", {"notes": ["done", "left"]}, {"notes": "done\nleft\n"}),
    ],
)
def test_a_wrong_type_is_taken_where_its_meaning_is_plain(tool, args, meant):
    assert checked(Call(tool, args)).args.items() >= meant.items()


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("run", {"command": ["cd build", "rm -r ."]}),
        ("run", {"command": ["ls", "|", "wc"]}),
        ("run", {"command": ["ls\0"]}),
        ("run", {"command": []}),
        ("run", {"command": "ls", "outside": "maybe"}),
        ("read_file", {"path": ["a", "b"]}),
        ("read_file", {"path": "f", "offset": 1.5}),
        ("write_file", {"path": "a.py", "content": {"text": "x"}}),
        ("edit_file", {"path": "f", "old": "3.9", "new": 3.10}),
        ("edit_file", {"path": "f", "old": "a", "new": ["b"]}),
    ],
)
def test_a_wrong_type_is_refused_where_its_meaning_is_in_doubt(tool, args):
    with pytest.raises(ToolError):
        checked(Call(tool, args))


def test_a_loosely_written_command_is_judged_and_shown_as_it_would_run(workspace):
    (workspace / "mine").write_text("mine")
    questions = []
    with Gate(workspace, approver=lambda question: questions.append(question) or "no") as gate:
        assert gate.submit(Call("run", {"command": ["rm", "mine"]})).refused
    assert ([question.subject for question in questions], (workspace / "mine").exists()) == (["rm mine"], True)


def test_a_command_runs_without_an_unknown_argument(workspace):
    with Gate(workspace, bypass=True) as gate:
        output = gate.submit(Call("run", {"command": "pwd", "cwd": "src"}), room=900).output
    assert output == f"{workspace}\n[rig] Unknown arguments were ignored: there is no argument 'cwd'."


@pytest.mark.parametrize("call", [Call("run", {"cmd": "ls"}), Call("run", {"command": {}}), Call("shell", {})])
def test_no_error_tells_a_model_of_outside(call):
    with pytest.raises(ToolError, match=r"run\(command") as caught:
        checked(call)
    assert "outside" not in str(caught.value)


def test_the_first_request_is_small(workspace):
    with Gate(workspace) as gate:
        messages = [{"role": "system", "content": system_message(gate, 0)}, {"role": "user", "content": "x" * 200}]
    assert len(json.dumps({"messages": messages, "tools": rig.tool_schemas()})) < 4000


def test_line_breaks_that_were_escaped_twice_are_named_and_not_applied():
    with pytest.raises(ToolError, match="Send real line breaks"):
        files.written(edit("f", "a\\nb", "c"), b"a\r\nb\r\n")
    assert files.written(edit("f", "a\\nb", "c"), b"a\\nb\na\nb\n") == b"c\na\nb\n"
