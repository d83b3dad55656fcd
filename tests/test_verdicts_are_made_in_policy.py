"""A reviewer who wants to know what rig allows has to read only `core/policy`."""

import ast
from pathlib import Path

import rig

SOURCE = Path(rig.__file__).parent


def test_no_other_code_makes_a_verdict():
    makers = {
        path.relative_to(SOURCE).parent.as_posix()
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "Verdict"
    }
    assert makers == {"core/policy"}
