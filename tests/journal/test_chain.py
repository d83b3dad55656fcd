import json
import resource
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rules, run, sh

from rig import Call, Gate, RigError
from rig.api import load_policy
from rig.journal import Journal
from rig.journal.chain import Chain, sealed


def journal_in(folder):
    return Journal(folder, "c", load_policy(folder), "test")


def read(path):
    chain = Chain(path)
    chain.read = [record for record, _ in chain.records()]
    return chain


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    journal = journal_in(tmp_path_factory.mktemp("state"))
    for number in range(5):
        journal.write("verdict", subject=f"echo {number} é \udcff", allowed=False)
    return journal.path.read_bytes().splitlines(keepends=True)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    path = tmp_path_factory.mktemp("copy") / "c.jsonl"

    def faults(lines):
        path.write_bytes(b"".join(lines))
        return read(path).faults

    return faults


@pytest.mark.more
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_changed_byte_is_found(lines, faults, data):
    whole = b"".join(lines)
    at = data.draw(st.integers(0, len(whole) - 2))
    byte = data.draw(st.integers(0, 255).filter(lambda byte: byte != whole[at]))
    assert faults([whole[:at], bytes([byte]), whole[at + 1 :]])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 4), max_size=7))
def test_only_a_prefix_of_the_records_is_sound(lines, faults, order):
    assert bool(faults([lines[n] for n in order])) == (order != list(range(len(order))))


def test_a_record_with_a_mended_hash_breaks_the_next(lines, faults):
    fields = json.loads(lines[2]) | {"allowed": True}
    del fields["hash"]
    assert faults([*lines[:2], sealed(fields), *lines[3:]]) == [
        "line 4 does not follow from the line before it: one of them was replaced"
    ]


def test_a_copy_as_an_editor_saves_it_is_sound(lines, faults):
    assert not faults([b"\xef\xbb\xbf", b"\r\n\r\n".join(line.strip() for line in lines)])


def test_a_later_version_says_so(lines, faults):
    with pytest.raises(RigError, match="version 2"):
        faults([sealed({"version": 2})])


def test_a_torn_end_is_no_tampering_and_the_chain_goes_on(tmp_path):
    first = journal_in(tmp_path)
    first.write("start")
    with first.path.open("ab") as file:
        file.write(b'{"version": 1, "conv')
    assert (read(first.path).faults, read(first.path).is_torn) == ([], True)
    (second := journal_in(tmp_path)).write("start")
    chain = read(first.path)
    assert (chain.faults, chain.is_torn, chain.count, chain.head) == ([], False, 2, second.head)


@pytest.mark.parametrize("earlier", [[], ["start"]])
def test_a_write_that_fails_half_way_leaves_a_sound_chain(tmp_path, earlier):
    journal = journal_in(tmp_path)
    for event in earlier:
        journal.write(event)
    size = journal.path.stat().st_size if earlier else 0
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 50, limits[1]))
    try:
        with pytest.raises(RigError, match="Nothing runs without it"):
            journal.write("verdict")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert journal.path.exists() == bool(earlier)
    journal.write("result")
    assert [record.event for record in read(journal.path).read] == [*earlier, "result"]
    assert not read(journal.path).faults


@pytest.mark.parametrize("damage", ["rm {0} && mkdir {0}", "rm {0}", ": > {0}", "ln -sf /dev/full {0}"])
@pytest.mark.parametrize(
    "call", [Call("run", {"command": "touch b"}), Call("write_file", {"path": "b", "content": ""})]
)
def test_what_cannot_be_recorded_does_not_run(workspace, damage, call):
    with Gate(workspace) as gate:
        gate.submit(call)
        (workspace / "b").unlink()
        sh(workspace, damage.format(gate.journal.path))
        with pytest.raises(RigError, match="Nothing runs without it"):
            gate.submit(call)
    assert not (workspace / "b").exists()


def test_no_tool_reaches_the_journal(workspace):
    with Gate(workspace) as gate:
        path = gate.journal.path
        assert '"start"' in sh(workspace, f"cat {path}")
        (workspace / "link").symlink_to(path)
        for name in (path, "link"):
            assert '"start"' not in run(gate, f"cat {name}; echo forged >> {name}; rm -rf {path.parent}").output
            assert rules(gate.submit(Call("read_file", {"path": str(name)}))) == {"path.outside"}
            assert rules(gate.submit(Call("write_file", {"path": str(name), "content": ""}))) == {"path.outside"}
        chain = read(path)
        assert (chain.faults, chain.head) == ([], gate.journal.head)


def test_only_the_start_of_a_record_passes_for_a_torn_end(lines, faults):
    assert faults([*lines, b"hello"]) and faults([b"hello"])
    line = sealed({"version": 1, "subject": 'echo {"a": "b"}'})
    assert not any(faults([*lines, line[:size]]) for size in range(len(line) - 1))
