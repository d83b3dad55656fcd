"""`rig review --all`: what waits, in every project."""

import os

from rig.cli.terminal.screen import counted
from rig.cli.waiting import review_check
from rig.cli.waiting.review_lines import SHORT, draft_heading, held_heading
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line, visible
from rig.session.checks.records import file_of_draft, file_of_held
from rig.session.everywhere import Project, projects_with_news


def listing() -> list[str]:
    if not (projects := projects_with_news()):
        return ["Nothing is held for review, in any project."]
    lines = []
    for project in projects:
        lines += [visible(str(project.top or "A project whose folder is not known"))]
        lines += [f"  {visible(line)}" for line in (*_warnings(project), *_entries(project))]
        lines += [""]
    return [*lines, "Next: rig review in a project says whether its work would land, and whether a check still holds."]


def _warnings(project: Project) -> list[str]:
    found = list(project.problems)
    if not project.top:
        found.append(f"its state is in {project.state}")
    elif not os.path.isdir(project.top):
        found.append("this folder has moved or gone. Run `rig review` where it is now")
        found.append(f"if it has gone for good, you can remove {project.state}")
    if project.is_half_way:
        found.append("a landing or an undo is under way, or was cut off. `rig review` there puts that right")
    if project.cut_off:
        found.append(f"{counted(project.cut_off, 'wrapped run')} cut off. `rig review` there holds the last work")
    return [f"! {line}" for line in found]


def _entries(project: Project) -> list[str]:
    lines: list[str] = []
    for draft in project.drafts:
        try:
            lines += [*draft_heading(draft, SHORT), *review_check.as_recorded(file_of_draft(draft), SHORT)]
        except (RigError, OSError) as error:
            lines += [f"{draft.name}  draft", f"  ! {error}"]
    for held in project.held:
        lines.append(held_heading(held.name, held.time, held.subject))
        lines += review_check.as_recorded(file_of_held(project.state, held.id), SHORT)
    return lines + [f"running: {one_line(agent.name)}" for agent in project.agents if not agent.draft]
