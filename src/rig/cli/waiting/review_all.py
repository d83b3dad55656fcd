"""`rig review --all`: what waits, in every project."""

import os
import time

from rig.cli.terminal.screen import counted
from rig.cli.waiting import review_check, review_drafts
from rig.core.basics.errors import RigError
from rig.core.basics.state import short_id
from rig.core.basics.text import one_line, visible
from rig.session.checks.records import CheckRecord, file_of_draft, file_of_held, read_check
from rig.session.everywhere import Project, projects_with_news
from rig.session.named.folder import NamedDraft

_WIDTH = 100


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
    lines = [line for draft in project.drafts for line in _draft(draft)]
    ids = [each.id for each in project.held]
    for held in project.held:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(held.time))
        subject = "its record is damaged" if held.subject is None else held.subject.strip().replace("\n", " \\n ")
        lines.append(f"{short_id(held.id, ids)}  {when}  held: {one_line(subject, _WIDTH)}")
        lines += _checked(read_check(file_of_held(project.state, held.id)))
    return lines + [f"running: {one_line(agent.name)}" for agent in project.agents if not agent.draft]


def _draft(draft: NamedDraft) -> list[str]:
    try:
        return [*review_drafts.heading(draft, _WIDTH), *_checked(read_check(file_of_draft(draft)))]
    except (RigError, OSError) as error:
        return [f"{draft.name}  draft", f"  ! {error}"]


def _checked(check: CheckRecord | None) -> list[str]:
    """Whether it still holds takes a look at the project, so this says only how it ended."""
    if not check:
        return []
    ended = (
        f"exit code {check.code}{review_check.without(check)}"
        if check.outcome == "exited"
        else review_check.outcome(check)
    )
    return [f"  check:   {ended} on {review_check.when(check)}: {review_check.command_of(check, _WIDTH)}"]
