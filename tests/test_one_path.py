"""A reviewer reads `core/policy` to know what rig allows, and `core/gate.py` to know what can change the real files."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import rig

SOURCE = Path(rig.__file__).parent


@cache
def calls():
    return {
        (path.relative_to(SOURCE), ast.unparse(node.func))
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
    }


def files_that_call(pattern):
    return {path for path, called in calls() if re.fullmatch(pattern, called)}


@pytest.mark.more
def test_no_other_code_makes_a_verdict_but_the_rules_on_a_calls_text():
    others = {path for path in files_that_call(r"(.*\.)?Verdict") if path.parent != Path("core/policy")}
    assert others == {Path("tools/commands.py"), Path("tools/classic.py")}


def test_only_the_core_and_the_doctors_control_act_with_the_users_rights():
    assert files_that_call(r"(.*\.)?Direct") == {Path("core/calls/direct.py"), Path("audit/doctor/trial.py")}


def test_only_the_gate_has_the_store_change_the_real_files():
    assert files_that_call(r".*store\.(land|land_at_once|undo|redo)") == {Path("core/gate.py")}
    assert files_that_call(r"(.*\.)?(swap_in|stage_content)") == {Path("core/store/store.py")}
