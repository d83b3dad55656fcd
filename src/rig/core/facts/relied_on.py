"""The refs that a change set leaves alone and relies on. Undo runs no git, so it needs a note of them."""

from functools import cache, partial

from rig.core.facts.history import History

_MAX_HOLDERS = 20


def builds_on(history: History) -> dict[str, list[dict[str, str]]]:
    """By branch or tag: for each old commit that it newly reaches, the refs that had it, with their tips."""
    changed = [ref for ref in history.changed_refs() if ref in history.after.refs]
    tips = {ref: history.after.refs[ref] for ref in changed if ref.startswith("refs/heads/")}
    if tags := [ref for ref in changed if ref.startswith("refs/tags/")][:_MAX_HOLDERS]:
        peeled = history.git.lines(
            "cat-file", "--batch-check=%(objectname)", after=True, given=(f"{tag}^{{commit}}" for tag in tags)
        )
        tips |= {tag: commit for tag, commit in zip(tags, peeled, strict=True) if commit.isalnum()}
    holders_of, found = cache(partial(_holders, history)), {}
    for ref, tip in tips.items():
        old = history.reached_through_new([tip]) - history.new.keys() - {history.before.refs.get(ref, "")}
        holders = map(holders_of, sorted(old)[:_MAX_HOLDERS])
        found[ref] = [each for each in holders if each and ref not in each]
    return found


def _holders(history: History, commit: str) -> dict[str, str]:
    listing = ("for-each-ref", f"--count={_MAX_HOLDERS}", "--format=%(refname)", "--contains", commit)
    names = history.git.lines(*listing, "refs/heads", "refs/remotes", after=False)
    return {name: tip for name, tip in history.before.refs.items() if name in names or tip == commit}


def switched_between(history: History) -> list[tuple[str, str]]:
    """The branches that HEAD leaves and goes to, each with its tip, unless that changes as well."""
    branches = {history.before.branch, history.after.branch}
    unchanged = (
        ref for ref in branches & history.before.refs.keys() if history.before.refs[ref] == history.after.refs.get(ref)
    )
    return [(ref, history.before.refs[ref]) for ref in unchanged] if len(branches) > 1 else []
