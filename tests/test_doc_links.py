"""The manual's links lead somewhere, and so do the pages that the code names."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These name other projects' pages, or the files of a made-up project.
NOT_ABOUT_THE_MANUAL = ("src/rig/audit/scan/switches.toml", "src/rig/eval/suites/", "bench/days/", "bench/repairs/")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """GitHub makes a heading's anchor from its letters, digits and dashes, and numbers the repeats."""
    found = set()
    for heading in re.findall(r"(?m)^#+ (.+)$", prose(page)):
        name = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        anchor, repeats = name, 0
        while anchor in found:
            repeats += 1
            anchor = f"{name}-{repeats}"
        found.add(anchor)
    return found


def exists(source, link):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    found = re.findall(r"\]\(([^)\s]+)", without_code) + re.findall(r'\b(?:src|href)="([^"]+)"', without_code)
    return [link for link in found if not re.match(r"[a-z]+:", link)]


def code_files():
    for path in [ROOT / "Makefile", ROOT / "pyproject.toml", *(ROOT / "scripts").iterdir()]:
        if path.is_file():
            yield path
    for folder in ("src/rig", "bench", "examples"):
        for path in (ROOT / folder).rglob("*"):
            is_other = path.relative_to(ROOT).as_posix().startswith(NOT_ABOUT_THE_MANUAL)
            if path.is_file() and "__pycache__" not in path.parts and not is_other:
                yield path


def test_every_link_and_every_page_that_the_code_names_exists():
    linked = [(page, link) for page in PAGES for link in links(page)]
    named = [
        (path, name)
        for path in code_files()
        for name in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    ]
    assert linked and named
    broken = [(page, link) for page, link in linked if not exists(page, link)]
    broken += [(path, name) for path, name in named if not exists(ROOT / "README.md", name)]
    assert [f"{path.relative_to(ROOT)}: {link}" for path, link in broken] == []
