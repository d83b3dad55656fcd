import pytest
from support import write

from rig.cli.chat.mentions import completed, completions


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("see @s", "see @src/"),
        ("@src/c", "@src/car"),
        ("@readme", "@README.md"),
        ("@cart", "@src/cart.py"),
        ("@my", '@"my files/'),
        ('@"my files/', '@"my files/a.txt"'),
        ("@.e", "@.env"),
        ("me@s", "me@s"),
        ("@nowhere/\0", "@nowhere/\0"),
    ],
)
def test_tab_goes_as_far_as_there_is_no_choice(workspace, typed, expected):
    names = ["src/cart.py", "src/card.py", "README.md", "my files/a.txt", ".env", "node_modules/cart.js"]
    write(workspace, dict.fromkeys(names, ""))
    assert completed(workspace, typed) == expected


def test_hidden_and_deceiving_names_are_not_listed_and_links_are_not_searched(workspace):
    write(workspace, dict.fromkeys(["a", ".git/b", "c\x1b[2J", "d\nyes", "e\u202e"], ""))
    (workspace / "loop").symlink_to(".")
    assert completions(workspace, "@") == ["@a", "@loop/"]
    assert completions(workspace, "@oo") == ["@loop/"]
