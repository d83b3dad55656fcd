"""A reader who searches for a class by its name should find one class."""

import ast
from collections import defaultdict
from pathlib import Path

import rig


def test_no_two_classes_share_a_name():
    package = Path(rig.__file__).parent
    places = defaultdict(list)
    for file in sorted(package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{file.relative_to(package)}:{node.lineno}")
    assert "Gate" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
