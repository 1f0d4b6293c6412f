"""The names by which scripts refer to worktrees and target branches."""

import re
from collections.abc import Iterator

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.worktrees.shared import SharedWorktree, Surroundings
from mcp_workflows.engine.worktrees.target import Target

_JOINS_BRANCHES = re.compile(r"\bgit\b[^|;&]*\s(merge|cherry-pick|rebase|--all|--branches)\s")


class Worktrees:
    def __init__(self, around: Surroundings) -> None:
        self.around = around
        self._by_name: dict[str, SharedWorktree] = {}
        # A workflow cannot know that another, or a copy of itself, runs beside it with the same labels.
        self._by_script_and_name: dict[tuple[int, str], list[SharedWorktree]] = {}
        self._namesakes: dict[SharedWorktree, list[SharedWorktree]] = {}
        self._by_branch: dict[str | None, Target] = {}

    def __iter__(self) -> Iterator[SharedWorktree]:
        return iter(list(self._by_name.values()))

    def add(self, tree: SharedWorktree, script: int, origin: int) -> None:
        """Gives it a number after its name if that is taken."""
        wanted, number = tree.name, 1
        while tree.name in self._by_name:
            number += 1
            tree.name = f"{wanted}-{number}"
        tree.origin, self._by_name[tree.name] = origin, tree
        self._namesakes[tree] = self._by_script_and_name.setdefault((script, wanted), [])
        self._namesakes[tree].append(tree)
        if isinstance(tree, Target) and tree.branch:
            self._by_branch[tree.branch] = tree

    def add_target(self, branch: str | None, target: Target) -> None:
        """None stands for the one branch of the changes that name none."""
        self._by_branch[branch] = target

    def add_name(self, target: Target, script: int, name: str) -> None:
        """A branch is named by the call that first used it, and by each `worktree()` that stands for it."""
        if target not in (namesakes := self._by_script_and_name.setdefault((script, name), [])):
            namesakes.append(target)

    def forget(self, tree: SharedWorktree) -> None:
        """Frees the worktree's name for a new worktree."""
        if (namesakes := self._namesakes.pop(tree, None)) is not None:
            namesakes.remove(tree)
            del self._by_name[tree.name]

    def all_named(self, name: str, script: int) -> list[SharedWorktree]:
        """Several agents with one label each have a worktree."""
        other = self._by_name.get(name)
        return self._by_script_and_name.get((script, name)) or ([other] if other else [])

    def find(self, name: str, script: int) -> SharedWorktree | None:
        found = self.all_named(name, script)
        # Work is often named like the branch that it is for.
        if others := [each for each in found[1:] if isinstance(each, Target) == isinstance(found[0], Target)]:
            self.around.recorder.doubt(
                f"Several calls with the label {one_line(name, 80)!r} have worktrees. "
                "Except in merge(), that "
                f"name means the first; the others are numbered, as {one_line(others[-1].name, 90)!r} is. "
                "Give each its own label."
            )
        return found[0] if found else None

    def named(self, name: str, script: int) -> SharedWorktree:
        if tree := self.find(name, script):
            return tree
        known = one_line(", ".join(list(self._by_name)[-10:]), 300) or "none"
        raise Refusal(
            f"There is no worktree {one_line(name, 80)!r}. Make it with `await worktree(name)`, "
            f'or give a call that label and isolation: "worktree". Latest names: {known}.'
        )

    def target(self, branch: str | None) -> Target | None:
        return self._by_branch.get(branch)

    def refer_to_another(self, text: str, own: SharedWorktree) -> bool:
        """Whether a prompt or a tool call in one worktree may be about the work of another."""
        others = (tree.current for tree in self._by_name.values() if tree is not own and tree is not own.base)
        names = (
            name
            for other in others
            if other and other.kept
            for name in (other.branch, other.path, *other.branches)
        )
        return bool(_JOINS_BRANCHES.search(text)) or any(name in text for name in names)
