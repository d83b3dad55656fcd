"""Replays the work's new commits on the user's, as `git rebase --rebase-merges --onto` would."""

import os
from collections.abc import Iterable, Iterator

from rig.core.git.program import Git, joined

_FORMAT = "--format=%H%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B"


class Clash(Exception):
    """A ref cannot take the work. `paths` are the files that are why, if any are."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.paths = list(paths)


class Replay:
    """`old_tips` lead to every commit that the work did not make."""

    def __init__(self, git: Git, old_tips: Iterable[str]) -> None:
        self._git, self._known = git, [f"^{tip}" for tip in old_tips]
        self._maps: dict[tuple[str, str], dict[str, str]] = {}
        # Each commit that has been replayed, with its copy.
        self.copies: dict[str, str] = {}

    def onto(self, tip: str, old: str, new: str) -> str:
        """What becomes of `tip` when `new` takes the place of `old` below it. Raises Clash."""
        git, copies = self._git, self._maps.setdefault((old, new), {old: new})
        options = ("--stdin", "--ignore-missing", "--reverse", "--topo-order", "-z", "--date=raw", _FORMAT)
        fields = git.fields("log", *options, given=[tip, f"^{old}", *self._known])
        commits, marks = [], dict(copies)
        for commit in (fields[start : start + 5] for start in range(0, len(fields), 5)):
            if commit[0] not in marks and not marks.keys().isdisjoint(commit[1].split()):
                commits.append(commit)
                marks[commit[0]] = f":{len(commits)}"
        if commits:
            trees = self._trees([commit[0] for commit in commits], old, new)
            stream = [_order(commit, tree, marks) for commit, tree in zip(commits, trees, strict=True)]
            stream += [b"get-mark :%d\n" % (number + 1) for number in range(len(commits))]
            made = git.run("fast-import", "--quiet", "--force", given=b"".join(stream)).decode().split()
            for each in (copies, self.copies):
                each.update(zip((commit[0] for commit in commits), made, strict=True))
        return copies.get(tip, tip)

    def _trees(self, commits: list[str], old: str, new: str) -> Iterator[str]:
        """Each commit is merged with the user's files. They stand directly on `old`, to make that the base."""
        author = ("-c", "user.name=rig", "-c", "user.email=rig@localhost")
        [yours] = self._git.lines(*author, "commit-tree", "-m", "yours", "-p", old, f"{new}^{{tree}}")
        options = ("--stdin", "-z", "--name-only", "--no-messages")
        output = self._git.run("merge-tree", *options, given=joined(f"{yours} {commit}" for commit in commits))
        for merge in os.fsdecode(output).split("\0\0")[:-1]:
            is_clean, tree, *paths = merge.split("\0")
            if is_clean != "1":
                raise Clash(paths)
            yield tree

    def tag(self, tag: str) -> str:
        """A tag follows its commit."""
        target = "".join(self._git.lines("rev-parse", "-q", "--verify", f"{tag}^{{commit}}", fine=(0, 1)))
        if target not in self.copies or target == tag:
            return self.copies.get(tag, tag)
        _, _, rest = self._git.run("cat-file", "tag", tag).partition(b"\ntag ")
        text = b"object %b\ntype commit\ntag %b" % (self.copies[target].encode(), rest)
        return self._git.run("mktag", "--no-strict", given=text).decode().strip()


def _order(commit: list[str], tree: str, marks: dict[str, str]) -> bytes:
    """For `git fast-import`."""
    own, parents, author, committer, message = commit
    first, *others = (marks.get(parent, parent) for parent in parents.split())
    head = f"commit refs/heads/replayed\nmark {marks[own]}\nauthor {author}\ncommitter {committer}\n"
    tail = "".join([f"\nfrom {first}\n", *(f"merge {other}\n" for other in others), f'M 040000 {tree} ""\n\n'])
    return os.fsencode(f"{head}data {len(os.fsencode(message))}\n{message}{tail}")
